{{/* Names are fixed: a node has room for one daemon, so a cluster has one release. */}}

{{- define "gpukeeper.selector" -}}
app.kubernetes.io/name: gpukeeper
app.kubernetes.io/component: daemon
{{- end }}

{{- define "gpukeeper.labels" -}}
{{ include "gpukeeper.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes (list $ NAME), and may take more labels as a third. */}}
{{- define "gpukeeper.metadata" -}}
{{- $root := first . -}}
metadata:
  name: {{ index . 1 }}
  namespace: {{ $root.Release.Namespace }}
  labels:
    {{- include "gpukeeper.labels" $root | nindent 4 }}
    {{- with first (slice . 2) }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}

{{/* The DNS name in each certificate, by the middle of its Secret's name. */}}
{{- define "gpukeeper.certificates" -}}
server: gpukeeper
viewer: viewer.gpukeeper
scheduler: scheduler.gpukeeper
admin: admin.gpukeeper
{{- if .Values.scheduler.enabled }}
extender: extender.gpukeeper
{{- end }}
{{- end }}

{{- define "gpukeeper.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}
