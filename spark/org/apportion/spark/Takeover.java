package org.apportion.spark;

import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.resource.ResourceProfile;
import org.apache.spark.resource.ResourceProfile$;
import org.apache.spark.resource.ResourceProfileManager;

/** Takes allocation over from Spark, in managed and attached mode alike. */
final class Takeover {
  static final String DYNAMIC = "spark.dynamicAllocation.enabled";

  private Takeover() {}

  /** Returns the settings that {@link #finish} puts back. */
  static Overrides begin(SparkContext sc) {
    Versions.check(sc);
    // Left unset, a standalone executor takes all of its worker's cores, and could not be charged beforehand.
    if (sc.master().startsWith("spark") && !sc.conf().contains("spark.executor.cores")) {
      sc.conf().set("spark.executor.cores", Long.toString(coresForOneTask(sc.conf())));
      rebuildDefaultProfile(sc);
    }
    return Overrides.whileStarting(sc);
  }

  /** Once the backend has started. From then on the context has the user's own settings, and so do its executors. */
  static void finish(SparkContext sc, Overrides whileStarting) {
    whileStarting.restore();
    Overrides unlisted = ApportionPlugin.unlist(sc, new Overrides(sc));
    ApportionPlugin.fixExecutorsSettings(sc);
    unlisted.restore();
    Internals.callPrivate(sc, SparkContext.class, "postEnvironmentUpdate");
    // Whether stages may have executors of their own profile. Spark 4 may have read the flag while it was overridden.
    Internals.set(sc.resourceProfileManager(), ResourceProfileManager.class, "dynamicEnabled", isDynamic(sc.conf()));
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

  static boolean isDynamic(SparkConf conf) {
    return conf.get(DYNAMIC, "false").trim().equalsIgnoreCase("true");
  }
}
