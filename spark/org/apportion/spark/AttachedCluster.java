package org.apportion.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.spark.ExecutorAllocationManager;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.apache.spark.util.ThreadUtils;

/** Attached mode: the application keeps its own cluster manager, and asks it for what the coordinator grants. */
final class AttachedCluster implements DriverPlugin, Cluster {
  /**
   * Holds the application at no executors until it has a grant. With dynamic allocation off, a standalone Master
   * would give it every free core as it registers.
   */
  private static final String[][] WHILE_STARTING = {
    {Takeover.DYNAMIC, "true"},
    {"spark.dynamicAllocation.minExecutors", "0"},
    {"spark.dynamicAllocation.initialExecutors", "0"},
    {"spark.dynamicAllocation.shuffleTracking.enabled", "true"},
    {"spark.executor.instances", "0"},
  };

  private static final long REPEAT_SECONDS = 5;

  private final Locality locality = new Locality();
  private final ScheduledExecutorService timer = ThreadUtils.newDaemonSingleThreadScheduledExecutor("apportion-timer");
  private SparkContext sc;
  private SparkConf usersConf;
  private Session session;
  private JsonNode latest;
  private Future<?> repeat;

  @Override
  public Map<String, String> init(SparkContext context, PluginContext plugin) {
    sc = context;
    usersConf = Takeover.usersConf(sc);
    for (String[] setting : WHILE_STARTING) {
      sc.conf().set(setting[0], setting[1]);
    }
    return Collections.emptyMap();
  }

  /** The first call that comes when the backend has started. */
  @Override
  public void registerMetrics(String applicationId, PluginContext plugin) {
    ExecutorAllocationManager sparks = sc.executorAllocationManager().get();
    sparks.stop();
    sc.removeSparkListener(sparks.listener());
    sc.removeSparkListener(sparks.executorMonitor());
    for (String[] setting : WHILE_STARTING) {
      if (usersConf.contains(setting[0])) {
        sc.conf().set(setting[0], usersConf.get(setting[0]));
      } else {
        sc.conf().remove(setting[0]);
      }
    }
    Takeover.turnOffSparksFlag(sc, usersConf);
    ApportionPlugin.removeFromConf(sc).run();
    sc.listenerBus().addToManagementQueue(locality);
    session = new Session(sc, usersConf, this);
  }

  @Override
  public void shutdown() {
    timer.shutdownNow();
    if (session != null) {
      session.stop();
    }
  }

  @Override
  public void describe(ObjectNode hello) {
    hello.put("mode", "MODE_ATTACHED");
  }

  @Override
  public synchronized void apply(JsonNode grant, Runnable acknowledge) {
    if (repeat != null) {
      repeat.cancel(false);
    }
    latest = grant;
    boolean accepted = request(grant.path("executors"));
    if (accepted) {
      acknowledge.run();
    }
    // YARN forgets the total when it restarts the application's master.
    if (!timer.isShutdown() && (!accepted || sc.master().equals("yarn"))) {
      repeat = timer.schedule(() -> applyAgain(grant, acknowledge), REPEAT_SECONDS, TimeUnit.SECONDS);
    }
  }

  private synchronized void applyAgain(JsonNode grant, Runnable acknowledge) {
    if (grant == latest) {
      apply(grant, acknowledge);
    }
  }

  private boolean request(JsonNode executors) {
    Map<Integer, Integer> totals = new HashMap<>();
    executors.fieldNames().forEachRemaining(id -> totals.put(Integer.valueOf(id), executors.get(id).asInt()));
    Object[] request = {Internals.map(totals), Internals.map(locality.tasks()), Internals.map(locality.hosts())};
    try {
      return (Boolean) Internals.call(sc.schedulerBackend(), "requestTotalExecutors", request);
    } catch (IllegalStateException e) {
      Session.LOG.warn("The cluster manager did not take the new total; trying again: {}", e.getMessage());
      return false;
    }
  }
}
