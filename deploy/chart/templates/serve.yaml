{{- if .Values.serve.enabled -}}
{{- $serve := .Values.serve -}}
{{- $name := printf "%s-serve" .Release.Name -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
spec:
  replicas: 1
  strategy: { type: Recreate }  # two would both send each message
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ $name }}
    spec:
      {{- include "gpumon.pod" . | nindent 6 }}
      securityContext: { runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532 }
      containers:
        - name: serve
          image: {{ .Values.image }}
          args: [serve, "0.0.0.0:9836"]
          {{- include "gpumon.settings" $serve | nindent 10 }}
            - { name: GPUMON_WEB_OPEN, value: {{ $serve.open | quote }} }
          ports:
            - { name: http, containerPort: 9836 }
          readinessProbe:
            tcpSocket: { port: http }
          resources: {{- toYaml $serve.resources | nindent 12 }}
          securityContext: {{- include "gpumon.confined" . | nindent 12 }}
          volumeMounts:
            - { name: state, mountPath: /var/lib/gpumon }
      volumes:
        - name: state
          {{- if $serve.claim }}
          persistentVolumeClaim: { claimName: {{ $serve.claim }} }
          {{- else }}
          emptyDir: {}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  selector:
    app.kubernetes.io/name: {{ $name }}
  ports:
    - { name: http, port: 80, targetPort: http }
{{- end }}
