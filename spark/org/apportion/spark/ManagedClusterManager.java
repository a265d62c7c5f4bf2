package org.apportion.spark;

import org.apache.spark.SparkContext;
import org.apache.spark.resource.ResourceProfileManager;
import org.apache.spark.scheduler.ExternalClusterManager;
import org.apache.spark.scheduler.SchedulerBackend;
import org.apache.spark.scheduler.TaskScheduler;
import org.apache.spark.scheduler.TaskSchedulerImpl;

/** Managed mode's way in: Spark picks this for a master of the form {@code spark+apportion://host:port}. */
public final class ManagedClusterManager implements ExternalClusterManager {
  static final String MASTER_PREFIX = "spark+apportion://";

  public ManagedClusterManager() {}

  @Override
  public boolean canCreate(String master) {
    return master.startsWith(MASTER_PREFIX);
  }

  @Override
  public TaskScheduler createTaskScheduler(SparkContext sc, String master) {
    return new TaskSchedulerImpl(sc) {
      /** The first call that comes when all the rest of the context exists. */
      @Override
      public void postStartHook() {
        ((ManagedBackend) backend()).connect();
        super.postStartHook();
      }
    };
  }

  @Override
  public SchedulerBackend createSchedulerBackend(SparkContext sc, String master, TaskScheduler scheduler) {
    // Or Spark would start an allocator of its own.
    Overrides whileStarting = Takeover.begin(sc).set(Takeover.DYNAMIC, "false");
    // Spark allows resource profiles only under the cluster managers that it knows.
    Internals.set(sc.resourceProfileManager(), ResourceProfileManager.class, "isK8s", true);
    return new ManagedBackend((TaskSchedulerImpl) scheduler, whileStarting);
  }

  @Override
  public void initialize(TaskScheduler scheduler, SchedulerBackend backend) {
    ((TaskSchedulerImpl) scheduler).initialize(backend);
  }
}
