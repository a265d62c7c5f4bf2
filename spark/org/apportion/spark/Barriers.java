package org.apportion.spark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;
import org.apache.spark.SparkContext;
import org.apache.spark.SparkException;
import org.apache.spark.rdd.RDD;
import org.apache.spark.scheduler.AllJobsCancelled$;
import org.apache.spark.scheduler.BarrierJobSlotsNumberCheckFailed;
import org.apache.spark.scheduler.DAGScheduler;
import org.apache.spark.scheduler.DAGSchedulerEvent;
import org.apache.spark.scheduler.DAGSchedulerEventProcessLoop;
import org.apache.spark.scheduler.JobCancelled;
import org.apache.spark.scheduler.JobGroupCancelled;
import org.apache.spark.scheduler.JobListener;
import org.apache.spark.scheduler.JobSubmitted;
import org.apache.spark.scheduler.JobTagCancelled;
import org.apache.spark.scheduler.MapStageSubmitted;

/**
 * Holds each job with a barrier stage until the slots for that are there.
 *
 * <p>Spark refuses such a job under dynamic allocation, posts no event while one waits for slots, and fails one at once
 * that adaptive SQL submits. This class is the DAG scheduler's event loop, and so sees every job before Spark does. All
 * but {@link #waiting} runs on that loop's thread.
 */
final class Barriers extends DAGSchedulerEventProcessLoop {
  private final SparkContext sc;
  private final Runnable onChange;
  private final List<HeldJob> held = new CopyOnWriteArrayList<>();

  /** Work for the loop's thread. */
  private interface Errand extends DAGSchedulerEvent, Runnable {}

  private final class HeldJob {
    final DAGSchedulerEvent submission;
    final List<BarrierStage> stages;
    final long since = System.nanoTime();

    HeldJob(DAGSchedulerEvent submission, List<BarrierStage> stages) {
      this.submission = submission;
      this.stages = stages;
    }

    int id() {
      return (Integer) Internals.call(submission, "jobId");
    }

    String property(String key) {
      Properties properties = (Properties) Internals.call(submission, "properties");
      return properties == null ? "" : properties.getProperty(key, "");
    }

    void fail(Exception cause) {
      held.remove(this);
      onChange.run();
      ((JobListener) Internals.call(submission, "listener")).jobFailed(cause);
    }
  }

  Barriers(SparkContext sc, Runnable onChange) {
    super(sc.dagScheduler());
    this.sc = sc;
    this.onChange = onChange;
  }

  /** Before the first job or executor, so that the loop which it replaces has nothing to do. */
  void attach() {
    DAGSchedulerEventProcessLoop sparks = sc.dagScheduler().eventProcessLoop();
    start();
    Internals.set(sc.dagScheduler(), DAGScheduler.class, "eventProcessLoop", this);
    sparks.stop();
  }

  List<ObjectNode> waiting() {
    List<ObjectNode> stages = new ArrayList<>();
    held.forEach(job -> job.stages.forEach(stage -> stages.add(Json.stage(0, 0, stage.tasks, stage.profile, true))));
    return stages;
  }

  /** Call it often. */
  void checkSoon() {
    if (!held.isEmpty()) {
      post((Errand) () -> held.forEach(this::check));
    }
  }

  /** Fails the jobs that wait with a stage of this profile, and at least this many tasks. */
  void failWaiting(int profile, int tasks, String message) {
    Predicate<BarrierStage> isHopeless = stage -> stage.profile == profile && stage.tasks >= tasks;
    post((Errand) () -> held.stream()
        .filter(job -> job.stages.stream().anyMatch(isHopeless))
        .forEach(job -> job.fail(new SparkException(message))));
  }

  @Override
  public void onReceive(DAGSchedulerEvent event) {
    if (event instanceof Errand) {
      ((Errand) event).run();
      return;
    }
    List<BarrierStage> stages = barrierStagesOf(event);
    if (stages.isEmpty()) {
      held.stream().filter(job -> isCancelledBy(event, job)).forEach(job -> job.fail(cancelled(job)));
      super.onReceive(event);
    } else {
      HeldJob job = new HeldJob(event, stages);
      held.add(job);
      onChange.run();
      check(job);
    }
  }

  @Override
  public void onStop() {
    held.forEach(job -> job.fail(cancelled(job)));
    super.onStop();
  }

  private static SparkException cancelled(HeldJob job) {
    return new SparkException("Job " + job.id() + " cancelled while it waited for the slots of a barrier stage");
  }

  private static List<BarrierStage> barrierStagesOf(DAGSchedulerEvent event) {
    RDD<?> last = null;
    if (event instanceof JobSubmitted) {
      last = ((JobSubmitted) event).finalRDD();
    } else if (event instanceof MapStageSubmitted) {
      last = ((MapStageSubmitted) event).dependency().rdd();
    }
    return last == null ? Collections.emptyList() : BarrierStage.leadingTo(last);
  }

  private static boolean isCancelledBy(DAGSchedulerEvent event, HeldJob job) {
    if (event instanceof JobCancelled) {
      return ((JobCancelled) event).jobId() == job.id();
    }
    if (event instanceof JobGroupCancelled) {
      return job.property("spark.jobGroup.id").equals(((JobGroupCancelled) event).groupId());
    }
    if (event instanceof JobTagCancelled) {
      return Arrays.asList(job.property("spark.job.tags").split(",")).contains(((JobTagCancelled) event).tagName());
    }
    return event == AllJobsCancelled$.MODULE$;
  }

  private void check(HeldJob job) {
    for (BarrierStage stage : job.stages) {
      int slots = sc.maxNumConcurrentTasks(sc.resourceProfileManager().resourceProfileFromId(stage.profile));
      if (slots < stage.tasks) {
        if (TimeUnit.NANOSECONDS.toSeconds(System.nanoTime() - job.since) >= longestWaitSeconds()) {
          job.fail(new BarrierJobSlotsNumberCheckFailed(stage.tasks, slots));
        }
        return;
      }
    }
    Overrides flag = new Overrides(sc).set(Takeover.DYNAMIC, "false");
    try {
      super.onReceive(job.submission);
    } finally {
      flag.restore();
    }
    held.remove(job);
    onChange.run();
  }

  /** As long as Spark would go on trying. */
  private long longestWaitSeconds() {
    String check = "spark.scheduler.barrier.maxConcurrentTasksCheck.";
    return sc.conf().getTimeAsSeconds(check + "interval", "15s") * sc.conf().getInt(check + "maxFailures", 40);
  }
}
