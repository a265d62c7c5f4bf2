package org.apportion.spark;

import org.apache.spark.SparkContext;

/** The plugin uses Spark's private parts, which may change in any release. */
final class Versions {
  private static final String TRIED = "3.5 and 4.3";

  private Versions() {}

  static void check(SparkContext sc) {
    String version = sc.version();
    if (version.matches("([0-2]\\.|3\\.[0-4]\\.).*")) {
      throw new IllegalStateException("Apportion needs Spark 3.5 or later, and this is Spark " + version);
    }
    if (!version.matches("(3\\.5|4\\.3)\\..*")) {
      Session.LOG.warn("Apportion has not been tried on Spark {}, only on {}.", version, TRIED);
    }
  }
}
