# The files values-PLATFORM.yaml beside this one have what the GPU Operator, GKE, EKS and k3s need.

image:
  # Where you pushed the image, without its tag.
  repository: gpukeeper
  # Empty for the chart's appVersion. It may be sha256:DIGEST, or end with @sha256:DIGEST. Quote a number.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

tls:
  # Who writes the Secrets gpukeeper-server-tls, -viewer-tls, -scheduler-tls and -admin-tls:
  #   chart         Helm, anew at each upgrade, under the authority in the Secret gpukeeper-ca
  #   cert-manager  which also renews them
  #   existing      you. The daemon needs the first, and the uninstall hook the scheduler's
  source: chart
  # How long each is valid.
  days: 365
  # For cert-manager, in place of an authority of the chart's own: {name: ..., kind: ClusterIssuer}.
  # Whoever may have it sign a name in the policy has that name's role.
  issuerRef: {}

# The DNS and URI names in client certificates that have each role. These three are the names in the
# roles' own Secrets, so keep them in a list that you replace.
policy:
  viewer: [viewer.gpukeeper]
  scheduler: [scheduler.gpukeeper]
  admin: [admin.gpukeeper]
  # Names that get nothing, although a wildcard above matches them.
  none: []

# A node with any one of these labels is a GPU node. "*" stands for any value. Helm adds yours to these
# two, so set one to null to remove it.
gpuNodeLabels:
  nvidia.com/gpu.present: "true"
  feature.node.kubernetes.io/pci-10de.present: "true"
# Labels that a node must have besides.
nodeSelector: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

# Empty where NVIDIA's runtime is the default one, or is not used.
runtimeClassName: nvidia

# How the daemon's container gets the driver and the GPUs.
driver:
  # Its NVIDIA_VISIBLE_DEVICES, which NVIDIA's runtime reads. It must stand for every GPU.
  visibleDevices: all
  # For nodes without that runtime: the host's folder that has the driver's lib64. The GPUs' device files
  # then take securityContext.privileged.
  hostPath: ""

# Empty for the chart's own, which outranks every job but never preempts one.
priorityClassName: ""
# How many nodes an upgrade takes on at once.
maxUnavailable: 10%

# There is no memory limit, since each hosted context is a process in this container.
resources:
  requests: {cpu: 10m, memory: 96Mi}

# Suspending another user's process takes CAP_SYS_PTRACE and CAP_DAC_OVERRIDE, which with the host's
# pids amount to root on the node. Resume every process before you turn this off.
suspend:
  enabled: true

# Lists MIG instances. NVIDIA's runtime demands CAP_SYS_ADMIN for that. NVIDIA Container Toolkit 1.18.0
# to 1.20.0, unless the GPU Operator installed it, also needs a management CDI spec on each node, and
# driver.visibleDevices set to management.nvidia.com/gpu=all.
mig:
  enabled: false

agent:
  # Whether to put the agent on each node, for workloads to mount.
  install: true

uninstall:
  # Whether `helm uninstall` first resumes every suspended job, and stops if it cannot. `auto` is true,
  # but leaves the hook out of `helm template`, since `kubectl apply` would run it at once.
  resumeJobs: auto

hostPaths:
  # The sockets. Workloads mount its subfolder agent.
  runtime: /run/gpukeeper
  state: /var/lib/gpukeeper
  # It must be writable, and not noexec.
  agent: /opt/gpukeeper/agent
  podLogs: /var/log/pods
  # These three are for the DRA driver: the kubelet's root, and where the container runtime finds CDI files.
  kubelet: /var/lib/kubelet
  cdi: /var/run/cdi
  staticCdi: /etc/cdi

# More flags for gpukeeperd, such as --default_allow=reclaim. Not those that the chart relies on.
extraArgs: []
# More for the daemon's container, written as in a pod's spec.
extraEnv: []
extraVolumeMounts: []
extraVolumes: []
# Merged over the chart's own for the daemon's container and for its pod. Added capabilities join the chart's.
securityContext: {}
podSecurityContext: {}
podAnnotations: {}
podLabels: {}

# The DRA driver, with which a pod asks for GPU memory in a ResourceClaim. It needs Kubernetes 1.34.
dra:
  enabled: false
  # NVIDIA's CDI device that gives a container a GPU and the driver's files. UUID stands for the GPU's.
  nvidiaDevice: nvidia.com/gpu=UUID
  # Those of the DeviceClass gpukeeper: limit, allow, priority and maxPriority.
  parameters: {}
  resources:
    requests: {cpu: 10m, memory: 48Mi}

# For clusters without DRA: a second scheduler named gpukeeper, which places pods by GPU memory. With
# tls.source=existing, it needs the Secrets gpukeeper-scheduler-tls and gpukeeper-extender-tls, the latter
# for extender.gpukeeper.
scheduler:
  enabled: false
  # The kube-scheduler image of your cluster's version, with its tag.
  image: ""
  # Where NVIDIA's runtime is in CDI mode, the kind that the annotation gpukeeper/devices puts before each
  # UUID, such as runtime.nvidia.com/gpu. Empty for bare UUIDs.
  cdiKind: ""
  # For each of its two containers.
  resources:
    requests: {cpu: 100m, memory: 128Mi}

networkPolicy:
  enabled: true
  # Who may connect, besides pods in the release's namespace.
  from:
    - namespaceSelector:
        matchLabels: {gpukeeper/client: "true"}

# These two need the Prometheus Operator. `labels` are those by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}
