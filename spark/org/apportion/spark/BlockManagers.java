package org.apportion.spark;

import java.util.HashMap;
import java.util.Map;
import org.apache.spark.SparkContext;
import org.apache.spark.storage.BlockManagerId;
import org.apache.spark.storage.BlockManagerInfo;
import org.apache.spark.storage.BlockManagerMasterEndpoint;
import scala.Tuple2;

/** Spark has no call that reaches one block manager, so this goes to the endpoint that knows them all. */
final class BlockManagers {
  private final SparkContext sc;

  BlockManagers(SparkContext sc) {
    this.sc = sc;
  }

  /** The driver's and the fallback storage's are among them. */
  Map<String, BlockManagerInfo> byExecutor() {
    Map<String, BlockManagerInfo> all = new HashMap<>();
    Internals.<Tuple2<BlockManagerId, BlockManagerInfo>>list(field("blockManagerInfo"))
        .forEach(entry -> all.put(entry._1().executorId(), entry._2()));
    return all;
  }

  boolean isCordoned(BlockManagerInfo blockManager) {
    return cordoned().contains(blockManager.blockManagerId());
  }

  void allowAsPeer(String executor) {
    BlockManagerInfo blockManager = byExecutor().get(executor);
    if (blockManager != null) {
      cordoned().remove(blockManager.blockManagerId());
    }
  }

  @SuppressWarnings("unchecked")
  private scala.collection.mutable.HashSet<BlockManagerId> cordoned() {
    return (scala.collection.mutable.HashSet<BlockManagerId>) field("decommissioningBlockManagerSet");
  }

  private Object field(String name) {
    Class<?> master = BlockManagerMasterEndpoint.class;
    return Internals.get(Internals.endpoint(sc, master.getName()), master, name);
  }
}
