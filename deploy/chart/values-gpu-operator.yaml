# For the NVIDIA GPU Operator, whose default since 25.10 is CDI. The chart's defaults already match its
# node label and its runtime class. For its NRI mode, use values-gpu-operator-nri.yaml.

scheduler:
  # A bare UUID is looked up in the Operator's management spec, whose only device is "all". NVIDIA's
  # runtime generates devices of this kind on demand, so they need no spec file and no device plugin.
  cdiKind: runtime.nvidia.com/gpu

# With Operator 26.7 or later, add this. The Operator then waits for the daemon to leave a node before it
# replaces the driver.
# nodeSelector:
#   nvidia.com/gpu.deploy.client: "true"
