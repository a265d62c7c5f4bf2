package org.apportion.spark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.UUID;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import scala.Tuple2;

/** Introduces the application to the coordinator. */
final class Hello {
  private Hello() {}

  /** {@code conf} is the configuration as the user gave it. The agent drops what the coordinator does not read. */
  static ObjectNode beforeStart(SparkContext sc, SparkConf conf) {
    ObjectNode hello = Json.object()
        .put("user", conf.get("spark.apportion.user", sc.sparkUser()))
        .put("tenant", conf.get("spark.apportion.tenant", ""));
    ObjectNode settings = hello.putObject("conf");
    for (Tuple2<String, String> setting : conf.getAll()) {
      settings.put(setting._1(), setting._2());
    }
    return hello;
  }

  static ObjectNode of(SparkContext sc, SparkConf conf, Cluster cluster) {
    ObjectNode hello = beforeStart(sc, conf)
        .put("applicationId", sc.applicationId())
        .put("attemptId", sc.applicationAttemptId().isDefined() ? sc.applicationAttemptId().get() : "")
        .put("name", sc.appName())
        .put("sparkVersion", sc.version())
        .put("resumeToken", UUID.randomUUID().toString())
        .put("remoteShuffle", remoteShuffle(sc));
    cluster.describe(hello);
    return hello;
  }

  static boolean remoteShuffle(SparkContext sc) {
    return sc.shuffleDriverComponents().supportsReliableStorage();
  }
}
