package org.apportion.spark;

import java.util.Arrays;
import java.util.stream.Collectors;
import org.apache.spark.SparkContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.ExecutorPlugin;
import org.apache.spark.api.plugin.SparkPlugin;
import org.apache.spark.scheduler.cluster.CoarseGrainedClusterMessages.RetrieveSparkAppConfig;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;
import scala.reflect.ClassTag$;

/** The way in for an application with a master of its own: list this class in {@code spark.plugins.defaultList}. */
public final class ApportionPlugin implements SparkPlugin {
  private static final String[] LISTS = {"spark.plugins.defaultList", "spark.plugins"};

  public ApportionPlugin() {}

  @Override
  public DriverPlugin driverPlugin() {
    return new Entry();
  }

  @Override
  public ExecutorPlugin executorPlugin() {
    return null;
  }

  /** Executors do not have this jar, and would fail on a plugin that they cannot load. */
  static Overrides unlist(SparkContext sc, Overrides overrides) {
    for (String key : LISTS) {
      if (sc.conf().contains(key)) {
        overrides.set(key, Arrays.stream(sc.conf().get(key).split(","))
            .filter(plugin -> !plugin.trim().equals(ApportionPlugin.class.getName()))
            .collect(Collectors.joining(",")));
      }
    }
    return overrides;
  }

  /** Spark fixes the executors' settings when the first one asks for them. This asks first. */
  static void fixExecutorsSettings(SparkContext sc) {
    CoarseGrainedSchedulerBackend backend = (CoarseGrainedSchedulerBackend) sc.schedulerBackend();
    backend.driverEndpoint().askSync(new RetrieveSparkAppConfig(0), ClassTag$.MODULE$.Object());
  }
}
