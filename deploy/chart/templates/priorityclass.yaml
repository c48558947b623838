{{- include "gpukeeper.normalizeValues" . }}
{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gpukeeper
  labels:
    {{- include "gpukeeper.labels" . | nindent 4 }}
description: For gpukeeperd, which outranks every job but never ends one to make room for itself.
value: 1000000000
preemptionPolicy: Never
{{- end }}
