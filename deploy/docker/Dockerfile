# The targets `coordinator` and `spark`. Build from the repository's root.
ARG BASE=debian:bookworm-slim
ARG BUILDER=rust:1.100-slim-bookworm

FROM ${BUILDER} AS binaries
WORKDIR /source
COPY . .
# To skip the compiler, put `apportion` and `apportion-agent` beside this file. Any image will then do as BUILDER.
RUN mkdir /binaries && if [ -x deploy/docker/apportion ]; then \
      cp deploy/docker/apportion deploy/docker/apportion-agent /binaries; \
    else \
      cargo build --locked --release --bins \
      && cp target/release/apportion target/release/apportion-agent target/release/apportion-spark-submit /binaries \
      && rm -rf target; \
    fi

FROM ${BASE} AS coordinator
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /var/lib/apportion --create-home apportion
COPY --from=binaries /binaries /usr/local/bin
ENV APPORTION_HOME=/var/lib/apportion
USER 10001
ENTRYPOINT ["apportion"]
CMD ["serve"]

# For drivers and executors alike.
FROM ${BASE} AS spark
ARG SPARK_VERSION=4.3.0
RUN mkdir -p /usr/share/man/man1 && apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates default-jdk-headless procps python3-venv \
    && rm -rf /var/lib/apt/lists/*
RUN python3 -m venv /opt/python && /opt/python/bin/pip install --no-cache-dir --no-compile "pyspark==${SPARK_VERSION}" \
    && ln -s /opt/python/lib/python3*/site-packages/pyspark /opt/spark \
    && useradd --uid 185 --create-home spark
COPY --from=binaries /binaries /usr/local/bin
ENV SPARK_HOME=/opt/spark PATH=/opt/python/bin:$PATH
RUN apportion class-data /opt/spark/class-data
USER 185
WORKDIR /home/spark
# Compiles the plugin into the cache, so that no driver has to.
RUN apportion spark-jar
COPY examples/compose /opt/jobs
