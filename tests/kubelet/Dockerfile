# The demo's Spark image, with the entry point that Spark's own Kubernetes backend expects.
ARG SPARK=apportion-demo-spark
FROM ${SPARK}
COPY entrypoint /
ENTRYPOINT ["/entrypoint"]
