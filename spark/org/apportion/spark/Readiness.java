package org.apportion.spark;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.concurrent.TimeUnit;
import org.apache.spark.SparkContext;

/**
 * Keeps a new context waiting for its first executors, as Spark does. Whatever is sized by the default parallelism
 * depends on that.
 */
final class Readiness {
  static final String RATIO = "spark.scheduler.minRegisteredResourcesRatio";

  private static final String LONGEST_WAIT = "spark.scheduler.maxRegisteredResourcesWaitingTime";
  private static final double RATIO_ON_YARN_AND_KUBERNETES = 0.8;
  private static final long CHECK_EVERY_MS = 50;

  private final SparkContext sc;
  private volatile int initialExecutors;
  /** -1 until a grant has come that no more executors are about to be added to. */
  private volatile int granted = -1;

  Readiness(SparkContext sc) {
    this.sc = sc;
  }

  int initialExecutors() {
    return initialExecutors;
  }

  void noteWelcome(JsonNode welcome) {
    initialExecutors = welcome.path("initialExecutors").asInt();
  }

  void noteGrant(JsonNode grant) {
    boolean moreAreComing = grant.path("wait").path("reason").asText().equals("WAIT_REASON_HAND_OVER");
    granted = moreAreComing ? -1 : grant.path("executors").path("0").asInt();
  }

  /** Unless the user has set the ratio, it does not wait for executors that a cap keeps from the application. */
  void await() {
    double byDefault = sc.master().startsWith("spark") ? 0 : RATIO_ON_YARN_AND_KUBERNETES;
    double ratio = Math.min(1, sc.conf().getDouble(RATIO, byDefault));
    int atLeast = sc.conf().contains(RATIO) ? initialExecutors : 0;
    long start = System.nanoTime();
    long longest = TimeUnit.MILLISECONDS.toNanos(sc.conf().getTimeAsMs(LONGEST_WAIT, "30s"));
    while (ratio > 0 && (granted < 0 || registered() < Math.max(granted, atLeast) * ratio)) {
      if (sc.isStopped() || Thread.currentThread().isInterrupted()) {
        throw new IllegalStateException("Spark context stopped while waiting for backend");
      }
      if (System.nanoTime() - start >= longest) {
        Session.LOG.warn("Going on with {} executor(s), since {} has passed.", registered(), LONGEST_WAIT);
        return;
      }
      Session.sleep(CHECK_EVERY_MS);
    }
  }

  private int registered() {
    return Internals.list(sc, "getExecutorIds").size();
  }
}
