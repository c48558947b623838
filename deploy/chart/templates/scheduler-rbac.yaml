{{- include "gpukeeper.normalizeValues" . }}
{{- if .Values.scheduler.enabled }}
apiVersion: v1
kind: ServiceAccount
{{ include "gpukeeper.schedulerMetadata" . }}
---
# Less than system:kube-scheduler: it may neither delete a pod nor change what one runs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gpukeeper-scheduler}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  # The rest is kube-scheduler's alone.
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [namespaces, replicationcontrollers, services], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
{{- range $name, $role := dict "gpukeeper-scheduler" "gpukeeper-scheduler" "gpukeeper-volume-scheduler" "system:volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: gpukeeper-scheduler, namespace: {{ $.Release.Namespace }}}
{{- end }}
{{- end }}
