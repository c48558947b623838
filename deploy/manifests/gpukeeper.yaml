# Generated from the chart: tools/render_manifests >deploy/manifests/gpukeeper.yaml
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gpukeeper
  labels:
    app.kubernetes.io/name: gpukeeper
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.1.0"
description: For gpukeeperd, which outranks every job but never ends one to make room for itself.
value: 1000000000
preemptionPolicy: Never
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gpukeeper
  namespace: gpukeeper
  labels:
    app.kubernetes.io/component: daemon
    app.kubernetes.io/name: gpukeeper
    app.kubernetes.io/version: 0.1.0
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: gpukeeper
      app.kubernetes.io/component: daemon
  # The daemon calls nobody, so no egress is allowed.
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - {port: 9470, protocol: TCP}
        - {port: 9471, protocol: TCP}
      from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              gpukeeper/client: "true"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpukeeper-policy
  namespace: gpukeeper
  labels:
    app.kubernetes.io/component: daemon
    app.kubernetes.io/name: gpukeeper
    app.kubernetes.io/version: 0.1.0
data:
  policy: |
    admin admin.gpukeeper
    scheduler scheduler.gpukeeper
    viewer viewer.gpukeeper
---
apiVersion: v1
kind: Service
metadata:
  name: gpukeeper
  namespace: gpukeeper
  labels:
    app.kubernetes.io/component: daemon
    app.kubernetes.io/name: gpukeeper
    app.kubernetes.io/version: 0.1.0
spec:
  # A caller needs one node, not any node, and needs a failing one most.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: gpukeeper
    app.kubernetes.io/component: daemon
  ports:
    - {name: grpc, port: 9470, targetPort: grpc, appProtocol: tls}
    - {name: https, port: 9471, targetPort: https, appProtocol: https}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpukeeper
  namespace: gpukeeper
  labels:
    app.kubernetes.io/component: daemon
    app.kubernetes.io/name: gpukeeper
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpukeeper
      app.kubernetes.io/component: daemon
  minReadySeconds: 5
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
      # The old daemon must let go of the sockets and the state first.
      maxSurge: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/component: daemon
        app.kubernetes.io/name: gpukeeper
        app.kubernetes.io/version: 0.1.0
      annotations:
        kubectl.kubernetes.io/default-container: gpukeeperd
    spec:
      # The driver names processes by the host's pids.
      hostPID: true
      automountServiceAccountToken: false
      # The daemon stops at once, unless a suspension or a resumption must end its step.
      terminationGracePeriodSeconds: 300
      enableServiceLinks: false
      priorityClassName: "gpukeeper"
      runtimeClassName: "nvidia"
      tolerations:
        - effect: NoSchedule
          key: nvidia.com/gpu
          operator: Exists
      # A GPU node, on which the GPU Operator has not asked the driver's clients to leave.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: "feature.node.kubernetes.io/pci-10de.present", operator: In, values: ["true"]}
                  - key: nvidia.com/gpu.deploy.client
                    operator: NotIn
                    values: [paused-for-driver-upgrade, paused-for-mig-change]
                  - key: nvidia.com/gpu.deploy.container-toolkit
                    operator: NotIn
                    values: [paused-for-driver-upgrade, paused-for-mig-change]
                  - key: nvidia.com/gpu.deploy.dcgm-exporter
                    operator: NotIn
                    values: [paused-for-driver-upgrade, paused-for-mig-change]
              - matchExpressions:
                  - {key: "nvidia.com/gpu.present", operator: In, values: ["true"]}
                  - key: nvidia.com/gpu.deploy.client
                    operator: NotIn
                    values: [paused-for-driver-upgrade, paused-for-mig-change]
                  - key: nvidia.com/gpu.deploy.container-toolkit
                    operator: NotIn
                    values: [paused-for-driver-upgrade, paused-for-mig-change]
                  - key: nvidia.com/gpu.deploy.dcgm-exporter
                    operator: NotIn
                    values: [paused-for-driver-upgrade, paused-for-mig-change]
      securityContext:
        runAsGroup: 0
        runAsUser: 0
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: install-agent
          image: "gpukeeper:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [gpukeeper, install-agent, /host/agent]
          resources:
            requests:
              cpu: 10m
              memory: 96Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: agent, mountPath: /host/agent}
      containers:
        - name: gpukeeperd
          image: "gpukeeper:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - --listen=:9470
            - --http_listen=:9471
            - --tls_dir=/etc/gpukeeper/tls
            - --policy=/etc/gpukeeper/policy/policy
            # A container gets the driver's files only when it starts, so one without them must restart.
            - --healthz_needs_driver
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            # Every GPU, without taking one from the device plugin.
            - {name: NVIDIA_VISIBLE_DEVICES, value: "all"}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
          ports:
            - {name: grpc, containerPort: 9470}
            - {name: https, containerPort: 9471}
          # These two pages ask for no client certificate.
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 10m
              memory: 96Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              add:
              - SYS_PTRACE
              - DAC_OVERRIDE
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: runtime, mountPath: /run/gpukeeper}
            - {name: state, mountPath: /var/lib/gpukeeper}
            # Only the names in it are read.
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            - {name: tls, mountPath: /etc/gpukeeper/tls, readOnly: true}
            - {name: policy, mountPath: /etc/gpukeeper/policy, readOnly: true}
      volumes:
        - name: runtime
          hostPath: {path: "/run/gpukeeper", type: DirectoryOrCreate}
        - name: state
          hostPath: {path: "/var/lib/gpukeeper", type: DirectoryOrCreate}
        - name: pod-logs
          hostPath: {path: "/var/log/pods", type: Directory}
        - name: agent
          hostPath: {path: "/opt/gpukeeper/agent", type: DirectoryOrCreate}
        - name: tls
          secret: {secretName: gpukeeper-server-tls, defaultMode: 256}
        - name: policy
          configMap: {name: gpukeeper-policy}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: gpukeeper-ca
  namespace: gpukeeper
  labels:
    app.kubernetes.io/component: daemon
    app.kubernetes.io/name: gpukeeper
    app.kubernetes.io/version: 0.1.0
