{{- include "gpukeeper.normalizeValues" . }}
{{- if .Values.serviceMonitor.enabled }}
{{- if and (ne .Values.tls.source "existing") (not (has "viewer.gpukeeper" .Values.policy.viewer)) }}
{{- fail "The ServiceMonitor scrapes as viewer.gpukeeper. Keep that name in policy.viewer." }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "gpukeeper.metadata" (list $ "gpukeeper" .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "gpukeeper.selector" . | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      interval: {{ .Values.serviceMonitor.interval }}
      # The labels pod and namespace are a workload's, not the daemon's.
      honorLabels: true
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
      tlsConfig:
        serverName: gpukeeper
        ca:
          secret: {name: gpukeeper-viewer-tls, key: ca.crt}
        cert:
          secret: {name: gpukeeper-viewer-tls, key: tls.crt}
        keySecret: {name: gpukeeper-viewer-tls, key: tls.key}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "gpukeeper.metadata" (list $ "gpukeeper" .Values.alerts.labels) }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
