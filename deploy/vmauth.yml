# Agents may only write, and Grafana and the commands may only read. vmauth fills in the %-variables.
users:
  - username: '%{WRITER}'
    password: '%{WRITER_PASSWORD}'
    url_map:
      - src_paths: ["/insert/0/influx/.*"]
        url_prefix: '%{VMINSERT}'
  - username: grafana
    password: '%{READER_PASSWORD}'
    url_map:
      - src_paths:
          - /select/0/prometheus/api/v1/(query|query_range|export|series|labels|label/[^/]+/values)
          - /select/0/prometheus/api/v1/(metadata|status/buildinfo)
        url_prefix: '%{VMSELECT}'
