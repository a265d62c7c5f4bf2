# Prometheus for the demo cluster.
ARG BASE=debian:bookworm-slim
FROM ${BASE}
RUN apt-get update && apt-get install --yes --no-install-recommends curl prometheus && rm -rf /var/lib/apt/lists/*
COPY deploy/docker/prometheus.yml deploy/prometheus/alerts.yml /etc/prometheus/
USER prometheus
CMD ["prometheus"]
