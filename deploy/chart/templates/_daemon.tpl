{{/* The security context of the daemon's container: the chart's, with the user's merged over it. */}}
{{- define "gpukeeper.daemonSecurityContext" -}}
{{- $context := dict "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
{{- $context = mergeOverwrite $context (deepCopy (.Values.securityContext | default dict)) }}
{{- $add := ternary (list "SYS_PTRACE" "DAC_OVERRIDE") (list) .Values.suspend.enabled }}
{{- if .Values.mig.enabled }}
{{- /* NVIDIA's runtime gives the MIG monitor's device file to no container without it. */}}
{{- $add = append $add "SYS_ADMIN" }}
{{- end }}
{{- $add = concat $add ($context.capabilities.add | default list) | uniq }}
{{- if $add }}
{{- $_ := set $context.capabilities "add" $add }}
{{- end }}
{{- /* Kubernetes counts either as an escalation. */}}
{{- $escalates := or $context.privileged (has "SYS_ADMIN" $add) (has "CAP_SYS_ADMIN" $add) }}
{{- if not (or $escalates (hasKey $context "allowPrivilegeEscalation")) }}
{{- $_ := set $context "allowPrivilegeEscalation" false }}
{{- end }}
{{- toYaml $context }}
{{- end }}

{{/* The kubelet makes the host's folders root's. */}}
{{- define "gpukeeper.daemonPodSecurityContext" -}}
{{- $context := dict "runAsUser" 0 "runAsGroup" 0 "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- mergeOverwrite $context (deepCopy (.Values.podSecurityContext | default dict)) | toYaml }}
{{- end }}
