package org.apportion.spark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.lang.reflect.Field;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.ScheduledFuture;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import org.apache.spark.Dependency;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.SparkContext;
import org.apache.spark.rdd.RDD;
import org.apache.spark.resource.ResourceProfile;
import org.apache.spark.scheduler.DAGScheduler;
import org.apache.spark.util.ThreadUtils;

/**
 * Finds the barrier stages that wait for slots.
 *
 * <p>Spark posts no event for a job whose barrier stage does not fit. It only schedules another try on the DAG
 * scheduler's timer. This class is that timer: it reads the job's RDD from the scheduled task, and runs the task
 * early once the slots are there.
 */
final class Barriers extends ScheduledThreadPoolExecutor {
  private static final long CHECK_EVERY_MS = 200;
  /** Covers the time between a try that passes and the event that announces the stage. */
  private static final long LINGER_MS = 2000;

  private final SparkContext sc;
  private final Runnable onChange;
  private final Map<Runnable, List<ObjectNode>> waiting = new ConcurrentHashMap<>();

  Barriers(SparkContext sc, Runnable onChange) {
    super(1, ThreadUtils.namedThreadFactory("dag-scheduler-message"));
    this.sc = sc;
    this.onChange = onChange;
  }

  void attach() {
    ((ExecutorService) Internals.get(sc.dagScheduler(), DAGScheduler.class, "messageScheduler")).shutdown();
    Internals.set(sc.dagScheduler(), DAGScheduler.class, "messageScheduler", this);
  }

  List<ObjectNode> waiting() {
    List<ObjectNode> stages = new ArrayList<>();
    waiting.values().forEach(stages::addAll);
    return stages;
  }

  @Override
  public ScheduledFuture<?> schedule(Runnable task, long delay, TimeUnit unit) {
    List<ObjectNode> stages = new ArrayList<>();
    for (Field field : task.getClass().getDeclaredFields()) {
      if (field.getType() == RDD.class) {
        stages = barrierStages((RDD<?>) Internals.get(task, task.getClass(), field.getName()));
      }
    }
    if (stages.isEmpty()) {
      return super.schedule(task, delay, unit);
    }
    waiting.put(task, stages);
    onChange.run();
    return runWhenFits(task, System.nanoTime() + unit.toNanos(delay), !fits(stages));
  }

  /** A try that we expected to pass has failed if {@code mayRunEarly} is false, so another must not follow at once. */
  private ScheduledFuture<?> runWhenFits(Runnable task, long deadline, boolean mayRunEarly) {
    return after(CHECK_EVERY_MS, () -> {
      if (System.nanoTime() - deadline < 0 && !(mayRunEarly && fits(waiting.get(task)))) {
        runWhenFits(task, deadline, mayRunEarly);
        return;
      }
      task.run();
      after(LINGER_MS, () -> {
        waiting.remove(task);
        onChange.run();
      });
    });
  }

  private ScheduledFuture<?> after(long millis, Runnable action) {
    return super.schedule(action, millis, TimeUnit.MILLISECONDS);
  }

  private boolean fits(List<ObjectNode> stages) {
    return stages.stream().allMatch(stage -> {
      ResourceProfile profile = sc.resourceProfileManager().resourceProfileFromId(stage.get("profile").asInt());
      return sc.maxNumConcurrentTasks(profile) >= stage.get("tasks").asInt();
    });
  }

  private static List<ObjectNode> barrierStages(RDD<?> result) {
    List<ObjectNode> stages = new ArrayList<>();
    Set<RDD<?>> seen = new HashSet<>();
    Deque<RDD<?>> stageEnds = new ArrayDeque<>();
    stageEnds.add(result);
    while (!stageEnds.isEmpty()) {
      RDD<?> last = stageEnds.remove();
      List<RDD<?>> members = Internals.list(last, "getNarrowAncestors");
      members.add(last);
      int profile = 0;
      for (RDD<?> rdd : members) {
        profile = rdd.getResourceProfile() == null ? profile : rdd.getResourceProfile().id();
        for (Dependency<?> dependency : Internals.<Dependency<?>>list(rdd, "dependencies")) {
          if (dependency instanceof ShuffleDependency && seen.add(dependency.rdd())) {
            stageEnds.add(dependency.rdd());
          }
        }
      }
      if (last.isBarrier()) {
        stages.add(Json.stage(0, 0, last.getNumPartitions(), profile, true));
      }
    }
    return stages;
  }
}
