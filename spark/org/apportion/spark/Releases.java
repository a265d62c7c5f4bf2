package org.apportion.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Consumer;
import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.ExecutorDecommissionInfo;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;
import scala.Option;
import scala.Tuple2;

/** Answers the coordinator's requests for executors. */
final class Releases {
  private static final int TRIES = 5;
  private static final long PAUSE_MS = 20;
  private static final String MIGRATE = "RELEASE_MODE_MIGRATE";

  private final SparkContext sc;
  private final TaskSchedulerImpl scheduler;
  private final CoarseGrainedSchedulerBackend backend;
  private final Cluster cluster;
  private final Reporter reporter;
  private final Sender sender;
  private final Outbox outbox;
  private final BlockManagers blockManagers;
  private final Migrations migrations;

  Releases(SparkContext sc, Cluster cluster, Reporter reporter, Sender sender, Outbox outbox) {
    this.sc = sc;
    scheduler = (TaskSchedulerImpl) sc.taskScheduler();
    backend = (CoarseGrainedSchedulerBackend) sc.schedulerBackend();
    this.cluster = cluster;
    this.reporter = reporter;
    this.sender = sender;
    this.outbox = outbox;
    blockManagers = new BlockManagers(sc);
    Consumer<String> release = executor -> kill(Collections.singletonList(executor), false);
    migrations = new Migrations(sc, blockManagers, release, this::giveUpMigration);
    reporter.alsoReport(migrations);
  }

  synchronized void answer(JsonNode release) throws InterruptedException {
    List<String> asked = new ArrayList<>();
    release.path("executors").forEach(id -> asked.add(id.asText()));
    Set<String> accepted = new HashSet<>();
    try {
      carryOut(release, asked, accepted);
    } catch (RuntimeException e) {
      // The coordinator must have an answer, and asks again for what is declined.
      Session.LOG.warn("Cannot carry out the coordinator's release", e);
    }
    send(release.path("mode").asText(), asked, accepted);
  }

  /** The lock puts this after the answer that accepted the migration. */
  private synchronized void giveUpMigration(String executor) {
    send(MIGRATE, Collections.singletonList(executor), Collections.emptySet());
  }

  private void send(String mode, List<String> asked, Set<String> accepted) {
    ObjectNode answer = Json.object().put("mode", mode);
    asked.forEach(id -> answer.withArray(accepted.contains(id) ? "accepted" : "declined").add(Integer.parseInt(id)));
    outbox.answer("releaseAnswer", answer);
  }

  private void carryOut(JsonNode release, List<String> asked, Set<String> accepted) throws InterruptedException {
    switch (release.path("mode").asText()) {
      case "RELEASE_MODE_IF_IDLE":
        asked.stream().filter(cluster::cancelStart).forEach(accepted::add);
        accepted.addAll(releaseIfIdle(asked, release.path("nextTask").asLong()));
        break;
      case "RELEASE_MODE_CORDON":
        accepted.addAll(cordon(asked));
        break;
      case MIGRATE:
        boolean keepsCache = release.path("keepsCache").asBoolean();
        asked.stream().filter(id -> migrations.start(id, keepsCache)).forEach(accepted::add);
        break;
      case "RELEASE_MODE_KILL":
        accepted.addAll(kill(asked, true));
        break;
      case "RELEASE_MODE_RESUME":
        asked.stream().filter(this::resume).forEach(accepted::add);
        break;
      default:
        break;
    }
  }

  /**
   * Being idle now is not enough. A task that came and went after the coordinator decided may have left shuffle
   * files behind, so an executor that has had any task from {@code nextTask} on stays.
   */
  private List<String> releaseIfIdle(List<String> asked, long nextTask) throws InterruptedException {
    for (int attempt = 0; attempt < TRIES && sender.coordinatorKnewAllBefore(nextTask); attempt++) {
      synchronized (scheduler) {
        Set<String> justBusy = executorsOfUnreportedTasks(nextTask);
        if (justBusy != null) {
          justBusy.addAll(Snapshot.executorsWithUnfinishedTasks(scheduler));
          List<String> idle = new ArrayList<>(asked);
          idle.removeIf(id -> justBusy.contains(id) || reporter.lastTaskOn(id) >= nextTask || !isRegistered(id));
          return kill(idle, false);
        }
      }
      Thread.sleep(PAUSE_MS);
    }
    return Collections.emptyList();
  }

  /** Neither lowers the requested total nor counts a task as failed. Unless forced, Spark skips any that is busy. */
  private List<String> kill(List<String> executors, boolean force) {
    return executors.isEmpty()
        ? executors
        : Internals.list(Internals.call(backend, "killExecutors", Internals.seq(executors), false, false, force));
  }

  private boolean isRegistered(String id) {
    return backend.getExecutorResourceProfileId(id) >= 0;
  }

  /** Where the tasks ran whose start the listener has not seen yet, or null if one is over and nothing says where. */
  private Set<String> executorsOfUnreportedTasks(long from) {
    Set<String> executors = new HashSet<>();
    for (long task = Math.max(from, reporter.nextTask()); task < scheduler.nextTaskId().get(); task++) {
      Option<String> executor = scheduler.taskIdToExecutorId().get(task);
      if (executor.isEmpty()) {
        return null;
      }
      executors.add(executor.get());
    }
    return executors;
  }

  /**
   * Spark gives them no new task and no block of another's. It believes that they have decommissioned themselves,
   * so it tells them nothing, and they stay up.
   */
  private List<String> cordon(List<String> asked) {
    ExecutorDecommissionInfo why = new ExecutorDecommissionInfo("released by Apportion", Option.empty());
    Object executors =
        asked.stream().filter(this::isRegistered).map(id -> new Tuple2<>(id, why)).toArray(Tuple2<?, ?>[]::new);
    // Spark would kill them after this time, whatever they still run or hold.
    Overrides noKill = new Overrides(sc).set("spark.executor.decommission.forceKillTimeout", null);
    try {
      return Internals.list(Internals.call(backend, "decommissionExecutors", executors, false, true));
    } finally {
      noKill.restore();
    }
  }

  /** Spark has no call for this. A cordon is only these three entries, since the executor was never told. */
  private boolean resume(String id) {
    if (migrations.hasBegun(id)) {
      return false;
    }
    synchronized (scheduler) {
      synchronized (backend) {
        backend.executorsPendingDecommission().remove(id);
        scheduler.executorsPendingDecommission().remove(id);
      }
    }
    blockManagers.allowAsPeer(id);
    backend.reviveOffers();
    return isRegistered(id);
  }
}
