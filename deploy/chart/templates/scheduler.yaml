{{- include "gpukeeper.normalizeValues" . }}
{{- if .Values.scheduler.enabled }}
{{- if not (has "scheduler.gpukeeper" (concat .Values.policy.scheduler .Values.policy.admin)) }}
{{- fail "The extender calls as scheduler.gpukeeper, so keep that name in policy.scheduler." }}
{{- end }}
{{- $image := required "scheduler.image must name the kube-scheduler image of your cluster's version." .Values.scheduler.image }}
{{- include "gpukeeper.checkReference" (list $image "scheduler.image") }}
{{- $config := include "gpukeeper.schedulerConfig" . }}
apiVersion: v1
kind: ConfigMap
{{ include "gpukeeper.schedulerMetadata" . }}
data:
  config.yaml: |
    {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "gpukeeper.schedulerMetadata" . }}
spec:
  # Two extenders could each delete the lease of a pod that the other is binding.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "gpukeeper.schedulerSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpukeeper.schedulerSelector" . | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: extender
        gpukeeper/config: {{ sha256sum $config }}
    spec:
      serviceAccountName: gpukeeper-scheduler
      {{- include "gpukeeper.commonPod" . | nindent 6 }}
      {{- include "gpukeeper.restrictedPod" . | nindent 6 }}
      containers:
        - name: extender
          {{- include "gpukeeper.image" . | nindent 10 }}
          command: [gpukeeper-extender]
          args:
            - --fleet=gpukeeper.{{ .Release.Namespace }}.svc
            - --fleet_tls_dir=/etc/gpukeeper/scheduler
            - --listen=127.0.0.1:9472
            - --tls_dir=/etc/gpukeeper/extender
            {{- with .Values.scheduler.cdiKind }}
            - --cdi_kind={{ . }}
            {{- end }}
          env:
            # For the CLI, under kubectl exec.
            - {name: GPUKEEPER_TLS_DIR, value: /etc/gpukeeper/scheduler}
          {{- include "gpukeeper.schedulerContainer" . | nindent 10 }}
          volumeMounts:
            - {name: scheduler-tls, mountPath: /etc/gpukeeper/scheduler, readOnly: true}
            - {name: extender-tls, mountPath: /etc/gpukeeper/extender, readOnly: true}
        - name: kube-scheduler
          image: {{ quote $image }}
          command: [kube-scheduler]
          args:
            - --config=/etc/gpukeeper/config/config.yaml
            # The port is for the probes, which need no credentials. It refuses every other request.
            - --secure-port=10259
            - --authentication-skip-lookup=true
          ports:
            - {name: health, containerPort: 10259}
          {{- /* Before 1.31 it has only /healthz. Its /readyz fails until it has listed all that it needs. */}}
          {{- $split := semverCompare ">=1.31.0-0" .Capabilities.KubeVersion.Version }}
          livenessProbe:
            httpGet: {path: {{ ternary "/livez" "/healthz" $split }}, port: health, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: {{ ternary "/readyz" "/healthz" $split }}, port: health, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- include "gpukeeper.schedulerContainer" . | nindent 10 }}
          volumeMounts:
            - {name: scheduler-tls, mountPath: /etc/gpukeeper/scheduler, readOnly: true}
            - {name: config, mountPath: /etc/gpukeeper/config, readOnly: true}
      volumes:
        - name: config
          configMap: {name: gpukeeper-scheduler}
        {{- range list "scheduler" "extender" }}
        - name: {{ . }}-tls
          secret: {secretName: gpukeeper-{{ . }}-tls, defaultMode: 288}
        {{- end }}
{{- end }}
