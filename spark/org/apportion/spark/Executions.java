package org.apportion.spark;

import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import org.apache.spark.sql.execution.SQLExecution$;

/** The shuffles of open SQL executions. Adaptive SQL needs them after the jobs that wrote them have ended. */
final class Executions {
  private final Map<Long, Set<Integer>> shuffles = new HashMap<>();

  /** The outermost execution that a job belongs to, or null. */
  static Long of(Properties job) {
    if (job == null) {
      return null;
    }
    String id = job.getProperty("spark.sql.execution.root.id", job.getProperty("spark.sql.execution.id"));
    return id == null ? null : Long.valueOf(id);
  }

  synchronized void add(long execution, Collection<Integer> more) {
    shuffles.computeIfAbsent(execution, id -> new HashSet<>()).addAll(more);
  }

  synchronized void end(long execution) {
    shuffles.remove(execution);
  }

  /** Those that Spark says are open, each with its own shuffles and with {@code unattributed}. */
  synchronized Map<Long, Set<Integer>> open(Collection<Integer> unattributed) {
    Object open = Internals.get(SQLExecution$.MODULE$, SQLExecution$.class, "executionIdToQueryExecution");
    Map<Long, Set<Integer>> copy = new HashMap<>();
    for (Object id : ((Map<?, ?>) open).keySet()) {
      add((Long) id, unattributed);
      copy.put((Long) id, new HashSet<>(shuffles.get(id)));
    }
    shuffles.keySet().retainAll(copy.keySet());
    return copy;
  }
}
