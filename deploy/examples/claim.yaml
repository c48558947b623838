# A job on 8 GiB of a shared GPU, through the DRA driver.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpu-8gi
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpukeeper
            capacity:
              requests: {memory: 8Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: training
spec:
  restartPolicy: Never
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: gpu-8gi}
  containers:
    - name: job
      image: your-pytorch-image
      command: [python, train.py]
      resources:
        claims: [{name: gpu}]
