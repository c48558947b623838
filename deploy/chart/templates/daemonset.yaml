{{- include "gpukeeper.normalizeValues" . }}
apiVersion: apps/v1
kind: DaemonSet
{{ include "gpukeeper.metadata" (list $ "gpukeeper") }}
spec:
  selector:
    matchLabels:
      {{- include "gpukeeper.selector" . | nindent 6 }}
  minReadySeconds: 5
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
      # The old daemon must let go of the sockets and the state first.
      maxSurge: 0
  template:
    metadata:
      labels:
        {{- merge (include "gpukeeper.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- $annotations := dict "kubectl.kubernetes.io/default-container" "gpukeeperd" }}
        {{- mergeOverwrite $annotations (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      # The driver names processes by the host's pids.
      hostPID: true
      automountServiceAccountToken: false
      {{- if .Values.dra.enabled }}
      serviceAccountName: gpukeeper-dra
      {{- end }}
      # The daemon stops at once, unless a suspension or a resumption must end its step.
      terminationGracePeriodSeconds: 300
      {{- include "gpukeeper.commonPod" . | nindent 6 }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      # A GPU node, on which the GPU Operator has not asked the driver's clients to leave.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range $key, $value := .Values.gpuNodeLabels }}
              - matchExpressions:
                  {{- if eq $value "*" }}
                  - {key: {{ quote $key }}, operator: Exists}
                  {{- else }}
                  - {key: {{ quote $key }}, operator: In, values: [{{ quote $value }}]}
                  {{- end }}
                  {{- range list "client" "container-toolkit" "dcgm-exporter" }}
                  - key: nvidia.com/gpu.deploy.{{ . }}
                    operator: NotIn
                    values: [paused-for-driver-upgrade, paused-for-mig-change]
                  {{- end }}
              {{- end }}
      securityContext:
        {{- include "gpukeeper.daemonPodSecurityContext" . | nindent 8 }}
      {{- if .Values.agent.install }}
      initContainers:
        - name: install-agent
          {{- include "gpukeeper.image" . | nindent 10 }}
          command: [gpukeeper, install-agent, /host/agent]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          {{- include "gpukeeper.restrictedContainer" . | nindent 10 }}
          volumeMounts:
            - {name: agent, mountPath: /host/agent}
      {{- end }}
      containers:
        - name: gpukeeperd
          {{- include "gpukeeper.image" . | nindent 10 }}
          args:
            - --listen=:9470
            - --http_listen=:9471
            - --tls_dir=/etc/gpukeeper/tls
            - --policy=/etc/gpukeeper/policy/policy
            # A container gets the driver's files only when it starts, so one without them must restart.
            - --healthz_needs_driver
            {{- range .Values.extraArgs }}
            {{- if regexMatch "^--(listen|http_listen|tls_dir|policy|runtime_dir|state_dir|insecure_)" . }}
            {{- fail (printf "extraArgs has %s, but the chart's ports, probes and mounts rely on its own." .) }}
            {{- end }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            # Every GPU, without taking one from the device plugin.
            - {name: NVIDIA_VISIBLE_DEVICES, value: {{ quote .Values.driver.visibleDevices }}}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
            {{- if .Values.mig.enabled }}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
            {{- range .Values.extraEnv }}
            {{- if regexMatch "^(NODE_NAME|NVIDIA_(VISIBLE_DEVICES|DRIVER_CAPABILITIES|MIG_MONITOR_DEVICES))$" .name }}
            {{- fail (printf "extraEnv has %s, which the chart sets itself. See driver.visibleDevices and mig.enabled." .name) }}
            {{- end }}
            - {{ toJson . }}
            {{- end }}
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
            {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- include "gpukeeper.daemonSecurityContext" . | nindent 12 }}
          volumeMounts:
            - {name: runtime, mountPath: /run/gpukeeper}
            - {name: state, mountPath: /var/lib/gpukeeper}
            # Only the names in it are read.
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            - {name: tls, mountPath: /etc/gpukeeper/tls, readOnly: true}
            - {name: policy, mountPath: /etc/gpukeeper/policy, readOnly: true}
            {{- if .Values.driver.hostPath }}
            # The image's LD_LIBRARY_PATH has its lib64.
            - {name: driver, mountPath: /usr/local/nvidia, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
        {{- if .Values.dra.enabled }}
        {{- include "gpukeeper.draContainer" . | nindent 8 }}
        {{- end }}
      volumes:
        - name: runtime
          hostPath: {path: {{ quote .Values.hostPaths.runtime }}, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: {{ quote .Values.hostPaths.state }}, type: DirectoryOrCreate}
        - name: pod-logs
          hostPath: {path: {{ quote .Values.hostPaths.podLogs }}, type: Directory}
        {{- if .Values.agent.install }}
        - name: agent
          hostPath: {path: {{ quote .Values.hostPaths.agent }}, type: DirectoryOrCreate}
        {{- end }}
        - name: tls
          secret: {secretName: gpukeeper-server-tls, defaultMode: 256}
        - name: policy
          configMap: {name: gpukeeper-policy}
        {{- with .Values.driver.hostPath }}
        - name: driver
          hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}
        {{- end }}
        {{- if .Values.dra.enabled }}
        {{- include "gpukeeper.draVolumes" . | nindent 8 }}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
