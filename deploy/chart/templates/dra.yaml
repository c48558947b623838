{{- include "gpukeeper.normalizeValues" . }}
{{- if .Values.dra.enabled }}
{{- if not .Values.agent.install }}
{{- fail "The DRA driver gives each container the agent, so dra.enabled needs agent.install." }}
{{- end }}
{{- $parameters := .Values.dra.parameters | default dict }}
{{- $classes := dict "gpukeeper" $parameters }}
{{- if .Values.suspend.enabled }}
{{- $words := regexFindAll "[a-z]+" ($parameters.allow | default "" | toString | lower) -1 }}
{{- $allow := without (concat $words (list "reclaim" "suspend")) "none" | uniq }}
{{- $_ := set $classes "gpukeeper-overcommitted" (set (deepCopy $parameters) "allow" $allow) }}
{{- end }}
{{- range $name, $parameters := $classes }}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ $name }}
  labels:
    {{- include "gpukeeper.labels" $ | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "gpukeeper" && has(device.attributes["gpukeeper"].uuid) &&
          {{ if eq $name "gpukeeper" }}!{{ end }}device.attributes["gpukeeper"].overcommitted
  {{- with $parameters }}
  config:
    - opaque: {driver: gpukeeper, parameters: {{ toJson . }}}
  {{- end }}
---
{{- end }}
apiVersion: v1
kind: ServiceAccount
{{ include "gpukeeper.metadata" (list $ "gpukeeper-dra") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gpukeeper-dra}
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpukeeper-dra}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpukeeper-dra}
subjects:
  - {kind: ServiceAccount, name: gpukeeper-dra, namespace: {{ .Release.Namespace }}}
---
# RBAC cannot keep one node's token from the slices of other nodes and drivers.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: gpukeeper-dra}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceslices], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: is-the-driver
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:gpukeeper-dra"
  variables:
    - name: node
      expression: request.userInfo.extra[?"authentication.kubernetes.io/node-name"][0].orValue("?")
  validations:
    - expression: >-
        [object, oldObject].all(slice, slice == null ||
        (slice.spec.driver == "gpukeeper" && slice.spec.?nodeName.orValue("") == variables.node))
      message: gpukeeper-dra may change only its own node's slice
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: gpukeeper-dra}
spec: {policyName: gpukeeper-dra, validationActions: [Deny]}
{{- end }}
