package org.apportion.spark;

import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.spark.SparkContext;
import org.apache.spark.rdd.RDD;
import org.apache.spark.rpc.RpcEndpointRef;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;
import org.apache.spark.storage.BlockId;
import org.apache.spark.storage.BlockManagerId;
import org.apache.spark.storage.BlockManagerInfo;
import org.apache.spark.storage.BlockManagerMessages.GetLocations;
import org.apache.spark.storage.BlockManagerMessages.RemoveBlock;
import org.apache.spark.storage.BlockManagerMessages.ReplicateBlock;
import org.apache.spark.storage.BlockStatus;
import org.apache.spark.storage.RDDBlockId;
import org.apache.spark.storage.StorageStatus;
import scala.Option;
import scala.Tuple2;
import scala.reflect.ClassTag$;

/**
 * Moves an executor's cached blocks to its peers, one by one.
 *
 * <p>Spark's own decommissioning would do that too. But it cannot be undone, tells nobody of a copy that is refused,
 * and lets a copy push the peer's own blocks out of memory.
 */
final class CacheMover {
  /** Spark refuses a replication of 40. */
  private static final int MOST_PEERS_TO_AVOID = 37;
  /** For a task that was told where a block is just before its copy arrived. */
  private static final long LINGER_MS = 200;

  private final SparkContext sc;
  private final CoarseGrainedSchedulerBackend backend;
  private final BlockManagers blockManagers;
  /** Of all moves. The peers do not count them as used yet. */
  private final AtomicLong bytesOnTheirWay = new AtomicLong();

  CacheMover(SparkContext sc, BlockManagers blockManagers) {
    this.sc = sc;
    this.blockManagers = blockManagers;
    backend = (CoarseGrainedSchedulerBackend) sc.schedulerBackend();
  }

  /** Says whether all have moved. If {@code allOrNone}, it gives up as soon as it is clear that they will not. */
  boolean move(BlockManagerInfo from, boolean allOrNone) {
    Map<BlockId, Long> blocks = memoryNeeded(from);
    if (allOrNone && blocks.values().stream().mapToLong(Long::longValue).sum() > peersFreeMemory()) {
      return false;
    }
    List<BlockId> copied = new ArrayList<>();
    for (Map.Entry<BlockId, Long> block : blocks.entrySet()) {
      if (copy(from, block.getKey(), block.getValue())) {
        copied.add(block.getKey());
      } else if (allOrNone) {
        break;
      }
    }
    if (!copied.isEmpty()) {
      Session.sleep(LINGER_MS);
    }
    // A peer may have gone, or been cordoned, since it took its copy.
    copied.removeIf(block -> !isOnAPeer(block));
    // A removal waits for the transfers of its block that are under way.
    copied.forEach(block -> from.storageEndpoint().askSync(new RemoveBlock(block), ClassTag$.MODULE$.Object()));
    return copied.size() == blocks.size();
  }

  /** The executor's cached blocks, each with the free memory that a peer must have for it. */
  private Map<BlockId, Long> memoryNeeded(BlockManagerInfo of) {
    Map<BlockId, Long> blocks = new HashMap<>();
    List<RDD<?>> cached = Internals.list(sc.persistentRdds().values());
    if (cached.isEmpty()) {
      return blocks;
    }
    // Otherwise whatever does not fit, or is pushed out, goes to disk.
    boolean needsMemory = cached.stream().anyMatch(rdd -> !rdd.getStorageLevel().useDisk());
    for (StorageStatus storage : sc.env().blockManager().master().getStorageStatus()) {
      if (storage.blockManagerId().equals(of.blockManagerId())) {
        for (Tuple2<BlockId, BlockStatus> block : Internals.<Tuple2<BlockId, BlockStatus>>list(storage.rddBlocks())) {
          Option<RDD<?>> rdd = sc.persistentRdds().get(((RDDBlockId) block._1()).rddId());
          boolean takesMemory = needsMemory && rdd.isDefined() && rdd.get().getStorageLevel().useMemory();
          blocks.put(block._1(), takesMemory ? Math.max(block._2().memSize(), block._2().diskSize()) : 0);
        }
      }
    }
    return blocks;
  }

  private long peersFreeMemory() {
    Collection<BlockManagerInfo> all = blockManagers.byExecutor().values();
    return all.stream().filter(this::isPeer).mapToLong(CacheMover::freeHeap).sum();
  }

  /** At the least. Spark's own figure includes the memory off the heap, which most blocks cannot use. */
  private static long freeHeap(BlockManagerInfo blockManager) {
    return Math.max(0, blockManager.remainingMem() - blockManager.maxOffHeapMem());
  }

  private boolean isPeer(BlockManagerInfo blockManager) {
    return backend.isExecutorActive(blockManager.blockManagerId().executorId());
  }

  private boolean isOnAPeer(BlockId block) {
    return holdersOf(block).stream().anyMatch(holder -> backend.isExecutorActive(holder.executorId()));
  }

  private List<BlockManagerId> holdersOf(BlockId block) {
    RpcEndpointRef master = sc.env().blockManager().master().driverEndpoint();
    return Internals.list(master.askSync(new GetLocations(block), ClassTag$.MODULE$.Object()));
  }

  /** Says whether a peer has the block now. */
  private boolean copy(BlockManagerInfo from, BlockId block, long bytes) {
    long needed = bytesOnTheirWay.addAndGet(bytes);
    try {
      List<BlockManagerId> holders = holdersOf(block);
      List<BlockManagerId> avoided = new ArrayList<>();
      boolean hasTaker = false;
      for (BlockManagerInfo other : blockManagers.byExecutor().values()) {
        if (isPeer(other) && !holders.contains(other.blockManagerId()) && (bytes == 0 || freeHeap(other) >= needed)) {
          hasTaker = true;
        } else if (!other.blockManagerId().isDriver() && !blockManagers.isCordoned(other)) {
          avoided.add(other.blockManagerId());
        }
      }
      return (hasTaker && avoided.size() <= MOST_PEERS_TO_AVOID && replicate(from, block, avoided)) || isOnAPeer(block);
    } finally {
      bytesOnTheirWay.addAndGet(-bytes);
    }
  }

  /** The executor picks any peer that it is not told has the block already. It counts itself among the replicas. */
  private static boolean replicate(BlockManagerInfo from, BlockId block, List<BlockManagerId> avoided) {
    Object request = Internals.create(ReplicateBlock.class, block, Internals.seq(avoided), avoided.size() + 2);
    return Boolean.TRUE.equals(from.storageEndpoint().askSync(request, ClassTag$.MODULE$.Object()));
  }
}
