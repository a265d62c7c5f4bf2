package org.apportion.spark;

import java.util.Map;
import org.apache.spark.SparkContext;
import org.apache.spark.resource.ResourceProfile;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;
import scala.Option;

/**
 * Notices the totals that the application asks Spark's backend for by itself, as DStreams and
 * {@code SparkContext.requestExecutors} do. Those calls are final and post no event, so the total is looked at.
 */
final class OwnRequests {
  private final SparkContext sc;
  private final CoarseGrainedSchedulerBackend backend;
  /** The backend's own, which its lock guards. */
  private final scala.collection.Map<ResourceProfile, Integer> backendTotals;
  private final Runnable onGoingAround;

  /** The backend's total for the default profile when it was last looked at, and one of ours that is on its way. */
  private int known;
  private Integer ours;
  private int initial;
  private Integer requested;
  private boolean isReported = true;
  private boolean hasWarned;

  /** {@code onGoingAround} is called when the backend has a total that the coordinator will not follow at once. */
  @SuppressWarnings("unchecked")
  OwnRequests(SparkContext sc, Runnable onGoingAround) {
    this.sc = sc;
    this.onGoingAround = onGoingAround;
    backend = (CoarseGrainedSchedulerBackend) sc.schedulerBackend();
    backendTotals = (scala.collection.Map<ResourceProfile, Integer>)
        Internals.get(backend, CoarseGrainedSchedulerBackend.class, "requestedTotalExecutorsPerResourceProfile");
  }

  synchronized void startFrom(int initialExecutors) {
    initial = initialExecutors;
  }

  /** Gives the backend totals that are not the application's own, and says whether it took them. */
  boolean replaceWith(Map<Integer, Integer> totals, Map<Integer, ?> localTasks, Map<Integer, ?> hosts) {
    synchronized (this) {
      look();
      ours = totals.get(0);
    }
    try {
      Object[] request = {Internals.map(totals), Internals.map(localTasks), Internals.map(hosts)};
      return (Boolean) Internals.call(backend, "requestTotalExecutors", request);
    } finally {
      synchronized (this) {
        look();
        ours = null;
      }
    }
  }

  /** The last total that it has asked for, or null. */
  synchronized Integer requested() {
    return requested;
  }

  /** The same, or null if that has been taken before. */
  synchronized Integer takeNew() {
    look();
    Integer news = isReported ? null : requested;
    isReported = true;
    return news;
  }

  private void look() {
    Option<Integer> found;
    synchronized (backend) {
      found = backendTotals.get(sc.resourceProfileManager().defaultResourceProfile());
    }
    int before = known;
    known = found.isDefined() ? found.get() : before;
    if (known == before || Integer.valueOf(known).equals(ours) || sc.isStopped()) {
      return;
    }
    boolean isOverruled = Takeover.isDynamic(sc.conf());
    if (!isOverruled) {
      // The backend's total may be a grant that is below what the application wants. Adding to it must not lower that.
      int wanted = requested == null ? initial : requested;
      requested = known > before ? Math.max(known, wanted) : known;
      isReported = false;
    } else if (!hasWarned) {
      hasWarned = true;
      Session.LOG.warn("The application's own requests for executors have no effect under dynamic allocation.");
    }
    if (isOverruled || known > before) {
      onGoingAround.run();
    }
  }
}
