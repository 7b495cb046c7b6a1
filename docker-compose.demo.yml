# Simulated GPUs, apart from the real stack's containers, data and ports. `make demo` uses it.
name: gpumon-demo

services:
  influxdb:
    user: !reset null
    ports: !reset []
    volumes:
      - influxdb:/var/lib/influxdb

  grafana:
    user: !reset null
    ports: !override
      - 127.0.0.1:${DEMO_PORT:-3001}:3000
    volumes:
      - grafana:/var/lib/grafana
    environment:
      GPUMON_SERIES_NAME: ${GPUMON_SERIES_NAME:-gpuseries}_demo
      GPUMON_WEB_URL: http://127.0.0.1:${DEMO_WEB_PORT:-9837}
      GF_AUTH_ANONYMOUS_ENABLED: "true"

  gpumon:
    command: [record, --demo]
    user: !reset null
    cap_add: !reset []
    entrypoint: !reset null
    pid: !reset null
    uts: !reset null
    cgroup: !reset null
    deploy: !reset null
    volumes: !override
      - spool:/var/lib/gpumon
    environment:
      GPUMON_GPUS: ""

  web:
    command: [serve, "0.0.0.0:9836", --web_open, --demo]
    ports: !override
      - 127.0.0.1:${DEMO_WEB_PORT:-9837}:9836
    volumes: !override
      - web:/var/lib/gpumon
    tmpfs: [/tmp]  # for its simulated past
    environment:
      GPUMON_WEB_URL: http://127.0.0.1:${DEMO_WEB_PORT:-9837}
      GPUMON_NOTIFY: ""
      GPUMON_PRICES: ""
      GPUMON_PROJECTS: ""
      GPUMON_BUDGETS: ""
      TZ: ${TZ:-UTC}
