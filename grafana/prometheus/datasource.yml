apiVersion: 1
datasources:
  - name: gpumon-promql
    uid: gpumon-promql
    type: prometheus
    access: proxy
    url: $GPUMON_QUERY_URL
    basicAuth: true
    basicAuthUser: $GPUMON_READER
    jsonData:
      httpMethod: POST
      timeInterval: $GPUMON_CHART_STEP
    secureJsonData:
      basicAuthPassword: $GPUMON_READER_PASSWORD
