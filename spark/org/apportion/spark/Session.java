package org.apportion.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.util.concurrent.TimeUnit;
import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** One application's conversation with the coordinator: starts the agent, and does what comes back from it. */
final class Session {
  static final Logger LOG = LoggerFactory.getLogger("org.apportion.spark.Apportion");

  private static final long RESTART_PAUSE_MS = 1000;
  private static final int RESTARTS = 300;
  private static final long STOP_WAIT_MS = 3000;
  /** Enough to hand the goodbye to the agent. */
  private static final long OBSERVERS_STOP_WAIT_MS = 200;

  private final SparkContext sc;
  private final Cluster cluster;
  private final ObjectNode hello;
  private final Outbox outbox = new Outbox();
  private final Outcome outcome = new Outcome();
  private final Sender sender;
  private final Releases releases;
  private final Readiness readiness;
  private final Thread senderThread;

  /** Null in observe mode. */
  private Stalls stalls;
  private volatile boolean stopped;
  private volatile String ownFailure = "";

  /**
   * Unless it only observes, it returns once the application is admitted, and throws a refusal. In observe mode
   * {@code ownRequests} is null.
   */
  Session(SparkContext sc, Cluster cluster, OwnRequests ownRequests) {
    this.sc = sc;
    this.cluster = cluster;
    Executions executions = new Executions();
    Reporter reporter = new Reporter(sc, outbox, executions, outcome);
    sender = new Sender(sc, outbox, reporter, executions);
    releases = new Releases(sc, cluster, reporter, sender, outbox);
    readiness = new Readiness(sc);
    hello = Hello.of(sc, cluster);

    Agent first = cluster.onlyObserves() ? null : takeOver(ownRequests);
    reporter.attach(cluster.onlyObserves());
    senderThread = daemon("sender", sender);
    daemon("receiver", () -> receive(first));
  }

  private Agent takeOver(OwnRequests ownRequests) {
    Agent agent;
    try {
      agent = startAgent();
      handle(agent.answer());
    } catch (IOException | InterruptedException e) {
      throw Agent.failure(e);
    }
    ownRequests.startFrom(readiness.initialExecutors());
    Barriers barriers = new Barriers(sc, sender::requestSnapshot);
    barriers.attach();
    sender.alsoReport(barriers, ownRequests);
    stalls = new Stalls(sc, barriers);
    return agent;
  }

  static Thread daemon(String name, Runnable work) {
    Thread thread = new Thread(work, "apportion-" + name);
    thread.setDaemon(true);
    thread.start();
    return thread;
  }

  Readiness readiness() {
    return readiness;
  }

  void stop() {
    stopped = true;
    if (stalls != null) {
      stalls.stop();
    }
    sender.stop(ownFailure.isEmpty() ? outcome.failure() : ownFailure);
    try {
      senderThread.join(cluster.onlyObserves() ? OBSERVERS_STOP_WAIT_MS : STOP_WAIT_MS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  private Agent startAgent() throws IOException {
    Agent agent = new Agent(sc.conf(), hello, "expect-goodbye");
    sender.use(agent);
    return agent;
  }

  private void receive(Agent first) {
    int failures = 0;
    for (Agent agent = first; !stopped; agent = null) {
      String problem = "it has died";
      try {
        if (agent == null) {
          agent = startAgent();
        }
        for (String line = agent.readLine(); line != null && !stopped; line = agent.readLine()) {
          failures = 0;
          handleOrLog(Json.MAPPER.readTree(line));
        }
      } catch (IOException e) {
        problem = e.getMessage();
      }
      if (stopped) {
        return;
      }
      if (failures++ == 0) {
        LOG.warn("Starting the Apportion agent again, as {}. The application keeps its executors.", problem);
      }
      if (failures > RESTARTS && sc.getExecutorMemoryStatus().size() <= 1) {
        fail("Apportion cannot run its agent, and the application has no executor: " + problem);
      }
      sleep(RESTART_PAUSE_MS);
    }
  }

  private void handleOrLog(JsonNode message) {
    try {
      handle(message);
    } catch (Exception e) { // Scala throws checked exceptions without declaring them.
      if (!sc.isStopped()) {
        LOG.warn("Cannot carry out the coordinator's " + message.fieldNames().next(), e);
      }
    }
  }

  private void handle(JsonNode message) throws InterruptedException {
    if (message.has("welcome")) {
      cluster.welcome(message.get("welcome"));
      readiness.noteWelcome(message.get("welcome"));
      if (message.get("welcome").has("application")) {
        LOG.info("Connected to Apportion as application {}", message.get("welcome").path("application").asText());
        hello.put("returning", true);
      }
      sender.requestSnapshot();
    } else if (message.has("resync")) {
      sender.requestSnapshot();
    } else if (message.has("grant") && !cluster.onlyObserves()) {
      applyGrant(message.get("grant"));
    } else if (message.has("release") && !cluster.onlyObserves()) {
      releases.answer(message.get("release"));
    } else if (message.has("impasse") && !cluster.onlyObserves()) {
      stalls.failJobs(message.get("impasse"));
    } else if (message.has("executorsLost")) {
      message.get("executorsLost").path("executors").forEach(cluster::lose);
    } else if (message.has("warning")) {
      LOG.warn("{}", messageOf(message, "warning"));
    } else if (message.has("refusal")) {
      fail("Apportion: " + messageOf(message, "refusal"));
    }
  }

  private static String messageOf(JsonNode parent, String field) {
    return parent.path(field).path("message").asText();
  }

  private void applyGrant(JsonNode grant) {
    stalls.tellOfWait(grant.path("wait"));
    readiness.noteGrant(grant);
    ObjectNode applied = Json.object().set("generation", grant.get("generation"));
    cluster.apply(grant, () -> outbox.answer("grantApplied", applied));
  }

  /** Fails the running jobs with {@code reason}, and then stops the context, which can get no more executors. */
  void fail(String reason) {
    stopped = true;
    ownFailure = reason;
    if (cluster.onlyObserves()) {
      LOG.warn("{}. The application is no longer observed, and goes on regardless.", reason);
      return;
    }
    LOG.error(reason);
    try {
      ((TaskSchedulerImpl) sc.taskScheduler()).error(reason);
    } catch (Exception noJobRuns) {
      LOG.debug("No job to fail", noJobRuns);
    }
    // Stopping at once would fail the jobs first, with a reason that says nothing.
    long deadline = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(STOP_WAIT_MS);
    while (!sc.dagScheduler().activeJobs().isEmpty() && System.nanoTime() - deadline < 0) {
      sleep(20);
    }
    sc.stopInNewThread();
  }

  static void sleep(long millis) {
    try {
      Thread.sleep(millis);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }
}
