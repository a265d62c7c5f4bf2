package org.apportion.spark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.UUID;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import scala.Tuple2;

/** Introduces the application to the coordinator. */
final class Hello {
  private Hello() {}

  /** The agent drops the settings that the coordinator does not read. */
  static ObjectNode beforeStart(SparkContext sc) {
    SparkConf conf = sc.conf();
    ObjectNode hello = Json.object()
        .put("user", conf.get("spark.apportion.user", sc.sparkUser()))
        .put("tenant", conf.get("spark.apportion.tenant", ""));
    ObjectNode settings = hello.putObject("conf");
    for (Tuple2<String, String> setting : conf.getAll()) {
      settings.put(setting._1(), resolved(conf, setting._1()));
    }
    removeWhatSparkDoesNotReserve(sc, settings);
    return hello;
  }

  /** With references such as <code>${env:NAME}</code> filled in, as Spark reads its own settings. */
  static String resolved(SparkConf conf, String key) {
    try {
      return conf.getWithSubstitution(key).getOrElse(() -> "");
    } catch (IllegalArgumentException refersToItself) { // It may be a key that Spark never reads.
      return conf.get(key);
    }
  }

  private static void removeWhatSparkDoesNotReserve(SparkContext sc, ObjectNode settings) {
    boolean isPython = sc.conf().getBoolean("spark.yarn.isPython", false)
        || sc.conf().get("spark.kubernetes.resource.type", "").equals("python");
    if (!sc.master().startsWith("spark") && !isPython) {
      settings.remove("spark.executor.pyspark.memory");
    }
    if (!sc.master().startsWith("spark") && sc.version().startsWith("3.")) {
      settings.remove("spark.executor.minMemoryOverhead");
      settings.remove("spark.driver.minMemoryOverhead");
    }
  }

  static ObjectNode of(SparkContext sc, Cluster cluster) {
    ObjectNode hello = beforeStart(sc)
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
