package org.apportion.spark;

import java.io.IOException;
import java.util.Collections;
import java.util.Map;
import org.apache.spark.SparkContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.PluginContext;

/** Decides, before Spark's allocator starts, whether the application is attached or only observed. */
final class Entry implements DriverPlugin {
  private DriverPlugin chosen = new DriverPlugin() {};

  @Override
  public Map<String, String> init(SparkContext sc, PluginContext plugin) {
    if (sc.isLocal()) {
      Session.LOG.warn("Apportion has nothing to allocate: master {} runs tasks in the driver.", sc.master());
    } else if (!sc.master().startsWith(ManagedClusterManager.MASTER_PREFIX)) {
      boolean asked = sc.conf().get("spark.apportion.mode", "").trim().equalsIgnoreCase("observe");
      chosen = asked || tenantObserves(sc) ? new ObservedCluster() : new AttachedCluster();
      chosen.init(sc, plugin);
    }
    return Collections.emptyMap();
  }

  private static boolean tenantObserves(SparkContext sc) {
    try {
      Agent agent = new Agent(sc.conf(), Hello.beforeStart(sc, sc.conf()).put("mode", "MODE_ATTACHED"), "consult");
      return agent.answer().path("mode").asText().equals("MODE_OBSERVE");
    } catch (IOException e) {
      throw Agent.failure(e);
    }
  }

  @Override
  public void registerMetrics(String applicationId, PluginContext plugin) {
    chosen.registerMetrics(applicationId, plugin);
  }

  @Override
  public void shutdown() {
    chosen.shutdown();
  }
}
