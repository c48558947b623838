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
    {{- merge (include "gpukeeper.labels" $root | fromYaml) (first (slice . 2) | default dict) | toYaml | nindent 4 }}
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

{{/* What every pod's spec has. */}}
{{- define "gpukeeper.commonPod" -}}
enableServiceLinks: false
priorityClassName: {{ .Values.priorityClassName | default "gpukeeper" | quote }}
{{- with include "gpukeeper.pullSecrets" . }}
imagePullSecrets:
  {{- . | nindent 2 }}
{{- end }}
{{- end }}

{{/* For a pod that needs nothing of the host, and may run on any node that the image fits. */}}
{{- define "gpukeeper.restrictedPod" -}}
nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* For a container that needs no privilege. */}}
{{- define "gpukeeper.restrictedContainer" -}}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}
