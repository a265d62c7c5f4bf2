package org.apportion.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.LocalDateTime;
import java.time.format.DateTimeFormatter;
import java.util.BitSet;
import java.util.UUID;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.rpc.RpcAddress;
import org.apache.spark.scheduler.ExecutorExited;
import org.apache.spark.scheduler.ExecutorKilled$;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;
import org.apache.spark.util.ThreadUtils;
import scala.Option;
import scala.concurrent.Future;
import scala.concurrent.Future$;

/** Spark's backend in managed mode, where the coordinator launches the executors. */
final class ManagedBackend extends CoarseGrainedSchedulerBackend implements Cluster {
  /** How long a lost executor's tasks wait for the coordinator to say whose fault it was. */
  private static final long CAUSE_TIMEOUT_SECONDS = 15;

  private final SparkContext sc;
  private final SparkConf usersConf;
  private final String id = "app-" + DateTimeFormatter.ofPattern("yyyyMMddHHmmss").format(LocalDateTime.now())
      + "-" + UUID.randomUUID().toString().substring(0, 8);
  private final ScheduledExecutorService timer = ThreadUtils.newDaemonSingleThreadScheduledExecutor("apportion-timer");

  /** The executors that the last grant lets register. */
  private volatile BitSet starting = new BitSet();
  /** Those that have registered, or never may. */
  private final BitSet decided = new BitSet();
  private volatile Session session;

  ManagedBackend(TaskSchedulerImpl scheduler, SparkConf usersConf) {
    super(scheduler, scheduler.sc().env().rpcEnv());
    sc = scheduler.sc();
    this.usersConf = usersConf;
  }

  void connect() {
    ApportionPlugin.removeFromConf(sc).run();
    session = new Session(sc, usersConf, this);
  }

  @Override
  public void stop() {
    try {
      super.stop();
    } finally {
      timer.shutdownNow();
      if (session != null) {
        session.stop();
      }
    }
  }

  @Override
  public String applicationId() {
    return id;
  }

  @Override
  public int defaultParallelism() {
    int expected = session == null || conf().contains("spark.default.parallelism") ? 0 : session.defaultParallelism();
    return Math.max(super.defaultParallelism(), expected);
  }

  @Override
  public void describe(ObjectNode hello) {
    hello.put("mode", "MODE_MANAGED").set("executorCommand", ExecutorCommand.of(sc));
  }

  @Override
  public void apply(JsonNode grant, Runnable acknowledge) {
    BitSet allowed = new BitSet();
    grant.path("starting").forEach(executor -> allowed.set(executor.asInt()));
    starting = allowed;
    acknowledge.run();
  }

  /** True for the first caller only, so a registration and a cancellation cannot both win. */
  private boolean decide(int executor) {
    synchronized (decided) {
      boolean first = !decided.get(executor);
      decided.set(executor);
      return first;
    }
  }

  /** Spark asks this as an executor registers. One that the coordinator does not charge for gets no work. */
  @Override
  public boolean isExecutorExcluded(String executor, String host) {
    int number = Internals.executorNumber(executor);
    return number < 0 || !starting.get(number) || !decide(number);
  }

  @Override
  public boolean cancelStart(String executor) {
    return decide(Integer.parseInt(executor));
  }

  @Override
  public void lose(JsonNode lost) {
    int number = lost.path("executor").asInt();
    String message = lost.path("message").asText();
    if (decide(number)) {
      Session.LOG.warn("Executor {} did not start: {}", number, message);
    } else {
      int code = lost.path("exitCode").asInt(-1);
      removeIfKnown(Integer.toString(number), code, lost.path("causedByApplication").asBoolean(), message);
    }
  }

  private void removeIfKnown(String executor, int code, boolean causedByApplication, String message) {
    if (getExecutorResourceProfileId(executor) >= 0) {
      removeExecutor(executor, new ExecutorExited(code, causedByApplication, message));
    }
  }

  // One of these two overrides Spark's, depending on the Scala version.
  public Future<Object> doKillExecutors(scala.collection.Seq<String> executors) {
    // The coordinator hears of the removal, and stops the container.
    Internals.<String>list(executors).forEach(executor -> removeExecutor(executor, ExecutorKilled$.MODULE$));
    return Future$.MODULE$.successful((Object) true);
  }

  public Future<Object> doKillExecutors(scala.collection.immutable.Seq<String> executors) {
    return doKillExecutors((scala.collection.Seq<String>) executors);
  }

  @Override
  public DriverEndpoint createDriverEndpoint() {
    return new Endpoint();
  }

  private final class Endpoint extends DriverEndpoint {
    Endpoint() {
      ManagedBackend.this.super();
    }

    /** Spark would blame the application at once. The cause may yet turn out to be an eviction. */
    @Override
    public void onDisconnected(RpcAddress address) {
      Option<String> executor = addressToExecutorId().get(address);
      if (executor.isEmpty() || timer.isShutdown() || !isExecutorActive(executor.get())) {
        super.onDisconnected(address);
      } else if (!sc.isStopped() && disableExecutor(executor.get())) {
        String message = "its connection closed, and the coordinator gave no cause";
        timer.schedule(() -> removeIfKnown(executor.get(), -1, true, message), CAUSE_TIMEOUT_SECONDS, TimeUnit.SECONDS);
      }
    }
  }
}
