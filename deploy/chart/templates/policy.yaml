{{- include "gpukeeper.normalizeValues" . }}
apiVersion: v1
kind: ConfigMap
{{ include "gpukeeper.metadata" (list $ "gpukeeper-policy") }}
data:
  policy: |
    {{- range $role, $names := .Values.policy }}
    {{- range $names }}
    {{ $role }} {{ . }}
    {{- end }}
    {{- end }}