spec:
  isCA: true
  commonName: gpukeeper authority
  secretName: gpukeeper-ca
  duration: 87600h
  # Renewing it renews nothing that it has signed, so it must keep its key.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: gpukeeper-self-signed, kind: Issuer}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: gpukeeper-admin
  namespace: gpukeeper
  labels:
    app.kubernetes.io/component: daemon
    app.kubernetes.io/name: gpukeeper
    app.kubernetes.io/version: 0.1.0
spec:
  commonName: admin.gpukeeper
  dnsNames: [admin.gpukeeper]
  secretName: gpukeeper-admin-tls
  duration: 8760h
  usages: [digital signature, client auth]
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always}
  issuerRef:
    kind: Issuer
    name: gpukeeper-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: gpukeeper-scheduler
  namespace: gpukeeper
  labels:
    app.kubernetes.io/component: daemon
    app.kubernetes.io/name: gpukeeper
    app.kubernetes.io/version: 0.1.0
spec:
  commonName: scheduler.gpukeeper
  dnsNames: [scheduler.gpukeeper]
  secretName: gpukeeper-scheduler-tls
  duration: 8760h
  usages: [digital signature, client auth]
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always}
  issuerRef:
    kind: Issuer
    name: gpukeeper-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: gpukeeper-server
  namespace: gpukeeper
  labels:
    app.kubernetes.io/component: daemon
    app.kubernetes.io/name: gpukeeper
    app.kubernetes.io/version: 0.1.0
spec:
  commonName: gpukeeper
  dnsNames: [gpukeeper]
  secretName: gpukeeper-server-tls
  duration: 8760h
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always}
  issuerRef:
    kind: Issuer
    name: gpukeeper-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: gpukeeper-viewer
  namespace: gpukeeper
  labels:
    app.kubernetes.io/component: daemon
    app.kubernetes.io/name: gpukeeper
    app.kubernetes.io/version: 0.1.0
spec:
  commonName: viewer.gpukeeper
  dnsNames: [viewer.gpukeeper]
  secretName: gpukeeper-viewer-tls
  duration: 8760h
  usages: [digital signature, client auth]
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always}
  issuerRef:
    kind: Issuer
    name: gpukeeper-ca
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: gpukeeper-self-signed
  namespace: gpukeeper
  labels:
    app.kubernetes.io/component: daemon
    app.kubernetes.io/name: gpukeeper
    app.kubernetes.io/version: 0.1.0
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: gpukeeper-ca
  namespace: gpukeeper
  labels:
    app.kubernetes.io/component: daemon
    app.kubernetes.io/name: gpukeeper
    app.kubernetes.io/version: 0.1.0
spec:
  ca: {secretName: gpukeeper-ca}
