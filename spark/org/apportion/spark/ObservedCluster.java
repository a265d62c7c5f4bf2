package org.apportion.spark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.Collections;
import java.util.Map;
import org.apache.spark.SparkContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.PluginContext;

/** Observe mode: Spark's own allocator stays in charge. Nothing here waits, and nothing that fails is passed on. */
final class ObservedCluster implements DriverPlugin, Cluster {
  private SparkContext sc;
  private Overrides unlisted;
  private Session session;

  static void guard(Runnable work) {
    try {
      work.run();
    } catch (Exception | LinkageError e) { // Scala throws checked exceptions without declaring them.
      Session.LOG.warn("Apportion cannot observe this application, which goes on regardless: {}", e.toString());
    }
  }

  /** Executors may ask for their configuration before the next call, since nothing holds them back. */
  @Override
  public Map<String, String> init(SparkContext context, PluginContext plugin) {
    sc = context;
    guard(() -> unlisted = ApportionPlugin.unlist(sc, Overrides.whileStarting(sc)));
    return Collections.emptyMap();
  }

  @Override
  public void registerMetrics(String applicationId, PluginContext plugin) {
    guard(() -> {
      ApportionPlugin.fixExecutorsSettings(sc);
      unlisted.restore();
      Versions.check(sc);
      session = new Session(sc, this, null);
    });
  }

  @Override
  public void shutdown() {
    if (session != null) {
      guard(session::stop);
    }
  }

  @Override
  public boolean onlyObserves() {
    return true;
  }

  @Override
  public void describe(ObjectNode hello) {
    hello.put("mode", "MODE_OBSERVE");
  }
}
