package org.apportion.spark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.util.Collections;
import java.util.Map;
import org.apache.spark.SparkContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.PluginContext;

/** Decides, before Spark's allocator starts, whether the application is attached or only observed. */
final class Entry implements DriverPlugin {
  private static final String WAIT = "spark.apportion.waitTimeout";
  private static final String AM_WAIT = "spark.yarn.am.waitTime";
  /** For the driver to fail and log its error, on a busy node too. */
  private static final long MARGIN_MS = 10_000;
  private static final long LEAST_WAIT_MS = 2000;

  private DriverPlugin chosen = new DriverPlugin() {};

  @Override
  public Map<String, String> init(SparkContext sc, PluginContext plugin) {
    String master = sc.master().startsWith("k8s") ? sc.conf().get("spark.kubernetes.driver.master", "") : sc.master();
    if (sc.isLocal() || master.matches("local(\\[.*)?")) {
      Session.LOG.warn("Apportion has nothing to allocate: master {} runs tasks in the driver.", master);
    } else if (!sc.master().startsWith(ManagedClusterManager.MASTER_PREFIX)) {
      boolean asked = sc.conf().get("spark.apportion.mode", "").trim().equalsIgnoreCase("observe");
      chosen = asked || tenantObserves(sc) ? new ObservedCluster() : new AttachedCluster();
      chosen.init(sc, plugin);
    }
    return Collections.emptyMap();
  }

  private static boolean tenantObserves(SparkContext sc) {
    ObjectNode hello = Hello.beforeStart(sc).put("mode", "MODE_ATTACHED");
    boolean isCutShort = cutWaitShort(sc, (ObjectNode) hello.get("conf"));
    try {
      return new Agent(sc.conf(), hello, "consult").answer().path("mode").asText().equals("MODE_OBSERVE");
    } catch (IOException e) {
      throw Agent.failure(e);
    } catch (IllegalStateException refusal) {
      if (isCutShort && refusal.getMessage().contains("no coordinator answers")) {
        throw new IllegalStateException(refusal.getMessage() + " (" + AM_WAIT + " bounds the wait)");
      }
      throw refusal;
    }
  }

  /** YARN's ApplicationMaster gives up on a driver whose context is late, with a message that names no cause. */
  private static boolean cutWaitShort(SparkContext sc, ObjectNode settings) {
    if (!sc.master().equals("yarn") || !sc.deployMode().equals("cluster")) {
      return false;
    }
    long left = sc.conf().getTimeAsMs(AM_WAIT, "100s") - ManagementFactory.getRuntimeMXBean().getUptime() - MARGIN_MS;
    if (left / 1000 >= sc.conf().getTimeAsSeconds(WAIT, "5min")) {
      return false;
    }
    settings.put(WAIT, Math.max(left, LEAST_WAIT_MS) + "ms");
    return true;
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
