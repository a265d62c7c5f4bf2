package org.apportion.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.spark.SparkContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.apache.spark.util.ThreadUtils;

/** Attached mode: the application keeps its own cluster manager, and asks it for what the coordinator grants. */
final class AttachedCluster implements DriverPlugin, Cluster {
  private static final long RETRY_SECONDS = 5;
  /** A standalone Master logs each request, and fails over more rarely than YARN restarts an application's master. */
  private static final long REPEAT_ON_STANDALONE_SECONDS = 30;

  private final Locality locality = new Locality();
  private final ScheduledExecutorService timer = ThreadUtils.newDaemonSingleThreadScheduledExecutor("apportion-timer");
  private SparkContext sc;
  private AttachedStart start;
  private OwnRequests ownRequests;
  private Session session;
  private JsonNode latest;
  private Runnable acknowledgeLatest;
  private Future<?> repeat;

  @Override
  public Map<String, String> init(SparkContext context, PluginContext plugin) {
    sc = context;
    start = new AttachedStart(sc);
    return Collections.emptyMap();
  }

  /** The first call that comes when the backend has started. */
  @Override
  public void registerMetrics(String applicationId, PluginContext plugin) {
    start.finish();
    sc.listenerBus().addToManagementQueue(locality);
    ownRequests = new OwnRequests(sc, () -> timer.execute(this::applyLatest));
    session = new Session(sc, this, ownRequests);
    session.readiness().await();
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
    latest = grant;
    acknowledgeLatest = acknowledge;
    applyLatest();
  }

  private synchronized void applyLatest() {
    if (repeat != null) {
      repeat.cancel(false);
    }
    if (latest == null || timer.isShutdown()) {
      return;
    }
    boolean accepted = request(latest.path("executors"));
    if (accepted) {
      acknowledgeLatest.run();
    }
    // YARN forgets the total when it restarts the application's master, and so does a Master that fails over.
    if (!accepted || sc.master().equals("yarn")) {
      repeat = timer.schedule(this::applyLatest, RETRY_SECONDS, TimeUnit.SECONDS);
    } else if (sc.master().startsWith("spark")) {
      repeat = timer.schedule(this::applyLatest, REPEAT_ON_STANDALONE_SECONDS, TimeUnit.SECONDS);
    }
  }

  private boolean request(JsonNode executors) {
    Map<Integer, Integer> totals = new HashMap<>();
    executors.fieldNames().forEachRemaining(id -> totals.put(Integer.valueOf(id), executors.get(id).asInt()));
    try {
      return ownRequests.replaceWith(totals, locality.tasks(), locality.hosts());
    } catch (IllegalStateException e) {
      Session.LOG.warn("The cluster manager did not take the new total; trying again: {}", e.getMessage());
      return false;
    }
  }
}
