package org.apportion.spark;

import java.util.ArrayList;
import java.util.List;
import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.TaskSet;
import org.apache.spark.scheduler.TaskSetManager;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;
import scala.Option;
import scala.collection.mutable.HashMap;
import scala.collection.mutable.HashSet;

/**
 * Finds a task that is excluded from every executor of its resource profile.
 *
 * <p>Spark looks for one among the executors of all profiles. If it has one of another, the task waits for ever. This
 * takes the steps that Spark would have: get a new executor, and fail the job if that has not helped in time.
 */
final class Exclusions {
  private final SparkContext sc;
  private final TaskSchedulerImpl scheduler;
  private final CoarseGrainedSchedulerBackend backend;

  Exclusions(SparkContext sc) {
    this.sc = sc;
    scheduler = (TaskSchedulerImpl) sc.taskScheduler();
    backend = (CoarseGrainedSchedulerBackend) sc.schedulerBackend();
  }

  void check() {
    synchronized (scheduler) {
      for (TaskSetManager taskSet : Snapshot.taskSetsIn(scheduler.rootPool())) {
        boolean mayExclude = taskSet.taskSetExcludelistHelperOpt().isDefined() && !taskSet.isZombie();
        if (mayExclude && !scheduler.unschedulableTaskSetToExpiryTime().contains(taskSet)) {
          check(taskSet);
        }
      }
    }
  }

  private void check(TaskSetManager taskSet) {
    TaskSet tasks = taskSet.taskSet();
    List<String> executors = new ArrayList<>();
    HashMap<String, HashSet<String>> byHost = new HashMap<>();
    List<String> all = Internals.list(scheduler.executorIdToHost().keys());
    for (String id : all) {
      if (backend.getExecutorResourceProfileId(id) == tasks.resourceProfileId()) {
        String host = scheduler.executorIdToHost().apply(id);
        if (!byHost.contains(host)) {
          byHost.put(host, new HashSet<>());
        }
        byHost.apply(host).add(id);
        executors.add(id);
      }
    }
    if (executors.size() == all.size()) {
      return;
    }
    Option<Object> task = taskSet.getCompletelyExcludedTaskIfAny(byHost);
    if (task.isEmpty()) {
      return;
    }
    executors.removeIf(scheduler::isExecutorBusy);
    if (!executors.isEmpty() && scheduler.healthTrackerOpt().isDefined()) {
      scheduler.healthTrackerOpt().get().killExcludedIdleExecutor(executors.get(0));
    } else {
      sc.dagScheduler().unschedulableTaskSetAdded(tasks.stageId(), tasks.stageAttemptId());
    }
    String startTimer = "updateUnschedulableTaskSetTimeoutAndStartAbortTimer";
    Internals.callPrivate(scheduler, TaskSchedulerImpl.class, startTimer, taskSet, task.get());
  }
}
