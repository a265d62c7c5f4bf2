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

/** The way in for an application with a master of its own: list this class in {@code spark.plugins}. */
public final class ApportionPlugin implements SparkPlugin {
  private static final String PLUGINS = "spark.plugins";

  public ApportionPlugin() {}

  @Override
  public DriverPlugin driverPlugin() {
    return new Entry();
  }

  @Override
  public ExecutorPlugin executorPlugin() {
    return null;
  }

  /**
   * Executors do not have this jar, and would fail on a plugin that they cannot load. Spark fixes their
   * configuration when the first one asks for it. The result asks first, and then lists the plugin again.
   */
  static Runnable removeFromConf(SparkContext sc) {
    if (!sc.conf().contains(PLUGINS)) {
      return () -> {};
    }
    String all = sc.conf().get(PLUGINS);
    sc.conf().set(PLUGINS, Arrays.stream(all.split(","))
        .filter(plugin -> !plugin.trim().equals(ApportionPlugin.class.getName()))
        .collect(Collectors.joining(",")));
    return () -> {
      CoarseGrainedSchedulerBackend backend = (CoarseGrainedSchedulerBackend) sc.schedulerBackend();
      backend.driverEndpoint().askSync(new RetrieveSparkAppConfig(0), ClassTag$.MODULE$.Object());
      sc.conf().set(PLUGINS, all);
    };
  }
}
