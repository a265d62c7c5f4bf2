package org.apportion.spark;

import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.resource.ResourceProfile;
import org.apache.spark.resource.ResourceProfile$;
import org.apache.spark.resource.ResourceProfileManager;
import org.apache.spark.scheduler.TaskSchedulerImpl;

/**
 * Takes allocation over from Spark.
 *
 * <p>Spark's dynamic allocation flag has to be off, or Spark refuses barrier stages. The parts of Spark that should
 * go on behaving as the user's own setting says are told so one by one.
 */
final class Takeover {
  static final String DYNAMIC = "spark.dynamicAllocation.enabled";
  /** The user's value of the flag, for a later context that is built from this one's configuration. */
  private static final String USERS_DYNAMIC = "spark.apportion.dynamicAllocation";

  private Takeover() {}

  /** A copy of the configuration as the user gave it. Call this before changing anything. */
  static SparkConf usersConf(SparkContext sc) {
    Versions.check(sc);
    // Left unset, a standalone executor takes all of its worker's cores, and could not be charged beforehand.
    if (sc.master().startsWith("spark") && !sc.conf().contains("spark.executor.cores")) {
      sc.conf().set("spark.executor.cores", Long.toString(coresForOneTask(sc.conf())));
      rebuildDefaultProfile(sc);
    }
    SparkConf conf = sc.conf().clone();
    return conf.contains(USERS_DYNAMIC) ? conf.set(DYNAMIC, conf.get(USERS_DYNAMIC)) : conf;
  }

  /** Spark may have built it before any plugin ran, and the Master sizes executors by it. */
  private static void rebuildDefaultProfile(SparkContext sc) {
    ResourceProfileManager profiles = sc.resourceProfileManager();
    if (profiles != null) {
      ResourceProfile$.MODULE$.clearDefaultProfile();
      ResourceProfile profile = ResourceProfile$.MODULE$.getOrCreateDefaultProfile(sc.conf());
      Internals.set(profiles, ResourceProfileManager.class, "defaultProfile", profile);
      Object byId = Internals.get(profiles, ResourceProfileManager.class, "resourceProfileIdToResourceProfile");
      Internals.call(byId, "put", profile.id(), profile);
    }
  }

  private static long coresForOneTask(SparkConf conf) {
    return (long) Math.ceil(conf.getDouble("spark.task.cpus", 1));
  }

  static boolean isDynamic(SparkConf users) {
    return users.get(DYNAMIC, "false").trim().equalsIgnoreCase("true");
  }

  static void turnOffSparksFlag(SparkContext sc, SparkConf users) {
    sc.conf().set(DYNAMIC, "false");
    if (isDynamic(users)) {
      sc.conf().set(USERS_DYNAMIC, "true");
    }
  }

  static void keepUsersBehaviour(SparkContext sc, SparkConf users) {
    // Stages may have executors of their own profile.
    Internals.set(sc.resourceProfileManager(), ResourceProfileManager.class, "dynamicEnabled", isDynamic(users));
    // A task that every executor is excluded for waits for a new executor, instead of failing its job.
    SparkConf schedulers = sc.conf().clone().set(DYNAMIC, Boolean.toString(isDynamic(users)));
    Internals.set(sc.taskScheduler(), TaskSchedulerImpl.class, "conf", schedulers);
  }
}
