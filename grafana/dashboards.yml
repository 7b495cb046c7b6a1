apiVersion: 1
providers:
  - name: gpumon
    folder: gpumon
    type: file
    options:
      path: $GPUMON_DASHBOARDS
