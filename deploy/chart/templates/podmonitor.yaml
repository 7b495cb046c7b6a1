{{- if .Values.podMonitor.enabled -}}
{{- if not (include "gpumon.agent" . | fromJson).reachable -}}
{{- fail "The PodMonitor cannot reach the agents. Give agent.env.GPUMON_PROMETHEUS an address, as in 0.0.0.0:9835." -}}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{- toYaml .Values.podMonitor.labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Release.Name }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      # These labels name the pod that holds a GPU, never the agent's own.
      honorLabels: true
      relabelings:
        - { action: labeldrop, regex: pod|namespace|container }
{{- end }}
