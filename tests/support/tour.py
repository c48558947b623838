"""One call of every RPC, in an order in which all can succeed."""

from support import MIB
from support.job import harmless_calls

POD = "12345678-1234-1234-1234-123456789abc"


def tour(api, device, job, full_name):
    """As (method, fields). What it makes has "tour" in its name, and `job` allows suspend."""
    context = f"{device}/contexts/tour"
    pool, buffer = f"{context}/pools/p", f"{context}/buffers/b"
    lease = {"size_bytes": 64 * MIB, "ttl": {"seconds": 3600}}

    def on(name, *methods):
        return [(method, {"name": name}) for method in methods]

    managed = {"size_bytes": MIB, "kind": "MANAGED"}
    return [
        *[(method, {}) for method in ("GetNode", "ListDevices", "ListEvents", "ListLeases")],
        *[(method, {}) for method in ("WatchDevices", "WatchEvents", "Check", "Watch")],
        *[(method, {}) for method in ("WatchLeases", "GetUsage")],
        *on(device, "GetDevice", "GetMemoryInfo", "GetMemoryInfo", "ProbeDevice"),
        ("CreateContext", {"parent": device, "context_id": "tour"}),
        ("UpdateLimits", {"limits": {"name": f"{context}/limits", "stack_size_bytes": 1024}}),
        ("CreatePool", {"parent": context, "pool_id": "p"}),
        ("CreateBuffer", {"parent": context, "buffer_id": "b", "buffer": managed}),
        ("WriteBuffer", {"name": buffer, "data": b"tour"}),
        ("AdviseBuffer", {"name": buffer, "advice": "SET_READ_MOSTLY"}),
        ("PrefetchBuffer", {"name": buffer, "location": "host"}),
        *on(buffer, "GetBuffer", "ReadBuffer", "DeleteBuffer"),
        *on(pool, "DeletePool"),
        *on(context, "SynchronizeContext", "ResetContext", "DeleteContext"),
        ("CreateLease", {"lease_id": "tour", "lease": lease | {"device": device}}),
        ("ClaimLease", {"name": "leases/tour", "holder": {"pod_uid": POD}}),
        ("UpdateLease", {"name": "leases/tour", "limit_bytes": 2**64 - 1}),
        *on("leases/tour", "GetLease", "RenewLease", "DeleteLease"),
        ("BatchCreateLeases", {"batch_id": "tour", "lease": lease, "devices": [device]}),
        *on("leases/tour-0", "DeleteLease"),
        *harmless_calls(api, job),
        ("SuspendProcess", {"name": full_name, "max_duration": {"seconds": 1}}),
        *on(full_name, "ResumeProcess"),
        *on(device, "CordonDevice", "UncordonDevice", "ClearDeviceFaults"),
        ("DetachDriver", {}),
        ("AttachDriver", {}),
    ]
