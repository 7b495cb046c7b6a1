---
# Source: gpumon/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpumon
  labels:
    app.kubernetes.io/name: gpumon
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpumon
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpumon
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # a Service named gpumon would set GPUMON_PORT
      nodeSelector:
        nvidia.com/gpu.deploy.client: "true"
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
      runtimeClassName: nvidia
      hostPID: true
      containers:
        - name: gpumon
          image: registry.example.com/gpumon:1
          # A pod with an IPv6 address is not reached on 0.0.0.0.
          command:
            - sh
            - -c
            - 'case $POD_IP in *:*) export GPUMON_PROMETHEUS="[::]:${GPUMON_PROMETHEUS##*:}" ;; esac; exec gpumon "$@"'
            - gpumon
          # gpumon reads the secret's key .env as a file. Its other keys are variables.
          workingDir: /etc/gpumon-secret
          envFrom:
            - secretRef: { name: "gpumon" }
          env:
            - { name: "GPUMON_HOSTNAME", valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            - { name: "GPUMON_PROMETHEUS", value: "0.0.0.0:9835" }
            - { name: "NVIDIA_VISIBLE_DEVICES", value: "all" }
            - { name: "POD_IP", valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            # It sees no MIG instance: that takes the chart's agent.mig.
          args: [record]
          ports:
            - { name: metrics, containerPort: 9835 }
          livenessProbe:
            httpGet: { path: /metrics, port: metrics }
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            runAsUser: 0  # the kubelet makes the spool's folder for root alone
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: spool, mountPath: /var/lib/gpumon }
            - { name: verdict, mountPath: /run/gpumon }
            - { name: drains, mountPath: /var/lib/gpumon-drains, readOnly: true }
            - { name: users, mountPath: /etc/passwd, readOnly: true }
            # Only the links' names are read, for pods' names. The logs are not mounted.
            - { name: pod-names, mountPath: /var/log/containers, readOnly: true }
            - { name: secret, mountPath: /etc/gpumon-secret, readOnly: true }
      volumes:
        - name: secret
          secret: { secretName: "gpumon" }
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
