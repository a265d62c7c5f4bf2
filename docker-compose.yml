# The demo cluster: `docker compose up`. docs/demo-cluster.md describes it.

x-base: &base
  BASE: ${APPORTION_BASE:-debian:bookworm-slim}
  BUILDER: ${APPORTION_BUILDER:-rust:1.100-slim-bookworm}

x-addresses: &addresses
  APPORTION_ADDRESS: coordinator-1:7450,coordinator-2:7450

# One service builds each image, and the others use it.
x-coordinator-image: &coordinator-image
  image: ${APPORTION_DEMO:-apportion-demo}-coordinator
  pull_policy: never

x-coordinator: &coordinator
  <<: *coordinator-image
  command: serve --config /etc/apportion.toml
  user: root # For Docker's socket, whose group differs between machines.
  environment:
    <<: *addresses
    APPORTION__CLUSTER__DOCKER__IMAGE: ${APPORTION_DEMO:-apportion-demo}-spark
    APPORTION__CLUSTER__DOCKER__NETWORK: ${APPORTION_DEMO:-apportion-demo}
  volumes:
    - ./deploy/docker/apportion.toml:/etc/apportion.toml:ro
    - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    - home:/var/lib/apportion
    - socket:/socket
  depends_on:
    postgres: { condition: service_healthy }
  healthcheck: { test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7451/readyz"], interval: 2s, retries: 60 }
  stop_grace_period: 30s

x-driver: &driver
  image: ${APPORTION_DEMO:-apportion-demo}-spark # Executors run in it too.
  pull_policy: never
  entrypoint: /opt/jobs/run
  environment: *addresses
  init: true
  depends_on:
    tokens: { condition: service_completed_successfully }
    # So that they are still there when `down` stops the drivers, and remove their executors.
    coordinator-1: { condition: service_healthy }
    coordinator-2: { condition: service_healthy }
  stop_grace_period: 60s

services:
  postgres:
    build: { context: ., dockerfile: deploy/docker/postgres.Dockerfile, args: *base }
    network_mode: none
    volumes: ["database:/data", "socket:/socket"]
    healthcheck: { test: [CMD, pg_isready, --username, apportion, --dbname, postgres], interval: 2s, retries: 60 }

  coordinator-1:
    <<: *coordinator
    build: { context: ., dockerfile: deploy/docker/Dockerfile, target: coordinator, args: *base }
    ports: ["127.0.0.1:${APPORTION_GRPC_PORT_1-7450}:7450", "127.0.0.1:${APPORTION_HTTP_PORT_1-7451}:7451"]

  coordinator-2:
    <<: *coordinator
    ports: ["127.0.0.1:${APPORTION_GRPC_PORT_2-7452}:7450", "127.0.0.1:${APPORTION_HTTP_PORT_2-7453}:7451"]

  tokens:
    <<: *coordinator-image
    entrypoint: /make-tokens
    user: root
    environment: *addresses
    volumes:
      - ./deploy/docker/make-tokens:/make-tokens:ro
      - home:/var/lib/apportion:ro
      - batch-token:/tokens/batch
      - notebook-token:/tokens/notebook
      - streaming-token:/tokens/streaming
      - prometheus-token:/tokens/prometheus
    depends_on:
      coordinator-1: { condition: service_healthy }
      coordinator-2: { condition: service_healthy }

  prometheus:
    build: { context: ., dockerfile: deploy/docker/prometheus.Dockerfile, args: *base }
    ports: ["127.0.0.1:${APPORTION_PROMETHEUS_PORT-9090}:9090"]
    volumes: ["prometheus-token:/token:ro"]
    depends_on:
      tokens: { condition: service_completed_successfully }
    healthcheck: { test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9090/-/ready"], interval: 2s, retries: 60 }

  batch:
    <<: *driver
    build: { context: ., dockerfile: deploy/docker/Dockerfile, target: spark, args: *base }
    command: batch
    volumes: ["batch-token:/token:ro"]

  notebook:
    <<: *driver
    command: notebook
    volumes: ["notebook-token:/token:ro"]

  streaming:
    <<: *driver
    command: streaming
    volumes: ["streaming-token:/token:ro"]

networks:
  default:
    name: ${APPORTION_DEMO:-apportion-demo}

volumes:
  database:
  socket:
  home:
  batch-token:
  notebook-token:
  streaming-token:
  prometheus-token:
