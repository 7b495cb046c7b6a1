{{- define "gpumon.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false  # a Service named gpumon would set GPUMON_PORT
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "gpumon.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: { drop: [ALL] }
seccompProfile: { type: RuntimeDefault }
{{- end }}

{{/* A component's secret, and the start of its list of variables. */}}
{{- define "gpumon.settings" -}}
{{- with .secret -}}
envFrom:
  - secretRef: { name: {{ . }} }
{{ end -}}
env:
  {{- range $name, $value := .env }}
  - { name: {{ $name }}, value: {{ $value | quote }} }
  {{- end }}
{{- end }}
