package org.apportion.spark;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerEnvironmentUpdate;
import scala.Tuple2;

/** Settings that Spark is shown for a while in place of the user's own. */
final class Overrides {
  private static final String PROPERTIES = "Spark Properties";

  private final SparkContext sc;
  /** Null for a key that the user has not set. */
  private final Map<String, String> usersValues = new HashMap<>();

  Overrides(SparkContext sc) {
    this.sc = sc;
  }

  /** For those that are in force while the context starts, when Spark writes its settings to the event log. */
  static Overrides whileStarting(SparkContext sc) {
    Overrides overrides = new Overrides(sc);
    if (sc.isEventLogEnabled()) {
      // The event logger joins this queue later, and so sees each event after this listener.
      sc.listenerBus().addToEventLogQueue(overrides.new Corrector());
    }
    return overrides;
  }

  /** A null value unsets the key. */
  synchronized Overrides set(String key, String value) {
    if (!usersValues.containsKey(key)) {
      usersValues.put(key, sc.conf().get(key, null));
    }
    put(sc.conf(), key, value);
    return this;
  }

  synchronized void restore() {
    usersValues.forEach((key, value) -> put(sc.conf(), key, value));
  }

  private static void put(SparkConf conf, String key, String value) {
    if (value == null) {
      conf.remove(key);
    } else {
      conf.set(key, value);
    }
  }

  private synchronized List<Tuple2<String, String>> asTheUserSetThem(List<Tuple2<String, String>> properties) {
    Map<String, String> sorted = new TreeMap<>();
    properties.forEach(property -> sorted.put(property._1(), property._2()));
    usersValues.forEach((key, value) -> sorted.compute(key, (same, overridden) -> value));
    List<Tuple2<String, String>> corrected = new ArrayList<>();
    sorted.forEach((key, value) -> corrected.add(new Tuple2<>(key, value)));
    return corrected;
  }

  private final class Corrector extends SparkListener {
    private boolean isDone;

    @Override
    public void onEnvironmentUpdate(SparkListenerEnvironmentUpdate event) {
      if (isDone) {
        return;
      }
      isDone = true;
      Object details = Internals.call(event, "environmentDetails");
      List<Tuple2<String, String>> properties = Internals.list(Internals.call(details, "apply", PROPERTIES));
      Object corrected = Internals.call(details, "updated", PROPERTIES, Internals.seq(asTheUserSetThem(properties)));
      Internals.set(event, SparkListenerEnvironmentUpdate.class, "environmentDetails", corrected);
    }
  }
}
