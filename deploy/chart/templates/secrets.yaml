{{- include "gpukeeper.normalizeValues" . }}
{{- if eq .Values.tls.source "chart" }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace "gpukeeper-ca" }}
{{- $ca := "" }}
{{- if $kept }}
{{- $ca = buildCustomCert (index $kept.data "tls.crt") (index $kept.data "tls.key") }}
{{- else }}
{{- $ca = genCA "gpukeeper authority" 3650 }}
{{- end }}
apiVersion: v1
kind: Secret
{{ include "gpukeeper.metadata" (list $ "gpukeeper-ca") }}
type: kubernetes.io/tls
data:
  tls.crt: {{ b64enc $ca.Cert }}
  tls.key: {{ b64enc $ca.Key }}
{{- range $holder, $name := include "gpukeeper.certificates" . | fromYaml }}
{{- $signed := genSignedCert $name nil (list $name) (int $.Values.tls.days) $ca }}
---
apiVersion: v1
kind: Secret
{{ include "gpukeeper.metadata" (list $ (printf "gpukeeper-%s-tls" $holder)) }}
type: kubernetes.io/tls
data:
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $signed.Cert }}
  tls.key: {{ b64enc $signed.Key }}
{{- end }}
{{- end }}
