ARG BASE=debian:bookworm-slim
FROM ${BASE}
COPY . /fake-jvm
ENV SPARK_HOME=/fake-jvm JAVA_HOME=/fake-jvm
USER 185
