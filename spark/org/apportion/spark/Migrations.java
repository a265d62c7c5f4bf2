package org.apportion.spark;

import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.function.Consumer;
import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.Stage;
import org.apache.spark.scheduler.Task;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.TaskSetManager;
import org.apache.spark.storage.BlockManagerInfo;
import org.apache.spark.storage.BlockManagerMessages.DecommissionBlockManager$;
import org.apache.spark.util.ThreadUtils;
import scala.Option;
import scala.reflect.ClassTag$;

/**
 * Moves the blocks of cordoned executors to their peers: first the cache, which may be refused, and then shuffle files.
 *
 * <p>Spark's own decommissioning makes the executor exit as soon as it has tried, whether or not its blocks arrived,
 * and under the tasks that are still fetching from it. Here only its block manager is decommissioned. The executor
 * goes on serving its shuffle files until Spark locates all of them elsewhere, and until every task that could have
 * looked up the old locations has ended.
 */
final class Migrations implements Runnable {
  private static final long CHECK_EVERY_MS = 200;
  private static final long COPYING = Long.MAX_VALUE;
  private static final int CACHES_AT_ONCE = 8;

  private final SparkContext sc;
  private final TaskSchedulerImpl scheduler;
  private final BlockManagers blockManagers;
  private final CacheMover cacheMover;
  private final Consumer<String> release;
  private final Consumer<String> decline;
  private final ExecutorService workers = ThreadUtils.newDaemonCachedThreadPool("apportion-cache", CACHES_AT_ONCE, 10);
  /** From their start until they are declined, are over, or their executor has gone. */
  private final Set<String> begun = ConcurrentHashMap.newKeySet();
  /** Those whose block manager is decommissioned, each with the first task that will not fetch from it. */
  private final Map<String, Long> underWay = new ConcurrentHashMap<>();
  private Thread watcher;

  Migrations(SparkContext sc, BlockManagers blockManagers, Consumer<String> release, Consumer<String> decline) {
    this.sc = sc;
    this.blockManagers = blockManagers;
    this.release = release;
    this.decline = decline;
    scheduler = (TaskSchedulerImpl) sc.taskScheduler();
    cacheMover = new CacheMover(sc, blockManagers);
  }

  /** Says whether the executor's block manager is known. Asking twice does no harm. */
  boolean start(String executor, boolean keepsCache) {
    BlockManagerInfo blockManager = blockManagers.byExecutor().get(executor);
    if (blockManager != null && begun.add(executor)) {
      Session.LOG.info("Migrating the blocks of executor {}", executor);
      workers.execute(() -> migrate(executor, blockManager, keepsCache));
    }
    return blockManager != null;
  }

  /** If so, the executor must get no task: one that stored a block would fail. */
  boolean hasBegun(String executor) {
    return begun.contains(executor);
  }

  /** For an executor that has gone. Says whether its migration was under way. */
  boolean abandon(String executor) {
    return begun.remove(executor);
  }

  private void migrate(String executor, BlockManagerInfo blockManager, boolean keepsCache) {
    boolean hasMoved = false;
    try {
      // A task that began just before the cordon may yet cache a block.
      while (keepsCache && busyExecutors().contains(executor) && !sc.isStopped()) {
        Session.sleep(CHECK_EVERY_MS);
      }
      hasMoved = sc.conf().getBoolean("spark.storage.decommission.rddBlocks.enabled", true)
          && cacheMover.move(blockManager, keepsCache);
    } catch (Exception e) { // Scala throws checked exceptions without declaring them.
      Session.LOG.warn("Cannot move the cached blocks of executor {}: {}", executor, e.toString());
    }
    if (hasMoved || !keepsCache) {
      moveShuffles(executor, blockManager);
    } else {
      Session.LOG.warn("Executor {} keeps its cached blocks, since the other executors cannot take them.", executor);
      begun.remove(executor);
      decline.accept(executor);
    }
  }

  private synchronized void moveShuffles(String executor, BlockManagerInfo blockManager) {
    blockManager.storageEndpoint().ask(DecommissionBlockManager$.MODULE$, ClassTag$.MODULE$.Object());
    underWay.put(executor, COPYING);
    if (watcher == null) {
      watcher = Session.daemon("migrations", this);
    }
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
    Set<String> alive = blockManagers.byExecutor().keySet();
    underWay.keySet().retainAll(alive);
    if (underWay.containsValue(COPYING)) {
      // One that is about to be lost may still run tasks, and so write more files.
      Set<String> busy = busyExecutors();
      Set<Integer> holders = shuffleHolders();
      underWay.replaceAll((executor, mark) -> {
        boolean isEmpty = !busy.contains(executor) && !holders.contains(Internals.executorNumber(executor));
        return mark == COPYING && isEmpty ? forgetOldLocations() : mark;
      });
    }
    underWay.forEach((executor, mark) -> {
      if (mark != COPYING && !hasReaderBefore(mark)) {
        Session.LOG.info("The blocks of executor {} have moved", executor);
        begun.remove(executor);
        release.accept(executor);
        underWay.remove(executor);
      }
    });
  }

  private Set<String> busyExecutors() {
    synchronized (scheduler) {
      return Snapshot.executorsWithUnfinishedTasks(scheduler);
    }
  }

  private Set<Integer> shuffleHolders() {
    Set<Integer> holders = new HashSet<>();
    if (!sc.env().blockManager().externalShuffleServiceEnabled()) {
      Snapshot.shuffleHolders(sc).values().forEach(holders::addAll);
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
