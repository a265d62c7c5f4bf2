# The demo's Spark image, with the entry point that Spark's own Kubernetes backend expects.
ARG SPARK=apportion-demo-spark
FROM ${SPARK}
RUN apportion spark-jar --output /home/spark/apportion-spark.jar
COPY job.py /home/spark/
COPY entrypoint /
ENTRYPOINT ["/entrypoint"]
