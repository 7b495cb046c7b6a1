# A VictoriaMetrics cluster in place of InfluxDB, with vmauth as its one door. In .env:
#   COMPOSE_FILE=docker-compose.yml:docker-compose.victoria.yml
x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local
  healthcheck: &check
    test: wget -q -Y off -O /dev/null http://127.0.0.1:8480/health
    interval: 10s
    timeout: 5s
    retries: 6
    start_period: 2m

x-storage: &storage
  <<: *service
  image: victoriametrics/vmstorage:v1.150.0-cluster
  command:
    - -httpListenAddr=:8480
    - -storageDataPath=/storage
    - -retentionPeriod=${VICTORIA_RETENTION:-1y}
    # A batch that timed out is sent again, and would be kept twice.
    - -dedup.minScrapeInterval=1ms

services:
  influxdb:
    profiles: [replaced]

  web:
    environment:
      GPUMON_HOST: http://vmauth:8480/select/0/prometheus
    depends_on: !override
      vmauth: { condition: service_healthy }

  vmstorage-1:
    <<: *storage
    volumes: ["vmstorage-1:/storage"]

  vmstorage-2:
    <<: *storage
    volumes: ["vmstorage-2:/storage"]

  vminsert:
    <<: *service
    image: victoriametrics/vminsert:v1.150.0-cluster
    command:
      - -httpListenAddr=:8480
      - -storageNode=vmstorage-1:8400,vmstorage-2:8400
    depends_on: &storage-is-up
      vmstorage-1: { condition: service_healthy }
      vmstorage-2: { condition: service_healthy }

  vmselect:
    <<: *service
    image: victoriametrics/vmselect:v1.150.0-cluster
    command:
      - -httpListenAddr=:8480
      - -storageNode=vmstorage-1:8401,vmstorage-2:8401
      - -dedup.minScrapeInterval=1ms
      - -search.denyPartialResponse  # or a dead storage node would only make numbers smaller
      - -search.disableCache  # or a backlog that is sent late would stay a gap
      - -search.latencyOffset=10s  # how old "now" is: a flush, and the time to become visible
    depends_on: *storage-is-up

  vmauth:
    <<: *service
    image: victoriametrics/vmauth:v1.150.0
    command:
      - -httpListenAddr=:8480
      - -httpInternalListenAddr=:8481  # for /flags, /debug and the like, which ask for no login
      - -auth.config=/etc/vmauth.yml
    ports:
      - ${BIND_ADDRESS:-127.0.0.1}:${INFLUXDB_PORT:-8086}:8480
    volumes:
      - ./deploy/vmauth.yml:/etc/vmauth.yml:ro
    healthcheck:
      <<: *check
      test: wget -q -Y off -O /dev/null http://127.0.0.1:8481/health
    environment:
      WRITER: ${INFLUXDB_USER:-admin}
      WRITER_PASSWORD: ${INFLUXDB_USER_PASSWORD:-pw}
      READER_PASSWORD: ${INFLUXDB_READ_USER_PASSWORD:-pw}
      VMINSERT: http://vminsert:8480
      VMSELECT: http://vmselect:8480
    depends_on:
      vminsert: { condition: service_healthy }
      vmselect: { condition: service_healthy }

  grafana:
    # Its own, since the other stack's provisioned alerts would stay, and could not be deleted.
    user: !reset null
    volumes:
      - grafana-victoria:/var/lib/grafana
    environment:
      GPUMON_STORE: prometheus
      GPUMON_QUERY_URL: http://vmauth:8480/select/0/prometheus
    depends_on: !override
      vmauth: { condition: service_healthy }

  gpumon:
    environment:
      GPUMON_HOST: http://vmauth:8480/insert/0/influx
    depends_on: !override
      vmauth: { condition: service_healthy }

volumes:
  grafana-victoria:
  vmstorage-1:
  vmstorage-2:
