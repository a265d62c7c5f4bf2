package org.apportion.spark;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.TaskSetManager;
import org.apache.spark.util.ThreadUtils;
import scala.Option;

/** Sees that no job waits in silence, or for ever. */
final class Stalls {
  private static final long CHECK_BARRIERS_EVERY_MS = 200;
  private static final long CHECK_EXCLUSIONS_EVERY_MS = 1000;

  private final TaskSchedulerImpl scheduler;
  private final Barriers barriers;
  private final ScheduledExecutorService timer = ThreadUtils.newDaemonSingleThreadScheduledExecutor("apportion-stalls");
  private String lastWait = "";

  Stalls(SparkContext sc, Barriers barriers) {
    this.barriers = barriers;
    scheduler = (TaskSchedulerImpl) sc.taskScheduler();
    repeat(barriers::checkSoon, CHECK_BARRIERS_EVERY_MS);
    // Only then can it have executors of several profiles.
    if (Takeover.isDynamic(sc.conf())) {
      repeat(new Exclusions(sc)::check, CHECK_EXCLUSIONS_EVERY_MS);
    }
  }

  private void repeat(Runnable check, long millis) {
    Runnable guarded = () -> {
      try {
        check.run();
      } catch (Exception e) { // Scala throws checked exceptions without declaring them.
        Session.LOG.debug("Cannot look for a stalled job; trying again", e);
      }
    };
    timer.scheduleWithFixedDelay(guarded, millis, millis, TimeUnit.MILLISECONDS);
  }

  void stop() {
    timer.shutdownNow();
  }

  /** A wait with no task running is a warning, since shells and notebooks show nothing less. */
  void tellOfWait(JsonNode wait) {
    String message = wait.path("message").asText();
    if (!message.isEmpty() && !message.equals(lastWait)) {
      String reason = wait.path("reason").asText();
      boolean isStalled = scheduler.taskIdToTaskSetManager().isEmpty() && !reason.equals("WAIT_REASON_HAND_OVER");
      if (isStalled || reason.equals("WAIT_REASON_UNFILLED")) {
        Session.LOG.warn("Waiting for more executors: {}", message);
      } else {
        Session.LOG.info("Waiting for more executors: {}", message);
      }
    }
    lastWait = message;
  }

  /** Fails the jobs that can never get their executors. The context goes on, and so may other jobs. */
  void failJobs(JsonNode impasse) {
    int profile = impasse.path("profile").asInt();
    int barrierTasks = impasse.path("barrierTasks").asInt();
    String message = "Apportion cannot run this job: " + impasse.path("message").asText();
    Session.LOG.error(message);
    barriers.failWaiting(profile, barrierTasks, message);
    synchronized (scheduler) {
      for (TaskSetManager taskSet : Snapshot.taskSetsIn(scheduler.rootPool())) {
        boolean isMeant = barrierTasks == 0 || (taskSet.isBarrier() && taskSet.numTasks() >= barrierTasks);
        if (isMeant && taskSet.taskSet().resourceProfileId() == profile && taskSet.runningTasks() == 0) {
          taskSet.abort(message, Option.empty());
        }
      }
    }
  }
}
