package org.apportion.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;

/** What differs between the modes. */
interface Cluster {
  /** Adds the mode, and what goes with it. */
  void describe(ObjectNode hello);

  default void welcome(JsonNode welcome) {}

  /** Calls {@code acknowledge} once the grant is in force, if the coordinator needs to know. */
  default void apply(JsonNode grant, Runnable acknowledge) {}

  /** If so, the application is never changed, held up or failed. */
  default boolean onlyObserves() {
    return false;
  }

  /** Says whether the executor had not registered, and now never will. */
  default boolean cancelStart(String executor) {
    return false;
  }

  /** An executor's container has ended. */
  default void lose(JsonNode executor) {}
}
