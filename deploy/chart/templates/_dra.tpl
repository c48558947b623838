{{/* The DRA driver's part of the DaemonSet. */}}

{{- define "gpukeeper.draContainer" -}}
- name: dra
  {{- include "gpukeeper.image" . | nindent 2 }}
  command: [gpukeeper-dra]
  args:
    - {{ print "--kubelet_dir=" .Values.hostPaths.kubelet | quote }}
    - {{ print "--host_agent_dir=" .Values.hostPaths.agent | quote }}
    - {{ print "--host_runtime_dir=" .Values.hostPaths.runtime | quote }}
    - {{ print "--nvidia_cdi_device=" .Values.dra.nvidiaDevice | quote }}
    - --cdi_dir=/host/cdi
    - --nvidia_cdi_dirs=/host/cdi,/host/static-cdi
  env:
    - name: NODE_NAME
      valueFrom:
        fieldRef: {fieldPath: spec.nodeName}
  resources:
    {{- toYaml .Values.dra.resources | nindent 4 }}
  {{- include "gpukeeper.restrictedContainer" . | nindent 2 }}
  volumeMounts:
    - {name: runtime, mountPath: /run/gpukeeper, readOnly: true}
    # As on the host, since the driver tells the kubelet its socket's path.
    - {name: plugin, mountPath: {{ print .Values.hostPaths.kubelet "/plugins/gpukeeper" | quote }}}
    - {name: plugin-registry, mountPath: {{ print .Values.hostPaths.kubelet "/plugins_registry" | quote }}}
    - {name: cdi, mountPath: /host/cdi}
    - {name: static-cdi, mountPath: /host/static-cdi, readOnly: true}
    - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
{{- end }}

{{- define "gpukeeper.draVolumes" -}}
- name: plugin
  hostPath: {path: {{ print .Values.hostPaths.kubelet "/plugins/gpukeeper" | quote }}, type: DirectoryOrCreate}
# The kubelet makes it, so a wrong hostPaths.kubelet shows in the pod's events.
- name: plugin-registry
  hostPath: {path: {{ print .Values.hostPaths.kubelet "/plugins_registry" | quote }}, type: Directory}
- name: cdi
  hostPath: {path: {{ quote .Values.hostPaths.cdi }}, type: DirectoryOrCreate}
- name: static-cdi
  hostPath: {path: {{ quote .Values.hostPaths.staticCdi }}, type: DirectoryOrCreate}
# Only the DRA driver gets the token.
- name: account
  projected:
    sources:
      - serviceAccountToken: {path: token}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}
