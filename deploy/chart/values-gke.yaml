# For GKE Standard, with the driver that Google installs.
#
# Leave scheduler.enabled off: nothing reads a pod's NVIDIA_VISIBLE_DEVICES there.

gpuNodeLabels:
  # Its value is the GPU's model.
  cloud.google.com/gke-accelerator: "*"
nodeSelector:
  kubernetes.io/arch: amd64

# There is no NVIDIA runtime, and only a privileged container has GPUs that it was not allocated.
runtimeClassName: ""
driver:
  hostPath: /home/kubernetes/bin/nvidia
securityContext:
  privileged: true

hostPaths:
  # /opt is read-only, and most of /var and /home is noexec. Workloads must mount this path too.
  agent: /home/kubernetes/bin/gpukeeper/agent
