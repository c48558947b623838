{{- include "gpukeeper.normalizeValues" . }}
{{- if and .Values.tls.issuerRef (ne .Values.tls.source "cert-manager") }}
{{- fail "tls.issuerRef needs tls.source=cert-manager." }}
{{- end }}
{{- if eq .Values.tls.source "cert-manager" }}
{{- if not .Values.tls.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "gpukeeper.metadata" (list $ "gpukeeper-self-signed") }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "gpukeeper.metadata" (list $ "gpukeeper-ca") }}
spec:
  isCA: true
  commonName: gpukeeper authority
  secretName: gpukeeper-ca
  duration: 87600h
  # Renewing it renews nothing that it has signed, so it must keep its key.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: gpukeeper-self-signed, kind: Issuer}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "gpukeeper.metadata" (list $ "gpukeeper-ca") }}
spec:
  ca: {secretName: gpukeeper-ca}
{{- end }}
{{- range $holder, $name := include "gpukeeper.certificates" . | fromYaml }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "gpukeeper.metadata" (list $ (printf "gpukeeper-%s" $holder)) }}
spec:
  commonName: {{ $name }}
  dnsNames: [{{ $name }}]
  secretName: gpukeeper-{{ $holder }}-tls
  duration: {{ mul $.Values.tls.days 24 }}h
  usages: [digital signature, {{ has $holder (list "server" "extender") | ternary "server" "client" }} auth]
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always}
  issuerRef:
    {{- $.Values.tls.issuerRef | default (dict "name" "gpukeeper-ca" "kind" "Issuer") | toYaml | nindent 4 }}
{{- end }}
{{- end }}
