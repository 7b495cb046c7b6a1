{{- if .Values.serve.enabled -}}
{{- $serve := .Values.serve -}}
{{- $name := printf "%s-serve" .Release.Name -}}
{{- $variables := dict "GPUMON_WEB" "0.0.0.0:9836" "GPUMON_WEB_OPEN" (toString ($serve.open | default false)) -}}
{{- $component := include "gpumon.component" (dict "values" $serve "variables" $variables "listener" "GPUMON_WEB") | fromJson -}}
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
          {{- include "gpumon.settings" $component | nindent 10 }}
          args: [serve]
          {{- with $component.port }}
          ports:
            - { name: http, containerPort: {{ atoi . }} }
          {{- end }}
          {{- if $component.reachable }}
          readinessProbe:
            tcpSocket: { port: http }
          {{- end }}
          resources: {{- toYaml $serve.resources | nindent 12 }}
          securityContext: {{- include "gpumon.confined" . | nindent 12 }}
          volumeMounts:
            - { name: state, mountPath: /var/lib/gpumon }
            {{- if $component.secret }}
            - { name: secret, mountPath: /etc/gpumon-secret, readOnly: true }
            {{- end }}
      volumes:
        {{- with $component.secret }}
        - name: secret
          secret: { secretName: {{ quote . }} }
        {{- end }}
        - name: state
          {{- if $serve.claim }}
          persistentVolumeClaim: { claimName: {{ include "gpumon.text" $serve.claim | quote }} }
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
