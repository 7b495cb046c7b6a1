{{- $agent := .Values.agent -}}
{{- $component := include "gpumon.agent" . | fromJson -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  labels:
    app.kubernetes.io/name: {{ .Release.Name }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Release.Name }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ .Release.Name }}
    spec:
      {{- include "gpumon.pod" . | nindent 6 }}
      nodeSelector:
        {{ include "gpumon.nodeLabel" . }}: "true"
      tolerations: {{- toYaml $agent.tolerations | nindent 8 }}
      {{- with $agent.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      hostPID: true
      containers:
        - name: gpumon
          image: {{ .Values.image }}
          {{- include "gpumon.settings" $component | nindent 10 }}
            {{- if not $agent.mig }}
            # It sees no MIG instance: that takes the chart's agent.mig.
            {{- end }}
          args: [record]
          {{- with $component.port }}
          ports:
            - { name: metrics, containerPort: {{ atoi . }} }
          {{- end }}
          {{- if $component.reachable }}
          livenessProbe:
            httpGet: { path: /metrics, port: metrics }
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 10
          {{- end }}
          resources: {{- toYaml $agent.resources | nindent 12 }}
          securityContext:
            runAsUser: 0  # the kubelet makes the spool's folder for root alone
            {{- if $agent.mig }}
            privileged: true
            {{- else }}
            {{- include "gpumon.confined" . | nindent 12 }}
            {{- end }}
          volumeMounts:
            - { name: spool, mountPath: /var/lib/gpumon }
            - { name: verdict, mountPath: /run/gpumon }
            - { name: drains, mountPath: /var/lib/gpumon-drains, readOnly: true }
            - { name: users, mountPath: /etc/passwd, readOnly: true }
            # Only the links' names are read, for pods' names. The logs are not mounted.
            - { name: pod-names, mountPath: /var/log/containers, readOnly: true }
            {{- if $component.secret }}
            - { name: secret, mountPath: /etc/gpumon-secret, readOnly: true }
            {{- end }}
      volumes:
        {{- with $component.secret }}
        - name: secret
          secret: { secretName: {{ quote . }} }
        {{- end }}
        - name: spool
          hostPath: { path: /var/lib/gpumon-pod, type: DirectoryOrCreate }
        - name: verdict
          hostPath: { path: /run/gpumon, type: DirectoryOrCreate }
        - name: drains
          hostPath: { path: /var/lib/gpumon-drains, type: DirectoryOrCreate }
        - name: users
          hostPath: { path: /etc/passwd, type: File }
        - name: pod-names
          hostPath: { path: /var/log/containers, type: DirectoryOrCreate }
