{{- if .Values.rules.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{- toYaml .Values.rules.labels | nindent 4 }}
{{- $prefix := regexReplaceAll "[^a-zA-Z0-9_]" (include "gpumon.text" .Values.rules.seriesName) "_" }}
spec: {{- .Files.Get "rules.json" | replace "gpu_measurements" $prefix | fromJson | toYaml | nindent 2 }}
{{- end }}
