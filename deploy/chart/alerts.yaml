groups:
  - name: gpukeeper
    rules:
      - alert: GpukeeperDown
        expr: up{job="gpukeeper"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus cannot scrape gpukeeperd on {{ $labels.node }}.
          runbook: |
            Jobs run on, but their memory cannot be managed. Read the pod's log and events.
            If every node is down, check that Prometheus's namespace passes the NetworkPolicy,
            and that viewer.gpukeeper is in the policy.
      - alert: GpukeeperStateNotSaved
        expr: gpukeeper_storage_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: gpukeeperd on {{ $labels.node }} cannot write its state, and grants no leases.
          runbook: |
            `gpukeeper node` in its pod gives the cause and the cure.
            The daemon recovers by itself once the file can be written.
      - alert: GpukeeperNoDriver
        expr: gpukeeper_driver_up == 0 and gpukeeper_driver_detached == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: gpukeeperd on {{ $labels.node }} has no usable NVIDIA driver.
          runbook: |
            `gpukeeper node` in its pod gives the cause and the cure.
            If nvidia-smi works on the host, check the runtime class and delete the pod.
      - alert: GpukeeperLeftDetached
        expr: gpukeeper_driver_detached == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: gpukeeperd on {{ $labels.node }} has been detached from the driver for two hours.
          runbook: |
            `gpukeeper events` in its pod says who detached it, and why.
            Once that work is done, run `gpukeeper driver attach`.
      - alert: GpukeeperDeviceFailing
        expr: |
          gpukeeper_device_health{state=~"unhealthy|unresponsive|lost"} == 1
          unless on (device) gpukeeper_device_cordoned == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.device }} on {{ $labels.node }} is {{ $labels.state }}.'
          runbook: |
            `gpukeeper devices` in the node's pod gives the reason and the action to take.
            Cordon the GPU to silence this. After the repair, clear its faults, probe it and
            uncordon it.
      - alert: GpukeeperLongSuspension
        expr: >-
          gpukeeper_suspension_age_seconds > 3600 and gpukeeper_suspension_failed == 0
          unless gpukeeper_suspension_asleep == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Process {{ $labels.process }} on {{ $labels.node }} has been suspended for an hour.
          runbook: |
            `gpukeeper processes` with its pid says for which lease, and `gpukeeper events` by whom.
            If it is forgotten, resume it. `gpukeeper resume --all --dry-run` says if there is room.
      - alert: GpukeeperLongWait
        expr: gpukeeper_process_wait_age_seconds > 1800
        labels: {severity: warning}
        annotations:
          summary: Process {{ $labels.process }} on {{ $labels.node }} has waited half an hour for GPU memory.
          runbook: |
            `gpukeeper queue` says what it lacks, and `gpukeeper top` who has the memory.
            It goes on by itself once there is room. `gpukeeper help cancel` says how to end the wait.
      - alert: GpukeeperResumeOverdue
        expr: gpukeeper_suspension_due == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Process {{ $labels.process }} on {{ $labels.node }} should have resumed by now.
          runbook: |
            `gpukeeper processes` with its pid says what is in the way, most often a full GPU.
            It resumes by itself once that is cleared.
      - alert: GpukeeperSuspensionFailed
        expr: gpukeeper_suspension_failed == 1
        labels: {severity: critical}
        annotations:
          summary: The driver has lost the GPU state of process {{ $labels.process }} on {{ $labels.node }}.
          runbook: |
            It cannot be resumed. Tell its owner, and restart it.
            `gpukeeper events` in the node's pod gives the step that failed.
      - alert: GpukeeperLeaseFailed
        expr: gpukeeper_device_leases{state="failed"} > 0
        labels: {severity: warning}
        annotations:
          summary: A lease on {{ $labels.node }} has failed, so its job has no memory reserved.
          runbook: |
            `gpukeeper events` in the node's pod names the lease and gives the cause.
      - alert: GpukeeperLeaseOverLimit
        expr: gpukeeper_lease_over_limit == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The holder of lease {{ $labels.lease }} on {{ $labels.node }} uses more than its limit.
          runbook: |
            It has no agent, or had the memory before the lease. Resize the lease, or restart the job with the agent.
      - alert: GpukeeperLeaseNotEnforced
        expr: gpukeeper_lease_enforced == 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Lease {{ $labels.lease }} on {{ $labels.node }} is not fully enforced.
          runbook: |
            `gpukeeper events` in the node's pod gives the reason.
      - alert: GpukeeperCertificateExpiring
        expr: gpukeeper_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.file }} on {{ $labels.node }} expires within a week.'
          runbook: |
            No client can connect after that. If the chart makes the certificates, run
            `helm upgrade`; for ca.crt, delete the Secret gpukeeper-ca first.
            With cert-manager, `kubectl describe certificate` says why it was not renewed.
      - alert: GpukeeperEditRejected
        expr: gpukeeper_config_rejected == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: gpukeeperd on {{ $labels.node }} is ignoring a bad {{ $labels.config }} change.
          runbook: |
            The version before it is in force, and the pod's log says what is wrong.
            Mend it before the pod restarts, since the daemon cannot start with it.
      - alert: GpukeeperCallsDenied
        expr: sum by (node) (rate(gpukeeper_rpcs_total{code="PERMISSION_DENIED"}[5m])) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: gpukeeperd on {{ $labels.node }} keeps denying calls.
          runbook: |
            The audit lines in the pod's log name the caller and the method.
            Give it the role that it needs, or find out who has its certificate.
