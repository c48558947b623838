# For a k3s cluster whose nodes all have GPUs. k3s brings the RuntimeClass nvidia, but no GPU labels.
# Install the NVIDIA Container Toolkit on each node before k3s starts, or restart k3s.
#
# If some nodes have no GPU, do not use this file: label the others nvidia.com/gpu.present=true.

gpuNodeLabels:
  kubernetes.io/os: linux
nodeSelector:
  kubernetes.io/arch: amd64
