apiVersion: 1
datasources:
  - name: gpumon
    uid: gpumon-influxdb
    type: influxdb
    access: proxy
    isDefault: true
    url: $GPUMON_QUERY_URL
    user: $GPUMON_READER
    jsonData:
      version: InfluxQL
      dbName: $GPUMON_DATABASE
      httpMode: POST
      timeInterval: $GPUMON_CHART_STEP
    secureJsonData:
      password: $GPUMON_READER_PASSWORD
