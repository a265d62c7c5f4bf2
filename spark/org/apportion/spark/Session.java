package org.apportion.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.util.concurrent.TimeUnit;
import org.apache.spark.SparkConf;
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

  private final SparkContext sc;
  private final Cluster cluster;
  private final ObjectNode hello;
  private final Outbox outbox = new Outbox();
  private final Sender sender;
  private final Releases releases;
  private final Thread senderThread;

  private volatile boolean stopped;
  private volatile int defaultParallelism;
  private String lastWait = "";

  /** Unless it only observes, it returns once the application is admitted, and throws a refusal. */
  Session(SparkContext sc, SparkConf usersConf, Cluster cluster) {
    this.sc = sc;
    this.cluster = cluster;
    Executions executions = new Executions();
    Reporter reporter = new Reporter(sc, outbox, executions);
    sender = new Sender(sc, outbox, reporter, executions);
    releases = new Releases(sc, cluster, reporter, sender);
    hello = Hello.of(sc, usersConf, cluster);

    Agent first = cluster.onlyObserves() ? null : takeOver(usersConf);
    reporter.attach(cluster.onlyObserves());
    senderThread = daemon("sender", sender);
    daemon("receiver", () -> receive(first));
  }

  private Agent takeOver(SparkConf usersConf) {
    Takeover.keepUsersBehaviour(sc, usersConf);
    sender.watchBarriers();
    try {
      Agent agent = startAgent();
      handle(agent.answer());
      return agent;
    } catch (IOException | InterruptedException e) {
      throw Agent.failure(e);
    }
  }

  static Thread daemon(String name, Runnable work) {
    Thread thread = new Thread(work, "apportion-" + name);
    thread.setDaemon(true);
    thread.start();
    return thread;
  }

  int defaultParallelism() {
    return defaultParallelism;
  }

  void stop() {
    stopped = true;
    sender.stop();
    try {
      senderThread.join(cluster.onlyObserves() ? 1 : STOP_WAIT_MS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  private Agent startAgent() throws IOException {
    Agent agent = new Agent(sc.conf(), hello);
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
      defaultParallelism = message.get("welcome").path("defaultParallelism").asInt();
      if (message.get("welcome").has("application")) {
        LOG.info("Connected to Apportion as application {}", message.get("welcome").path("application").asText());
        hello.put("returning", true);
      }
      sender.requestSnapshot();
    } else if (message.has("resync")) {
      sender.requestSnapshot();
    } else if (message.has("grant")) {
      applyGrant(message.get("grant"));
    } else if (message.has("release") && !cluster.onlyObserves()) {
      outbox.answer("releaseAnswer", releases.answer(message.get("release")));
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
    String wait = messageOf(grant, "wait");
    if (!wait.isEmpty() && !wait.equals(lastWait)) {
      LOG.info("Waiting for more executors: {}", wait);
    }
    lastWait = wait;
    ObjectNode applied = Json.object().set("generation", grant.get("generation"));
    cluster.apply(grant, () -> outbox.answer("grantApplied", applied));
  }

  /** Fails the running jobs with {@code reason}, and then stops the context, which can get no more executors. */
  private void fail(String reason) {
    stopped = true;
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
