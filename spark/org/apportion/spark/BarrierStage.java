package org.apportion.spark;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.spark.Dependency;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.rdd.RDD;

/** A stage that Spark has yet to build, and all of whose tasks must run at once. */
final class BarrierStage {
  final int tasks;
  final int profile;

  private BarrierStage(RDD<?> last) {
    tasks = last.getNumPartitions();
    List<RDD<?>> members = Internals.list(last, "getNarrowAncestors");
    members.add(last);
    members.removeIf(member -> member.getResourceProfile() == null);
    profile = members.stream().mapToInt(member -> member.getResourceProfile().id()).max().orElse(0);
  }

  /** Those of the job that computes {@code result}. */
  static List<BarrierStage> leadingTo(RDD<?> result) {
    try {
      List<BarrierStage> stages = new ArrayList<>();
      stageEnds(result).stream().filter(RDD::isBarrier).forEach(last -> stages.add(new BarrierStage(last)));
      return stages;
    } catch (Exception | StackOverflowError e) { // Spark meets the same fault, and fails the job with it.
      return Collections.emptyList();
    }
  }

  private static Set<RDD<?>> stageEnds(RDD<?> result) {
    Set<RDD<?>> ends = new HashSet<>(Collections.singleton(result));
    Set<RDD<?>> seen = new HashSet<>();
    Deque<RDD<?>> unvisited = new ArrayDeque<>(ends);
    while (!unvisited.isEmpty()) {
      for (Dependency<?> dependency : Internals.<Dependency<?>>list(unvisited.remove(), "dependencies")) {
        if (dependency instanceof ShuffleDependency) {
          ends.add(dependency.rdd());
        }
        if (seen.add(dependency.rdd())) {
          unvisited.add(dependency.rdd());
        }
      }
    }
    return ends;
  }
}
