# A notebook on 8 GiB of a shared GPU. It may use up to 16, and what it caches beyond the 8 can go to other pods.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  annotations:
    gpukeeper/memory: 8Gi
    gpukeeper/memory-limit: 16Gi
spec:
  schedulerName: gpukeeper
  runtimeClassName: nvidia
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  containers:
    - name: notebook
      image: your-jupyter-image
      env:
        - name: NVIDIA_VISIBLE_DEVICES
          valueFrom:
            fieldRef: {fieldPath: "metadata.annotations['gpukeeper/devices']"}
        - {name: CUDA_INJECTION64_PATH, value: /opt/gpukeeper/agent/libgpukeeper_agent.so}
        - {name: GPUKEEPER_ALLOW, value: reclaim}
      volumeMounts:
        - {name: agent, mountPath: /opt/gpukeeper/agent, readOnly: true}
        - {name: agent-socket, mountPath: /run/gpukeeper/agent, readOnly: true}
  volumes:
    - name: agent
      hostPath: {path: /opt/gpukeeper/agent, type: DirectoryOrCreate}
    - name: agent-socket
      hostPath: {path: /run/gpukeeper/agent, type: DirectoryOrCreate}
