package org.apportion.spark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.CleanerListener;
import org.apache.spark.Resubmitted$;
import org.apache.spark.SparkContext;
import org.apache.spark.SparkFirehoseListener;
import org.apache.spark.Success$;
import org.apache.spark.TaskEndReason;
import org.apache.spark.TaskKilled;
import org.apache.spark.scheduler.ReplayListenerBus;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerApplicationEnd;
import org.apache.spark.scheduler.SparkListenerBlockUpdated;
import org.apache.spark.scheduler.SparkListenerEvent;
import org.apache.spark.scheduler.SparkListenerExecutorAdded;
import org.apache.spark.scheduler.SparkListenerExecutorRemoved;
import org.apache.spark.scheduler.SparkListenerJobEnd;
import org.apache.spark.scheduler.SparkListenerJobStart;
import org.apache.spark.scheduler.SparkListenerResourceProfileAdded;
import org.apache.spark.scheduler.SparkListenerSpeculativeTaskSubmitted;
import org.apache.spark.scheduler.SparkListenerStageCompleted;
import org.apache.spark.scheduler.SparkListenerStageSubmitted;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import org.apache.spark.scheduler.SparkListenerTaskStart;
import org.apache.spark.scheduler.SparkListenerUnpersistRDD;
import org.apache.spark.scheduler.SparkListenerUnschedulableTaskSetAdded;
import org.apache.spark.scheduler.SparkListenerUnschedulableTaskSetRemoved;
import org.apache.spark.scheduler.StageInfo;
import org.apache.spark.sql.execution.ui.SparkListenerSQLExecutionEnd;
import org.apache.spark.storage.BlockUpdatedInfo;
import org.apache.spark.storage.RDDBlockId;
import org.apache.spark.storage.RDDInfo;
import org.apache.spark.storage.ShuffleDataBlockId;
import scala.Option;

/** Turns Spark's listener calls into events. No call here waits for anything. */
final class Reporter extends SparkListener implements CleanerListener {
  private static final String QUEUE = "apportion";

  private final SparkContext sc;
  private final Outbox outbox;
  private final Executions executions;
  private final Outcome outcome;
  private final Map<String, Long> lastTaskOn = new ConcurrentHashMap<>();
  private volatile long nextTask;
  private volatile Migrations migrations;

  Reporter(SparkContext sc, Outbox outbox, Executions executions, Outcome outcome) {
    this.sc = sc;
    this.outbox = outbox;
    this.executions = executions;
    this.outcome = outcome;
  }

  /** Before {@link #attach}. */
  void alsoReport(Migrations ofThisContext) {
    migrations = ofThisContext;
  }

  /** Spark stops the context if a listener uses a method that its version lacks. */
  private final class Guarded extends SparkFirehoseListener {
    private final ReplayListenerBus dispatcher = new ReplayListenerBus();
    private boolean works = true;

    @Override
    public void onEvent(SparkListenerEvent event) {
      if (works) {
        works = false;
        ObservedCluster.guard(() -> {
          dispatcher.doPostEvent(Reporter.this, event);
          works = true;
        });
      }
    }
  }

  /** On a queue of its own, so that no other listener is slowed, or slows it. */
  void attach(boolean guarded) {
    sc.listenerBus().addToQueue(guarded ? new Guarded() : this, QUEUE);
    if (sc.cleaner().isDefined()) {
      sc.cleaner().get().attachListener(this);
    }
  }

  /** How many events never reached the agent. Spark drops them with no callback when a queue is full. */
  long lostEvents() {
    String counter = "queue." + QUEUE + ".numDroppedEvents";
    return outbox.dropped() + sc.listenerBus().metrics().metricRegistry().counter(counter).getCount();
  }

  /** One more than the highest task id whose start has been seen. */
  long nextTask() {
    return nextTask;
  }

  long lastTaskOn(String executor) {
    return lastTaskOn.getOrDefault(executor, -1L);
  }

  @Override
  public void onTaskStart(SparkListenerTaskStart event) {
    lastTaskOn.put(event.taskInfo().executorId(), event.taskInfo().taskId());
    nextTask = event.taskInfo().taskId() + 1;
    outbox.event("taskStarted", Json.task(event.stageId(), event.stageAttemptId(), event.taskInfo(), null));
  }

  @Override
  public void onTaskEnd(SparkListenerTaskEnd event) {
    outcome.noteTaskEnd(event.reason());
    String how = nameOf(event.reason());
    outbox.event("taskEnded", Json.task(event.stageId(), event.stageAttemptId(), event.taskInfo(), how));
  }

  private static String nameOf(TaskEndReason reason) {
    if (reason == Success$.MODULE$) {
      return "OUTCOME_SUCCEEDED";
    }
    if (reason == Resubmitted$.MODULE$) {
      return "OUTCOME_RESUBMITTED";
    }
    return reason instanceof TaskKilled ? "OUTCOME_KILLED" : "OUTCOME_FAILED";
  }

  @Override
  public void onStageSubmitted(SparkListenerStageSubmitted event) {
    outbox.event("stageSubmitted", Json.stage(event.stageInfo()));
  }

