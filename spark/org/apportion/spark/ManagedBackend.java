package org.apportion.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.LocalDateTime;
import java.time.format.DateTimeFormatter;
import java.util.BitSet;
import java.util.Collections;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.spark.SparkContext;
import org.apache.spark.deploy.ExecutorFailureTracker;
import org.apache.spark.deploy.security.HadoopDelegationTokenManager;
import org.apache.spark.resource.ResourceProfile;
import org.apache.spark.rpc.RpcAddress;
import org.apache.spark.rpc.RpcCallContext;
import org.apache.spark.scheduler.ExecutorExited;
import org.apache.spark.scheduler.ExecutorKilled$;
import org.apache.spark.scheduler.HealthTracker;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.cluster.CoarseGrainedClusterMessages.RegisterExecutor;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;
import org.apache.spark.util.SystemClock;
import org.apache.spark.util.ThreadUtils;
import scala.Option;
import scala.PartialFunction;
import scala.concurrent.Future;
import scala.concurrent.Future$;
import scala.runtime.AbstractPartialFunction;
import scala.runtime.BoxedUnit;

/** Spark's backend in managed mode, where the coordinator launches the executors. */
final class ManagedBackend extends CoarseGrainedSchedulerBackend implements Cluster {
  /** How long a lost executor's tasks wait for the coordinator to say whose fault it was. */
  private static final long CAUSE_TIMEOUT_SECONDS = 15;
  private static final long LISTENERS_WAIT_MS = 1000;
  private static final String MAX_FAILURES = "spark.executor.maxNumFailures";

  private final SparkContext sc;
  private final Overrides whileStarting;
  private final String id = "app-" + DateTimeFormatter.ofPattern("yyyyMMddHHmmss").format(LocalDateTime.now())
      + "-" + UUID.randomUUID().toString().substring(0, 8);
  private final ScheduledExecutorService timer = ThreadUtils.newDaemonSingleThreadScheduledExecutor("apportion-timer");

  /** The executors that the last grant lets register. */
  private volatile BitSet starting = new BitSet();
  /** Those that have registered, or never may. */
  private final BitSet decided = new BitSet();
  private final ExecutorFailureTracker failures = new ExecutorFailureTracker(conf(), new SystemClock());
  private volatile Session session;
  private volatile int expectedParallelism;
  private volatile String logUrl = "";

  ManagedBackend(TaskSchedulerImpl scheduler, Overrides whileStarting) {
    super(scheduler, scheduler.sc().env().rpcEnv());
    sc = scheduler.sc();
    this.whileStarting = whileStarting;
  }

  void connect() {
    Takeover.finish(sc, whileStarting);
    Option<HealthTracker> health = ((TaskSchedulerImpl) sc.taskScheduler()).healthTrackerOpt();
    if (health.isDefined()) {
      // The first offers may have made it before the context had a backend. It could then replace no executor.
      Internals.set(health.get(), HealthTracker.class, "allocationClient", Option.apply(this));
    }
    OwnRequests ownRequests = new OwnRequests(sc, () -> {});
    session = new Session(sc, this, ownRequests);
    if (!Takeover.isDynamic(conf())) {
      // What the application adds to, or takes from, if it asks for executors by itself.
      Map<Integer, Integer> total = Collections.singletonMap(0, session.readiness().initialExecutors());
      ownRequests.replaceWith(total, Collections.emptyMap(), Collections.emptyMap());
    }
    session.readiness().await();
  }

  @Override
  public void stop() {
    try {
      super.stop();
    } finally {
      timer.shutdownNow();
      if (session != null) {
        awaitListeners();
        session.stop();
      }
    }
  }

  /** The end of the last job says whether the application has failed. */
  private void awaitListeners() {
    try {
      sc.listenerBus().waitUntilEmpty(LISTENERS_WAIT_MS);
    } catch (TimeoutException e) {
      Session.LOG.debug("The listeners are behind", e);
    }
  }

  @Override
  public Option<HadoopDelegationTokenManager> createTokenManager() {
    return Option.apply(new HadoopDelegationTokenManager(conf(), sc.hadoopConfiguration(), driverEndpoint()));
  }

