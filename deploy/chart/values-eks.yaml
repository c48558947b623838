# For EKS with the Amazon Linux 2023 NVIDIA image. Images since early 2026 set nvidia.com/gpu.present,
# which the chart selects by default. On an older one, give the node group that label.

gpuNodeLabels:
  karpenter.k8s.aws/instance-gpu-manufacturer: nvidia
nodeSelector:
  kubernetes.io/arch: amd64

# NVIDIA's runtime is the default one, and has no RuntimeClass.
runtimeClassName: ""

# Bottlerocket ignores NVIDIA_VISIBLE_DEVICES in a container without this capability.
# securityContext:
#   capabilities: {add: [SYS_ADMIN]}
