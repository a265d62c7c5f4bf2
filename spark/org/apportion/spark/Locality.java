package org.apportion.spark;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerStageCompleted;
import org.apache.spark.scheduler.SparkListenerStageSubmitted;
import org.apache.spark.scheduler.StageInfo;
import org.apache.spark.scheduler.TaskLocation;

/** Where the open stages' tasks would like to run. YARN places executors by it. */
final class Locality extends SparkListener {
  private static final class Wishes {
    int profile;
    int tasks;
    final Map<String, Integer> hosts = new HashMap<>();
  }

  private final Map<Integer, Wishes> byStage = new ConcurrentHashMap<>();

  @Override
  public void onStageSubmitted(SparkListenerStageSubmitted event) {
    StageInfo stage = event.stageInfo();
    Wishes wishes = new Wishes();
    wishes.profile = stage.resourceProfileId();
    for (Object task : Internals.list(stage, "taskLocalityPreferences")) {
      List<TaskLocation> places = Internals.list(task);
      wishes.tasks += places.isEmpty() ? 0 : 1;
      places.forEach(place -> wishes.hosts.merge(place.host(), 1, Integer::sum));
    }
    byStage.put(stage.stageId(), wishes);
  }

  @Override
  public void onStageCompleted(SparkListenerStageCompleted event) {
    byStage.remove(event.stageInfo().stageId());
  }

  /** How many tasks have a preference, by profile. */
  Map<Integer, Integer> tasks() {
    Map<Integer, Integer> tasks = new HashMap<>();
    byStage.values().forEach(wishes -> tasks.merge(wishes.profile, wishes.tasks, Integer::sum));
    return tasks;
  }

  /** How many tasks prefer each host, by profile. */
  Map<Integer, Map<String, Integer>> hosts() {
    Map<Integer, Map<String, Integer>> hosts = new HashMap<>();
    for (Wishes wishes : byStage.values()) {
      Map<String, Integer> counts = hosts.computeIfAbsent(wishes.profile, profile -> new HashMap<>());
      wishes.hosts.forEach((host, tasks) -> counts.merge(host, tasks, Integer::sum));
    }
    return hosts;
  }
}
