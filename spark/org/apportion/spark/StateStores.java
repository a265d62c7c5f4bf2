package org.apportion.spark;

import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.ExecutorCacheTaskLocation;
import scala.collection.Map;

/** Which executors hold the state of a running stream. Spark posts no event for that, so its own list is read. */
final class StateStores {
  private static final String COORDINATOR = "org.apache.spark.sql.execution.streaming.state.StateStoreCoordinator";

  private final SparkContext sc;
  /** Null until the first SQL session has made it. */
  private Object coordinator;
  private Set<Integer> holders = Collections.emptySet();

  StateStores(SparkContext sc) {
    this.sc = sc;
  }

  /** As of the last call of {@link #changes}. */
  boolean isHeldBy(int executor) {
    return holders.contains(executor);
  }

  /** The events for what has changed since the last call. */
  List<String> changes() {
    Set<Integer> before = holders;
    try {
      holders = read();
    } catch (RuntimeException e) { // The list has no lock, and may change meanwhile.
      Session.LOG.debug("Cannot read where streams keep their state", e);
    }
    List<String> events = new ArrayList<>();
    holders.stream().filter(id -> !before.contains(id)).forEach(id -> events.add(Json.oneOf("stateLoaded", id)));
    before.stream().filter(id -> !isHeldBy(id)).forEach(id -> events.add(Json.oneOf("stateUnloaded", id)));
    return events;
  }

  private Set<Integer> read() {
    if (coordinator == null) {
      coordinator = Internals.endpoint(sc, COORDINATOR);
    }
    Set<Integer> found = new HashSet<>();
    if (coordinator != null) {
      Map<?, ?> instances = (Map<?, ?>) Internals.get(coordinator, coordinator.getClass(), "instances");
      for (ExecutorCacheTaskLocation place : Internals.<ExecutorCacheTaskLocation>list(instances.values())) {
        found.add(Internals.executorNumber(place.executorId()));
      }
    }
    found.remove(-1);
    return found;
  }
}
