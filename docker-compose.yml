# InfluxDB, Grafana, gpumon and its pages on one machine. Every setting is in .env.example.
name: gpumon

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local  # rotates, unlike the default

x-often: &often
  interval: 10s
  timeout: 5s
  retries: 6
  start_period: 2m

services:
  influxdb:
    <<: *service
    image: influxdb:1.12.4
    # Docker makes a missing folder for root alone.
    user: ${INFLUXDB_DATA_LOCATION:+root}
    ports:
      - ${BIND_ADDRESS:-127.0.0.1}:${INFLUXDB_PORT:-8086}:8086
    volumes:
      - ${INFLUXDB_DATA_LOCATION:-influxdb}:/var/lib/influxdb
    environment:
      INFLUXDB_DB: ${INFLUXDB_DB:-gpudb}
      INFLUXDB_ADMIN_USER: ${INFLUXDB_USER:-admin}
      INFLUXDB_ADMIN_PASSWORD: ${INFLUXDB_USER_PASSWORD:-pw}
      INFLUXDB_READ_USER: grafana
      INFLUXDB_READ_USER_PASSWORD: ${INFLUXDB_READ_USER_PASSWORD:-pw}
      INFLUXDB_HTTP_AUTH_ENABLED: "true"
      INFLUXDB_HTTP_PPROF_ENABLED: "false"  # it asks for no login
      INFLUXDB_HTTP_LOG_ENABLED: "false"
      INFLUXDB_DATA_QUERY_LOG_ENABLED: "false"
      INFLUXDB_DATA_INDEX_VERSION: tsi1  # the default index stops taking new jobs at 100,000
      INFLUXDB_REPORTING_DISABLED: "true"
    healthcheck:
      <<: *often
      # Not localhost, where a temporary server listens while the users are made.
      test: curl -fsS --noproxy "*" "http://$$(hostname):8086/ping"

  grafana:
    <<: *service
    image: grafana/grafana:13.3.1
    user: ${GRAFANA_DATA_LOCATION:+root}
    entrypoint: [sh, /etc/gpumon/start.sh, /run.sh]
    ports:
      - ${BIND_ADDRESS:-127.0.0.1}:${GRAFANA_PORT:-3000}:3000
    volumes:
      - ${GRAFANA_DATA_LOCATION:-grafana}:/var/lib/grafana
      - ./grafana:/etc/gpumon:ro
    tmpfs:
      - ${GF_PATHS_PROVISIONING:-/etc/grafana/provisioning}:mode=1777
    environment:
      GF_PATHS_PROVISIONING: ${GF_PATHS_PROVISIONING:-/etc/grafana/provisioning}
      GF_SECURITY_ADMIN_PASSWORD: ${GF_SECURITY_ADMIN_PASSWORD:-pw}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GPUMON_STORE: influxdb
      GPUMON_QUERY_URL: http://influxdb:8086
      GPUMON_DATABASE: ${INFLUXDB_DB:-gpudb}
      GPUMON_READER: grafana
      GPUMON_READER_PASSWORD: ${INFLUXDB_READ_USER_PASSWORD:-pw}
      GPUMON_SERIES_NAME: ${GPUMON_SERIES_NAME:-gpuseries}
      GPUMON_WEB_URL: &web_url ${GPUMON_WEB_URL:-http://${WEB_ADDRESS:-127.0.0.1}:${WEB_PORT:-9836}}
      GPUMON_CHART_STEP: ${GRAFANA_CHART_STEP:-5s}
    depends_on:
      influxdb: { condition: service_healthy }
    healthcheck:
      <<: *often
      test: wget -q -Y off -O /dev/null http://127.0.0.1:3000/api/health

  gpumon:
    <<: *service
    build: .
    pull_policy: build
    # The host's processes, name, job cgroups and user names.
    pid: host
    uts: host
    cgroup: host
    volumes:
      - spool:/var/lib/gpumon
      - /etc/passwd:/etc/passwd:ro
      # Commands on the host read its verdict on the GPUs in these two.
      - /run/gpumon:/run/gpumon
      - /dev/shm:/dev/shm
      - /var/lib/gpumon-drains:/var/lib/gpumon-drains:ro  # the host's drains, after a reboot
    read_only: true
    cap_drop: [ALL]
    # The entry point gives /run/gpumon to the image's user, and then becomes that user.
    user: root
    cap_add: [CHOWN, SETUID, SETGID]
    entrypoint: [gpumon-service]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu, utility] }
    command: [record]
    environment:
      GPUMON_HOST: http://influxdb:8086
      GPUMON_USERNAME: ${INFLUXDB_USER:-admin}
      GPUMON_PASSWORD: ${INFLUXDB_USER_PASSWORD:-pw}
      GPUMON_DATABASE: ${INFLUXDB_DB:-gpudb}
      GPUMON_SERIES_NAME: ${GPUMON_SERIES_NAME:-gpuseries}
      GPUMON_PROMETHEUS: "9835"  # for the health check; not published
      # Passed on if set.
      GPUMON_POLLING_INTERVAL:
      GPUMON_FLUSH_INTERVAL:
      GPUMON_RETENTION_DURATION:
      GPUMON_HOSTNAME:
      GPUMON_GPUS:
      GPUMON_TAG:
      GPUMON_NO_OWNERS:
      GPUMON_LEGACY_FIELDS:
      GPUMON_SPOOL_LIMIT:
    depends_on:
      influxdb: { condition: service_healthy }
    healthcheck:
      <<: *often
      # Healthy while it samples: the page is empty otherwise.
      test:
        - CMD
        - python
        - -c
        - |
          import http.client, os
          page = http.client.HTTPConnection("127.0.0.1", int(os.environ["GPUMON_PROMETHEUS"]))
          page.request("GET", "/metrics")
          assert b"_agent_gpus_up" in page.getresponse().read()

  web:
    <<: *service
    build: .
    pull_policy: build
    ports:
      - ${WEB_ADDRESS:-127.0.0.1}:${WEB_PORT:-9836}:9836
    volumes:
      - web:/var/lib/gpumon  # which messages it has sent
      # So billing/prices.csv names one file here and on the host. A mounted file would miss edits.
      - ./billing:/billing:ro
      # Not at /etc/localtime, which is a link to the image's file for UTC.
      - type: bind
        source: /etc/localtime
        target: /etc/host-localtime
        read_only: true
        bind: { create_host_path: false }
    read_only: true
    cap_drop: [ALL]
    # WEB_ADDRESS decides who can reach it.
    command: [serve, "0.0.0.0:9836", --web_open]
    environment:
      GPUMON_HOST: http://influxdb:8086
      GPUMON_USERNAME: grafana
      GPUMON_PASSWORD: ${INFLUXDB_READ_USER_PASSWORD:-pw}
      GPUMON_DATABASE: ${INFLUXDB_DB:-gpudb}
      GPUMON_SERIES_NAME: ${GPUMON_SERIES_NAME:-gpuseries}
      GPUMON_WEB_URL: *web_url
      TZ: ${TZ:-:/etc/host-localtime}  # so that a month is the same here and on the host
      # Passed on if set.
      GPUMON_WEB_PASSWORD:
      GPUMON_WEB_OPEN:
      GPUMON_WEB_HIDE_OWNERS:
      GPUMON_NOTIFY:
      GPUMON_WEEKLY_DIGEST:
      GPUMON_ALERT_RULES:
      GPUMON_PRICE:
      GPUMON_GPU_HOUR_PRICE:
      GPUMON_CURRENCY:
      GPUMON_PRICES:
      GPUMON_PROJECTS:
      GPUMON_BUDGETS:
    depends_on:
      influxdb: { condition: service_healthy }
    healthcheck:
      <<: *often
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 9836))"]

volumes:
  web:
  influxdb:
  grafana:
  spool:
