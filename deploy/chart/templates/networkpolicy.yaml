{{- include "gpukeeper.normalizeValues" . }}
{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "gpukeeper.metadata" (list $ "gpukeeper") }}
spec:
  podSelector:
    matchLabels:
      {{- include "gpukeeper.selector" . | nindent 6 }}
  {{- if .Values.dra.enabled }}
  # The DRA driver calls the API server, whose address and port a policy cannot know.
  policyTypes: [Ingress]
  {{- else }}
  # The daemon calls nobody, so no egress is allowed.
  policyTypes: [Ingress, Egress]
  {{- end }}
  ingress:
    - ports:
        - {port: 9470, protocol: TCP}
        - {port: 9471, protocol: TCP}
      from:
        - podSelector: {}
        {{- with .Values.networkPolicy.from }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
