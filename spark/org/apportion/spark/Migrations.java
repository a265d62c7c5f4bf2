package org.apportion.spark;

import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.SparkContext;
import org.apache.spark.rpc.netty.Dispatcher;
import org.apache.spark.rpc.netty.NettyRpcEnv;
import org.apache.spark.scheduler.Stage;
import org.apache.spark.scheduler.Task;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.TaskSetManager;
import org.apache.spark.storage.BlockManagerId;
import org.apache.spark.storage.BlockManagerInfo;
import org.apache.spark.storage.BlockManagerMasterEndpoint;
import org.apache.spark.storage.BlockManagerMessages.DecommissionBlockManager$;
import org.apache.spark.storage.StorageStatus;
import scala.Option;
import scala.Tuple2;
import scala.reflect.ClassTag$;

/**
 * Moves the blocks of cordoned executors to their peers.
 *
 * <p>Spark's own decommissioning makes the executor exit as soon as it has tried, whether or not its blocks arrived,
 * and under the tasks that are still fetching from it. Here only its block manager is decommissioned. The executor
 * goes on serving its shuffle files until Spark locates all of them elsewhere, and until every task that could have
 * looked up the old locations has ended.
 */
final class Migrations implements Runnable {
  private static final long CHECK_EVERY_MS = 200;
  private static final long COPYING = Long.MAX_VALUE;

  private final SparkContext sc;
  private final TaskSchedulerImpl scheduler;
  private final Consumer<String> release;
  /** For each executor, the first task that will not fetch from it. */
  private final Map<String, Long> underWay = new ConcurrentHashMap<>();
  private Thread watcher;

  Migrations(SparkContext sc, Consumer<String> release) {
    this.sc = sc;
    this.release = release;
    scheduler = (TaskSchedulerImpl) sc.taskScheduler();
  }

  /** Says whether the executor's block manager is known. Asking twice does no harm. */
  synchronized boolean start(String executor) {
    BlockManagerInfo blockManager = blockManagers().get(executor);
    if (blockManager == null) {
      return false;
    }
    Session.LOG.info("Migrating the blocks of executor {}", executor);
    blockManager.storageEndpoint().ask(DecommissionBlockManager$.MODULE$, ClassTag$.MODULE$.Object());
    underWay.putIfAbsent(executor, COPYING);
    if (watcher == null) {
      watcher = Session.daemon("migrations", this);
    }
    return true;
  }

  void allowAsPeer(String executor) {
    BlockManagerInfo blockManager = blockManagers().get(executor);
    if (blockManager != null) {
      String leaving = "org$apache$spark$storage$BlockManagerMasterEndpoint$$decommissioningBlockManagerSet";
      Internals.call(masterField(leaving), "remove", blockManager.blockManagerId());
    }
  }

  private Map<String, BlockManagerInfo> blockManagers() {
    Map<String, BlockManagerInfo> byExecutor = new HashMap<>();
    Internals.<Tuple2<BlockManagerId, BlockManagerInfo>>list(masterField("blockManagerInfo"))
        .forEach(entry -> byExecutor.put(entry._1().executorId(), entry._2()));
    return byExecutor;
  }

  /** Spark has no call that reaches one block manager, so this goes to the endpoint that knows them all. */
  private Object masterField(String name) {
    Object dispatcher = Internals.get(sc.env().rpcEnv(), NettyRpcEnv.class, "dispatcher");
    Set<?> endpoints = ((Map<?, ?>) Internals.get(dispatcher, Dispatcher.class, "endpointRefs")).keySet();
    Object master = endpoints.stream().filter(BlockManagerMasterEndpoint.class::isInstance).findAny().get();
    return Internals.get(master, BlockManagerMasterEndpoint.class, name);
  }

  private synchronized boolean isFinished() {
    if (underWay.isEmpty() || sc.isStopped()) {
      watcher = null;
    }
    return watcher == null;
  }

  @Override
  public void run() {
    while (!isFinished()) {
      Session.sleep(CHECK_EVERY_MS);
      try {
        check();
      } catch (Exception e) { // Scala throws checked exceptions without declaring them.
        Session.LOG.debug("Cannot check a migration; trying again", e);
      }
    }
  }

  private void check() {
    underWay.keySet().retainAll(blockManagers().keySet());
    if (underWay.containsValue(COPYING)) {
      Set<Integer> holders = holders();
      underWay.replaceAll((executor, mark) ->
          mark == COPYING && !holders.contains(Internals.executorNumber(executor)) ? forgetOldLocations() : mark);
    }
    underWay.forEach((executor, mark) -> {
      if (mark != COPYING && !hasReaderBefore(mark)) {
        Session.LOG.info("The blocks of executor {} have moved", executor);
        release.accept(executor);
        underWay.remove(executor);
      }
    });
  }

  private Set<Integer> holders() {
    Set<Integer> holders = new HashSet<>();
    if (!sc.env().blockManager().externalShuffleServiceEnabled()) {
      Snapshot.shuffleHolders(sc).values().forEach(holders::addAll);
    }
    for (StorageStatus storage : sc.env().blockManager().master().getStorageStatus()) {
      if (storage.rddBlocks().nonEmpty()) {
        holders.add(Internals.executorNumber(storage.blockManagerId().executorId()));
      }
    }
    return holders;
  }

  /** Executors cache shuffle locations until a task brings a newer epoch. Returns the first task that will. */
  private long forgetOldLocations() {
    MapOutputTrackerMaster tracker = (MapOutputTrackerMaster) sc.env().mapOutputTracker();
    synchronized (scheduler) {
      tracker.incrementEpoch();
      long epoch = tracker.getEpoch();
      for (TaskSetManager taskSet : taskSets()) {
        for (Task<?> task : taskSet.tasks()) {
          task.epoch_$eq(epoch);
        }
      }
      return scheduler.nextTaskId().get();
    }
  }

  private boolean hasReaderBefore(long mark) {
    synchronized (scheduler) {
      for (TaskSetManager taskSet : taskSets()) {
        Option<Stage> stage = sc.dagScheduler().stageIdToStage().get(taskSet.stageId());
        boolean readsShuffle = stage.isDefined() && !Internals.list(stage.get(), "parents").isEmpty();
        if (readsShuffle && Internals.<Long>list(taskSet.runningTasksSet()).stream().anyMatch(task -> task < mark)) {
          return true;
        }
      }
      return false;
    }
  }

  private List<TaskSetManager> taskSets() {
    return Snapshot.taskSetsIn(scheduler.rootPool());
  }
}
