{{/*
Rewrites .Values in place, so that no template meets a null, a missing section or a label that is not
a string. Every template includes it first. It prints nothing, and is safe to repeat.
*/}}
{{- define "gpukeeper.normalizeValues" }}
{{- $v := .Values }}
{{- include "gpukeeper.dropNulls" $v }}
{{- /* A role that is null stays empty: restoring its default would admit somebody. */}}
{{- if hasKey $v "policy" }}
{{- range list "viewer" "scheduler" "admin" }}
{{- $_ := set $v.policy . (get $v.policy . | default list) }}
{{- end }}
{{- end }}
{{- if hasKey $v "networkPolicy" }}
{{- $_ := set $v.networkPolicy "from" ($v.networkPolicy.from | default list) }}
{{- end }}
{{- range list "scheduler" "dra" }}
{{- if hasKey $v . }}
{{- $_ := set (get $v .) "resources" ((get $v .).resources | default dict) }}
{{- end }}
{{- end }}
{{- /* `helm upgrade --reuse-values` from a release without these keys leaves them out. */}}
{{- if and (hasKey $v "hostPaths") (not ($v.dra).enabled) }}
{{- $_ := merge $v.hostPaths (pick (include "gpukeeper.defaults" . | fromYaml).hostPaths "kubelet" "cdi" "staticCdi") }}
{{- end }}
{{- include "gpukeeper.restoreDefaults" (list $v (include "gpukeeper.defaults" . | fromYaml) "") }}

{{- if not (hasKey $v "gpuNodeLabels") }}
{{- $_ := set $v "gpuNodeLabels" (include "gpukeeper.defaultGpuNodeLabels" . | fromYaml) }}
{{- end }}
{{- if not $v.gpuNodeLabels }}
{{- fail "gpuNodeLabels is empty, so no node would get a daemon. Add a label that your GPU nodes have." }}
{{- end }}
{{- if not (or $v.policy.viewer $v.policy.scheduler $v.policy.admin) }}
{{- fail "policy names nobody. To admit nobody, list a name such as nobody.invalid." }}
{{- end }}

{{- range list "gpuNodeLabels" "nodeSelector" "podLabels" "podAnnotations" }}
{{- include "gpukeeper.stringify" (list (get $v .) .) }}
{{- end }}
{{- range list "serviceMonitor" "alerts" }}
{{- include "gpukeeper.stringify" (list (get $v .).labels (print . ".labels")) }}
{{- end }}
{{- range $list := list "tolerations" "extraEnv" }}
{{- range get $v $list | default list }}
{{- include "gpukeeper.dropNulls" . }}
{{- include "gpukeeper.stringify" (list . $list "value") }}
{{- end }}
{{- end }}
{{- range $v.networkPolicy.from }}
{{- range $selector := list .namespaceSelector .podSelector }}
{{- include "gpukeeper.stringify" (list ($selector).matchLabels "networkPolicy.from") }}
{{- end }}
{{- end }}
{{- end }}

{{/*
Helm deletes a default when the user's key is null, as it is when its children are commented out, and
templates cannot read values.yaml. So this repeats what they cannot do without. A test compares the two.
*/}}
{{- define "gpukeeper.defaults" -}}
image: {repository: gpukeeper, tag: "", pullPolicy: IfNotPresent}
tls: {source: chart, days: 365}
policy: {viewer: [viewer.gpukeeper], scheduler: [scheduler.gpukeeper], admin: [admin.gpukeeper]}
maxUnavailable: 10%
suspend: {enabled: true}
mig: {enabled: false}
agent: {install: true}
driver: {visibleDevices: all, hostPath: ""}
uninstall: {resumeJobs: auto}
hostPaths:
  runtime: /run/gpukeeper
  state: /var/lib/gpukeeper
  agent: /opt/gpukeeper/agent
  podLogs: /var/log/pods
  kubelet: /var/lib/kubelet
  cdi: /var/run/cdi
  staticCdi: /etc/cdi
dra:
  enabled: false
  nvidiaDevice: nvidia.com/gpu=UUID
  resources: {requests: {cpu: 10m, memory: 48Mi}}
scheduler:
  enabled: false
  resources: {requests: {cpu: 100m, memory: 128Mi}}
networkPolicy:
  enabled: true
  from: [{namespaceSelector: {matchLabels: {gpukeeper/client: "true"}}}]
serviceMonitor: {enabled: false, interval: 30s}
alerts: {enabled: false}
{{- end }}

{{- define "gpukeeper.defaultGpuNodeLabels" -}}
nvidia.com/gpu.present: "true"
feature.node.kubernetes.io/pci-10de.present: "true"
{{- end }}

{{/* Takes a map, and removes its nulls at every depth. */}}
{{- define "gpukeeper.dropNulls" }}
{{- range $key, $value := . }}
{{- if kindIs "invalid" $value }}
{{- $_ := unset $ $key }}
{{- else if kindIs "map" $value }}
{{- include "gpukeeper.dropNulls" $value }}
{{- end }}
{{- end }}
{{- end }}

{{/*
Takes (list VALUES DEFAULTS PREFIX). A missing section gets its defaults. A missing setting is refused
unless its default is empty, since "enabled:" could mean either off or the default.
*/}}
{{- define "gpukeeper.restoreDefaults" }}
{{- $values := index . 0 }}
{{- $prefix := index . 2 }}
{{- range $key, $default := index . 1 }}
{{- if hasKey $values $key }}
{{- if and (kindIs "map" $default) (ne $key "resources") }}
{{- include "gpukeeper.restoreDefaults" (list (get $values $key) $default (print $prefix $key ".")) }}
{{- end }}
{{- else if or (kindIs "map" $default) (empty $default) }}
{{- $_ := set $values $key $default }}
{{- else }}
{{- fail (printf "%s%s has no value. Give it one, or remove the line to get %v." $prefix $key $default) }}
{{- end }}
{{- end }}
{{- end }}

{{/*
Takes (list MAP NAME KEY...), and turns booleans and whole numbers into strings, under those keys or
else all. A fraction is refused, because YAML has already read 1.10 as 1.1.
*/}}
{{- define "gpukeeper.stringify" }}
{{- $map := index . 0 | default dict }}
{{- $name := index . 1 }}
{{- range $key := slice . 2 | default (keys $map) }}
{{- $value := get $map $key }}
{{- if kindIs "float64" $value }}
{{- if not (regexMatch "^-?[0-9]{1,15}$" (toJson $value)) }}
{{- fail (printf "In %s, YAML reads %s as the number %v, which may have lost digits. Put it in quotes." $name $key $value) }}
{{- end }}
{{- $_ := set $map $key (toJson $value) }}
{{- else if has (kindOf $value) (list "bool" "int64") }}
{{- $_ := set $map $key (toString $value) }}
{{- end }}
{{- end }}
{{- end }}
