{{- include "gpukeeper.normalizeValues" . }}
{{- $wanted := .Values.uninstall.resumeJobs }}
{{- if eq (toString $wanted) "auto" }}
{{- /* Only a real release sees the cluster. Applied from `helm template`, the Job would run at once. */}}
{{- $wanted = lookup "v1" "Service" .Release.Namespace "" }}
{{- end }}
{{- if $wanted }}
{{- $allowed := concat .Values.policy.scheduler .Values.policy.admin }}
{{- if not (or (eq .Values.tls.source "existing") (has "scheduler.gpukeeper" $allowed) (has "*.gpukeeper" $allowed)) }}
{{- fail "The uninstall hook calls as scheduler.gpukeeper. Keep that name in policy.scheduler, or set uninstall.resumeJobs=false." }}
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  name: gpukeeper-resume
  namespace: {{ .Release.Namespace }}
  labels: &labels
    app.kubernetes.io/name: gpukeeper
    app.kubernetes.io/component: uninstall
  annotations:
    helm.sh/hook: pre-delete
    # A Job that has failed stays, for its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  # A network plugin may need a moment to admit a new pod.
  backoffLimit: 2
  template:
    metadata:
      labels: *labels
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "gpukeeper.commonPod" . | nindent 6 }}
      {{- include "gpukeeper.restrictedPod" . | nindent 6 }}
      {{- with .Values.tolerations }}
      # The GPU nodes may be the only ones.
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: resume
          {{- include "gpukeeper.image" . | nindent 10 }}
          command: [gpukeeper]
          args:
            - --fleet=gpukeeper.{{ .Release.Namespace }}.svc
            - --tls-dir=/etc/gpukeeper/scheduler
            - resume
            - --all
            # The daemons run on until Helm has deleted them.
            - --keep-awake=15m
            - --allow-empty
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          {{- include "gpukeeper.restrictedContainer" . | nindent 10 }}
          volumeMounts:
            - {name: scheduler-tls, mountPath: /etc/gpukeeper/scheduler, readOnly: true}
      volumes:
        - name: scheduler-tls
          secret: {secretName: gpukeeper-scheduler-tls, defaultMode: 288}
{{- end }}