  /** {@link OwnRequests} passes it on. */
  @Override
  public Future<Object> doRequestTotalExecutors(scala.collection.immutable.Map<ResourceProfile, Object> totals) {
    return Future$.MODULE$.successful((Object) true);
  }

  @Override
  public String applicationId() {
    return id;
  }

  @Override
  public int defaultParallelism() {
    int expected = conf().contains("spark.default.parallelism") ? 0 : expectedParallelism;
    return Math.max(super.defaultParallelism(), expected);
  }

  @Override
  public void describe(ObjectNode hello) {
    hello.put("mode", "MODE_MANAGED").set("executorCommand", ExecutorCommand.of(sc));
  }

  @Override
  public void welcome(JsonNode welcome) {
    expectedParallelism = welcome.path("defaultParallelism").asInt();
    logUrl = welcome.path("logUrl").asText();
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
    boolean causedByApplication = lost.path("causedByApplication").asBoolean();
    if (decide(number)) {
      Session.LOG.warn("Executor {} did not start: {}", number, message);
    } else {
      int code = lost.path("exitCode").asInt(-1);
      removeIfKnown(Integer.toString(number), code, causedByApplication, message);
    }
    if (causedByApplication && conf().contains(MAX_FAILURES) && !sc.isStopped()) {
      failures.registerExecutorFailure();
      int limit = ExecutorFailureTracker.maxNumExecutorFailures(conf());
      if (failures.numFailedExecutors() >= limit) {
        session.fail("Max number of executor failures (" + limit + ") reached: " + message);
      }
    }
  }

  private void removeIfKnown(String executor, int code, boolean causedByApplication, String message) {
    if (getExecutorResourceProfileId(executor) >= 0) {
      removeExecutor(executor, new ExecutorExited(code, causedByApplication, message));
    }
  }

  // One of these two overrides Spark's, depending on the Scala version.
  public Future<Object> doKillExecutors(scala.collection.Seq<String> executors) {
    for (String executor : Internals.<String>list(executors)) {
      // The coordinator hears of the removal, and stops the container.
      if (isBlameless(executor)) {
        removeExecutor(executor, ExecutorKilled$.MODULE$);
      } else {
        // Its heartbeats have stopped. Spark is about to remove it for that, which counts against its tasks.
        removeUnlessExplained(executor, "the driver has killed it");
      }
    }
    return Future$.MODULE$.successful((Object) true);
  }

  public Future<Object> doKillExecutors(scala.collection.immutable.Seq<String> executors) {
    return doKillExecutors((scala.collection.Seq<String>) executors);
  }

  private synchronized boolean isBlameless(String executor) {
    return !executorsPendingToRemove().get(executor).equals(Option.apply(false));
  }

  private void removeUnlessExplained(String executor, String message) {
    timer.schedule(() -> removeIfKnown(executor, -1, true, message), CAUSE_TIMEOUT_SECONDS, TimeUnit.SECONDS);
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
        removeUnlessExplained(executor.get(), "its connection closed, and the coordinator gave no cause");
      }
    }

    @Override
    public PartialFunction<Object, BoxedUnit> receiveAndReply(RpcCallContext context) {
      PartialFunction<Object, BoxedUnit> sparks = super.receiveAndReply(context);
      return new AbstractPartialFunction<Object, BoxedUnit>() {
        @Override
        public boolean isDefinedAt(Object message) {
          return sparks.isDefinedAt(message);
        }

        @Override
        public BoxedUnit apply(Object message) {
          if (message instanceof RegisterExecutor && !logUrl.isEmpty()) {
            linkToLog((RegisterExecutor) message);
          }
          return sparks.apply(message);
        }
      };
    }

    /** A warm executor's environment is fixed before it has an id, so it cannot bring the link itself. */
    private void linkToLog(RegisterExecutor registration) {
      String url = logUrl.replace("{{EXECUTOR_ID}}", registration.executorId());
      Object links = Internals.call(registration.logUrls(), "updated", "log", url);
      Internals.set(registration, RegisterExecutor.class, "logUrls", links);
      // For spark.ui.custom.executor.log.url.
      Object attributes = Internals.call(registration.attributes(), "updated", "APP_ID", id);
      attributes = Internals.call(attributes, "updated", "EXECUTOR_ID", registration.executorId());
      Internals.set(registration, RegisterExecutor.class, "attributes", attributes);
    }
  }
}
