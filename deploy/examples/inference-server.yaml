# Three servers of 20 GiB each, on the roomiest GPUs. They have no agent, and so need no host path.
# Cap the server's own use to match: one that takes a share of the whole GPU ignores its lease.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 3
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
      annotations:
        gpukeeper/memory: 20Gi
        gpukeeper/placement: spread
    spec:
      schedulerName: gpukeeper
      runtimeClassName: nvidia
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: server
          image: your-server-image
          env:
            - name: NVIDIA_VISIBLE_DEVICES
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['gpukeeper/devices']"}
