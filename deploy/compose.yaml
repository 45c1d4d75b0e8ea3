# The whole stack on one host. docs/operations.md shows how to make the .env file that it needs.
name: xchain

x-xchain: &xchain
  build: ..
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    postgres: { condition: service_healthy }
    rabbitmq: { condition: service_started }
    redis: { condition: service_started }
  environment:
    DATABASE_URL: postgresql://xchain:${POSTGRES_PASSWORD:?}@postgres/xchain
    CELERY_BROKER_URL: amqp://xchain:${RABBITMQ_PASSWORD:?}@rabbitmq//
    REDIS_URL: redis://:${REDIS_PASSWORD:?}@redis
    SYNC_API_KEY: ${SYNC_API_KEY:?}
    XCHAIN_SECRET_KEY: ${XCHAIN_SECRET_KEY:?}
    XCHAIN_ALERT_WEBHOOK_URL: ${XCHAIN_ALERT_WEBHOOK_URL:-}
    XCHAIN_LOG_FORMAT: json

services:
  serve:
    <<: *xchain
    command: [serve, --host, 0.0.0.0]
    ports: ["127.0.0.1:3006:3006"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:3006/ready')"]

  listen:
    <<: *xchain
    command: [listen, --rpc, "${RPC_URL:?}"]
    deploy: { replicas: 2 }

  worker:
    <<: *xchain
    command: [worker]

  postgres:
    image: postgres:15
    restart: unless-stopped
    command: [postgres, -c, shared_buffers=1GB, -c, max_wal_size=8GB, -c, max_connections=200]
    shm_size: 1gb
    environment:
      POSTGRES_USER: xchain
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=xchain]
      interval: 3s
      retries: 100

  rabbitmq:
    image: rabbitmq:3.13
    restart: unless-stopped
    hostname: rabbitmq # its data is kept under this name
    environment:
      RABBITMQ_DEFAULT_USER: xchain
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?}
    volumes: ["rabbitmq:/var/lib/rabbitmq"]

  redis:
    image: redis:7
    restart: unless-stopped
    command:
      [redis-server, --requirepass, "${REDIS_PASSWORD:?}", --save, "", --maxmemory, 512mb, --maxmemory-policy, allkeys-lru]

  prometheus:
    image: prom/prometheus:v2.53.0
    restart: unless-stopped
    secrets: [sync_api_key]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:11.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?}
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/xchain.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/xchain.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/xchain.json:ro
      - grafana:/var/lib/grafana

secrets:
  sync_api_key: { environment: SYNC_API_KEY }

volumes: { postgres: {}, rabbitmq: {}, prometheus: {}, grafana: {} }
