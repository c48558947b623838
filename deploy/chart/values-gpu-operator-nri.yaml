# For the NVIDIA GPU Operator with cdi.nriPluginEnabled=true. Add this release's namespace to
# NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES in the Operator's toolkit.env, or the daemon gets no driver.
#
# Leave scheduler.enabled off: nothing reads a pod's NVIDIA_VISIBLE_DEVICES in this mode.

runtimeClassName: ""
podAnnotations:
  nvidia.cdi.k8s.io/container.gpukeeperd: management.nvidia.com/gpu=all
