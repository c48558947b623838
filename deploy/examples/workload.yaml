# A job whose idle GPU memory can be taken back. It runs the same where gpukeeper is missing.
apiVersion: v1
kind: Pod
metadata:
  name: training
spec:
  # Leave this out on GKE, on EKS and in the GPU Operator's NRI mode, which have no such class.
  runtimeClassName: nvidia
  restartPolicy: Never
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: job
      image: your-pytorch-image
      command: [python, train.py]
      env:
        - {name: CUDA_INJECTION64_PATH, value: /opt/gpukeeper/agent/libgpukeeper_agent.so}
        # Lets a reclaim from its whole GPU include it.
        - {name: GPUKEEPER_ALLOW, value: reclaim}
      resources:
        limits: {nvidia.com/gpu: 1}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: agent, mountPath: /opt/gpukeeper/agent, readOnly: true}
        - {name: agent-socket, mountPath: /run/gpukeeper/agent, readOnly: true}
  volumes:
    # The chart's hostPaths.agent, which on GKE is /home/kubernetes/bin/gpukeeper/agent.
    - name: agent
      hostPath: {path: /opt/gpukeeper/agent, type: DirectoryOrCreate}
    # Never its parent: api.sock is there, and makes root in this pod an admin.
    - name: agent-socket
      hostPath: {path: /run/gpukeeper/agent, type: DirectoryOrCreate}
