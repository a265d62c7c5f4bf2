package org.apportion.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;

/** What differs between managed and attached mode. */
interface Cluster {
  /** Adds the mode, and what goes with it. */
  void describe(ObjectNode hello);

  /** Calls {@code acknowledge} once the grant is in force, if the coordinator needs to know. */
  void apply(JsonNode grant, Runnable acknowledge);

  /** Says whether the executor had not registered, and now never will. */
  default boolean cancelStart(String executor) {
    return false;
  }

  /** An executor's container has ended. */
  default void lose(JsonNode executor) {}
}
