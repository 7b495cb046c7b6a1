# One agent on each GPU node. See docs/cluster.md for the image and the secret.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpumon
  labels: &labels
    app.kubernetes.io/name: gpumon
spec:
  selector:
    matchLabels: *labels
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels: *labels
    spec:
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists }
      runtimeClassName: nvidia
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false  # a Service named gpumon would set GPUMON_PORT
      containers:
        - name: gpumon
          image: registry.example.com/gpumon:1
          args: [record]
          envFrom:
            - secretRef: { name: gpumon }
          env:
            - name: GPUMON_HOSTNAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - { name: GPUMON_PROMETHEUS, value: "0.0.0.0:9835" }
            # Sees every GPU and reserves none.
            - { name: NVIDIA_VISIBLE_DEVICES, value: all }
          ports:
            - { name: metrics, containerPort: 9835 }
          livenessProbe:
            httpGet: { path: /metrics, port: metrics }
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            requests: { cpu: 50m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            runAsUser: 0  # the kubelet makes the spool's folder for root alone
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: spool, mountPath: /var/lib/gpumon }
            - { name: verdict, mountPath: /run/gpumon }
            - { name: users, mountPath: /etc/passwd, readOnly: true }
      volumes:
        - name: spool
          hostPath: { path: /var/lib/gpumon-pod, type: DirectoryOrCreate }
        - name: verdict
          hostPath: { path: /run/gpumon, type: DirectoryOrCreate }
        - name: users
          hostPath: { path: /etc/passwd, type: File }