  @Override
  public void onStageCompleted(SparkListenerStageCompleted event) {
    StageInfo stage = event.stageInfo();
    outbox.event("stageCompleted", Json.attempt(stage.stageId(), stage.attemptNumber()));
  }

  @Override
  public void onSpeculativeTaskSubmitted(SparkListenerSpeculativeTaskSubmitted event) {
    ObjectNode task = Json.attempt(event.stageId(), event.stageAttemptId()).put("index", event.taskIndex());
    outbox.event("copyRequested", task);
  }

  @Override
  public void onUnschedulableTaskSetAdded(SparkListenerUnschedulableTaskSetAdded event) {
    outbox.event("stageUnschedulable", Json.attempt(event.stageId(), event.stageAttemptId()));
  }

  @Override
  public void onUnschedulableTaskSetRemoved(SparkListenerUnschedulableTaskSetRemoved event) {
    outbox.event("stageSchedulable", Json.attempt(event.stageId(), event.stageAttemptId()));
  }

  @Override
  public void onJobStart(SparkListenerJobStart event) {
    List<StageInfo> stages = Internals.list(event, "stageInfos");
    outbox.event("jobStarted", Json.job(event.jobId(), event.properties(), stages, Hello.remoteShuffle(sc)));
    List<Integer> shuffles = new ArrayList<>();
    for (StageInfo stage : stages) {
      if (stage.shuffleDepId().isDefined()) {
        shuffles.add((Integer) stage.shuffleDepId().get());
      }
      for (RDDInfo rdd : Internals.<RDDInfo>list(stage, "rddInfos")) {
        if (rdd.storageLevel().isValid() && Snapshot.isLocalCheckpoint(sc, rdd.id())) {
          outbox.event("rddCheckpointed", rdd.id());
        }
      }
    }
    Long execution = Executions.of(event.properties());
    if (execution != null) {
      executions.add(execution, shuffles);
    }
  }

  @Override
  public void onJobEnd(SparkListenerJobEnd event) {
    outcome.noteJobEnd(event);
    outbox.event("jobEnded", event.jobId());
  }

  @Override
  public void onOtherEvent(SparkListenerEvent event) {
    if (event instanceof SparkListenerSQLExecutionEnd) {
      long execution = ((SparkListenerSQLExecutionEnd) event).executionId();
      executions.end(execution);
      outbox.event("executionEnded", execution);
    }
  }

  @Override
  public void onExecutorAdded(SparkListenerExecutorAdded event) {
    int id = Internals.executorNumber(event.executorId());
    if (id >= 0) {
      int profile = event.executorInfo().resourceProfileId();
      String host = event.executorInfo().executorHost();
      outbox.event("executorAdded", Json.object().put("id", id).put("profile", profile).put("host", host));
    }
  }

  @Override
  public void onExecutorRemoved(SparkListenerExecutorRemoved event) {
    lastTaskOn.remove(event.executorId());
    int id = Internals.executorNumber(event.executorId());
    // What goes with the executors of a context that is stopping is not lost.
    if (id >= 0 && !sc.isStopped()) {
      if (migrations.abandon(event.executorId())) {
        outbox.event("migrationFailed", id);
      }
      outbox.event("executorRemoved", id);
    }
  }

  @Override
  public void onApplicationEnd(SparkListenerApplicationEnd event) {
    if (!sc.version().startsWith("3.")) {
      outcome.noteExitCode((Option<?>) Internals.call(event, "exitCode"));
    }
  }

  @Override
  public void onBlockUpdated(SparkListenerBlockUpdated event) {
    BlockUpdatedInfo block = event.blockUpdatedInfo();
    int executor = Internals.executorNumber(block.blockManagerId().executorId());
    if (executor >= 0 && block.blockId() instanceof RDDBlockId) {
      RDDBlockId id = (RDDBlockId) block.blockId();
      ObjectNode blocks = Json.object().put("executor", executor).put("rdd", id.rddId());
      blocks.put("onDisk", block.diskSize() > 0).putArray("partitions").add(id.splitIndex());
      outbox.event(block.storageLevel().isValid() ? "blocksCached" : "blocksDropped", blocks);
    } else if (executor >= 0 && block.blockId() instanceof ShuffleDataBlockId && block.storageLevel().isValid()) {
      ObjectNode shuffle = Json.object().put("id", ((ShuffleDataBlockId) block.blockId()).shuffleId());
      outbox.event("shuffleReceived", Json.withNumbers(shuffle, "executors", Collections.singleton(executor)));
    }
  }

  @Override
  public void onUnpersistRDD(SparkListenerUnpersistRDD event) {
    outbox.event("rddUnpersisted", event.rddId());
  }

  @Override
  public void onResourceProfileAdded(SparkListenerResourceProfileAdded event) {
    outbox.event("profileAdded", Json.profile(event.resourceProfile()));
  }

  @Override
  public void shuffleCleaned(int shuffle) {
    outbox.event("shuffleCleaned", shuffle);
  }

  @Override
  public void rddCleaned(int rdd) {}

  @Override
  public void broadcastCleaned(long broadcast) {}

  @Override
  public void accumCleaned(long accumulator) {}

  @Override
  public void checkpointCleaned(long rdd) {}
}
