# Built from the Dockerfile, and pushed to your registry.
image: registry.example.com/gpumon:1
imagePullSecrets: []

agent:
  # A secret with GPUMON_HOST, GPUMON_PASSWORD and the like: a settings file under the key .env,
  # or a key for each variable. With none, each node keeps a local history, and Prometheus is the
  # shared store.
  secret: gpumon
  # These variables override the chart's own and the secret's.
  env: {}
  dcgmNames: false
  # MIG instances are seen only from a privileged container.
  mig: false
  runtimeClassName: nvidia
  # The GPU Operator takes this label away while it upgrades the driver or changes MIG, which a
  # running agent would block. If this is empty, the chart looks at the nodes, and takes
  # nvidia.com/gpu.deploy.client or, under an older operator, nvidia.com/gpu.deploy.dcgm-exporter.
  nodeLabel: ""
  tolerations:
    - { key: nvidia.com/gpu, operator: Exists }
  resources:
    requests: { cpu: 50m, memory: 128Mi }
    limits: { memory: 512Mi }

# These two need the Prometheus Operator. `labels` are those by which it selects them.
podMonitor:
  enabled: false
  interval: 15s
  labels: {}
rules:
  enabled: false
  seriesName: gpu_measurements
  labels: {}

serve:
  enabled: false
  # With a login that may read, and GPUMON_WEB_PASSWORD unless `open` is set.
  secret: gpumon-serve
  env: {}
  open: false
  # A PersistentVolumeClaim for the messages that were sent. Without one, a new pod sends those of
  # standing faults again.
  claim: ""
  resources:
    requests: { cpu: 100m, memory: 256Mi }
    limits: { memory: 2Gi }
