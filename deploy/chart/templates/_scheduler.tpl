{{- define "gpukeeper.schedulerSelector" -}}
app.kubernetes.io/name: gpukeeper
app.kubernetes.io/component: scheduler
{{- end }}

{{- define "gpukeeper.schedulerMetadata" -}}
metadata:
  name: gpukeeper-scheduler
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpukeeper.schedulerSelector" . | nindent 4 }}
{{- end }}

{{- define "gpukeeper.schedulerContainer" -}}
resources:
  {{- toYaml .Values.scheduler.resources | nindent 2 }}
{{ include "gpukeeper.restrictedContainer" . }}
{{- end }}

{{- define "gpukeeper.schedulerConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection: {leaderElect: false}
podMaxBackoffSeconds: 2
# The extender sees only the nodes that the scheduler has looked at.
percentageOfNodesToScore: 100
profiles:
  - schedulerName: gpukeeper
    plugins:
      multiPoint:
        # It cannot tell whether an eviction would free GPU memory.
        disabled: [{name: DefaultPreemption}]
extenders:
  - urlPrefix: https://127.0.0.1:9472
    filterVerb: filter
    prioritizeVerb: prioritize
    bindVerb: bind
    # One point of the extender's outweighs the scheduler's wish to balance CPU and memory.
    weight: 25
    nodeCacheCapable: true
    httpTimeout: 90s
    enableHTTPS: true
    tlsConfig:
      serverName: extender.gpukeeper
      caFile: /etc/gpukeeper/scheduler/ca.crt
      certFile: /etc/gpukeeper/scheduler/tls.crt
      keyFile: /etc/gpukeeper/scheduler/tls.key
{{- end }}
