package org.apportion.spark;

import org.apache.spark.ExecutorAllocationManager;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.deploy.ExecutorFailureTracker;
import org.apache.spark.internal.plugin.PluginContainer;
import scala.Option;
import scala.Tuple3;

/**
 * Holds an attached application at no executors while its context starts, and then undoes what else came of that.
 *
 * <p>Spark's backends read their settings once, between the two calls of a plugin.
 */
final class AttachedStart {
  private static final String INSTANCES = "spark.executor.instances";
  private static final String IDLE_TIMEOUT = "spark.dynamicAllocation.executorIdleTimeout";
  private static final String RESIZE_PLUGIN = "org.apache.spark.scheduler.cluster.k8s.ExecutorResizePlugin";
  /** The coordinator counts on this for how long an unwanted pod may still start. */
  private static final long LONGEST_PENDING_POD_SECONDS = 60;

  private final SparkContext sc;
  private final Overrides overrides;

  AttachedStart(SparkContext sc) {
    this.sc = sc;
    overrides = Takeover.begin(sc);
    SparkConf conf = sc.conf();
    // Its default comes from the counts.
    int failureLimit = ExecutorFailureTracker.maxNumExecutorFailures(conf);
    overrides.set("spark.executor.maxNumFailures", Integer.toString(failureLimit));
    // Nothing can register before the first grant. Readiness waits instead.
    overrides.set(Readiness.RATIO, "0");
    if (conf.getTimeAsSeconds(IDLE_TIMEOUT, "60s") > LONGEST_PENDING_POD_SECONDS) {
      overrides.set(IDLE_TIMEOUT, LONGEST_PENDING_POD_SECONDS + "s");
    }
    // With the flag off, a standalone Master would give the application every free core as it registers. Spark refuses
    // the flag for a Deployment of pods, which does not need it.
    if (!Takeover.isDynamic(conf) && !conf.get("spark.kubernetes.allocation.pods.allocator", "").equals("deployment")) {
      overrides.set(Takeover.DYNAMIC, "true");
      overrides.set("spark.dynamicAllocation.maxExecutors", Integer.toString(Math.max(1, conf.getInt(INSTANCES, 2))));
      overrides.set("spark.dynamicAllocation.shuffleTracking.enabled", "true");
    }
    overrides.set("spark.dynamicAllocation.minExecutors", "0");
    overrides.set("spark.dynamicAllocation.initialExecutors", "0");
    overrides.set(INSTANCES, "0");
  }

  void finish() {
    if (sc.executorAllocationManager().isDefined()) {
      ExecutorAllocationManager sparks = sc.executorAllocationManager().get();
      sparks.stop();
      sc.removeSparkListener(sparks.listener());
      sc.removeSparkListener(sparks.executorMonitor());
    }
    Takeover.finish(sc, overrides);
    if (!Takeover.isDynamic(sc.conf())) {
      // Spark refuses killExecutors while there is one.
      Internals.set(sc, SparkContext.class, "_executorAllocationManager", Option.empty());
    }
    if (!Takeover.isDynamic(sc.conf()) && sc.master().equals("yarn")) {
      // Push-based shuffle asks for as many mergers as this.
      Object backend = sc.schedulerBackend();
      Internals.set(backend, backend.getClass().getSuperclass(), "numExecutors", sc.conf().getInt(INSTANCES, 0));
    }
    stopResizePlugin();
  }

  /** It raises a pod's request without bound, and tells nobody, so no cap would hold. */
  private void stopResizePlugin() {
    PluginContainer container = (PluginContainer) ((Option<?>) Internals.get(sc, SparkContext.class, "_plugins")).get();
    Object plugins = Internals.get(container, container.getClass(), "driverPlugins");
    for (Tuple3<String, DriverPlugin, ?> plugin : Internals.<Tuple3<String, DriverPlugin, ?>>list(plugins)) {
      if (plugin._1().equals(RESIZE_PLUGIN)) {
        plugin._2().shutdown();
        Session.LOG.warn("{} has no effect: the memory that it adds to pods could not be charged.", RESIZE_PLUGIN);
      }
    }
  }
}
