package org.apportion.spark;

import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.ShuffleStatus;
import org.apache.spark.SparkContext;
import org.apache.spark.rdd.LocalRDDCheckpointData;
import org.apache.spark.rdd.RDD;
import org.apache.spark.resource.ResourceProfile;
import org.apache.spark.resource.ResourceProfileManager;
import org.apache.spark.scheduler.ActiveJob;
import org.apache.spark.scheduler.DAGScheduler;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.scheduler.Schedulable;
import org.apache.spark.scheduler.Stage;
import org.apache.spark.scheduler.StageInfo;
import org.apache.spark.scheduler.TaskInfo;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.TaskSetManager;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;
import org.apache.spark.storage.BlockId;
import org.apache.spark.storage.BlockStatus;
import org.apache.spark.storage.RDDBlockId;
import org.apache.spark.storage.StorageStatus;
import scala.Option;
import scala.Tuple2;

/**
 * The driver's state, read from Spark's own structures and not from events, which may have been dropped.
 *
 * <p>The DAG scheduler's collections have no lock. Reading one while it changes may throw, and the caller then
 * tries again.
 */
final class Snapshot {
  private static final int CHUNK_CHARS = 1 << 20;
  private static final String RECOVERY_MODE = "spark.kubernetes.allocation.recoveryMode.enabled";

  private final SparkContext sc;
  private final Sources sources;
  private final List<String> chunks = new ArrayList<>();
  private final Map<String, List<String>> lists = new LinkedHashMap<>();
  private int chars;

  /** Spark's next task id. */
  long nextTask;
  /** Whether work is under way, so that the state may change with no event saying so. */
  boolean busy;

  /** What the plugin keeps track of, because Spark does not. */
  interface Sources {
    Executions executions();

    List<ObjectNode> waitingBarriers();

    boolean holdsState(int executor);

    /** The total that the application has asked for by itself, or null. */
    Integer executorsRequested();
  }

  private Snapshot(SparkContext sc, Sources sources) {
    this.sc = sc;
    this.sources = sources;
  }

  static Snapshot take(SparkContext sc, Sources sources, boolean eventsWereLost) {
    Snapshot snapshot = new Snapshot(sc, sources);
    // First, so that a job which stops waiting meanwhile is seen in one place or the other.
    sources.waitingBarriers().forEach(stage -> snapshot.addWork("waitingBarriers", stage));
    snapshot.readTasksAndExecutors();
    // After the stages and executors, so that no profile of theirs is missing.
    snapshot.readProfiles();
    snapshot.readJobs();
    Set<Integer> shuffles = snapshot.readShuffles();
    snapshot.readCache();
    // A lost event may have tied any shuffle to any execution.
    sources.executions().open(eventsWereLost ? shuffles : Collections.emptySet()).forEach((id, needed) ->
        snapshot.addWork("executions", Json.withNumbers(Json.object().put("id", id), "shuffles", needed)));
    snapshot.endChunk(false);
    return snapshot;
  }

  List<String> lines() {
    return chunks;
  }

  private void add(String list, Object json) {
    String text = json.toString();
    lists.computeIfAbsent(list, name -> new ArrayList<>()).add(text);
    chars += text.length();
    if (chars > CHUNK_CHARS) {
      endChunk(true);
    }
  }

  private void addWork(String list, Object json) {
    busy = true;
    add(list, json);
  }

  private void endChunk(boolean more) {
    StringBuilder chunk = new StringBuilder("{\"chunk\":" + chunks.size() + ",\"more\":" + more);
    chunk.append(",\"nextTask\":").append(nextTask);
    chunk.append(",\"executorsRequested\":").append(sources.executorsRequested());
    chunk.append(",\"oneTaskEach\":").append(isInRecoveryMode());
    lists.forEach((name, items) -> chunk.append(",\"" + name + "\":[" + String.join(",", items) + "]"));
    chunks.add(Json.oneOf("snapshot", chunk.append('}')));
    lists.clear();
    chars = 0;
  }

  /** From 4.2, Spark turns this on by itself when an executor has run out of memory. */
  private boolean isInRecoveryMode() {
    boolean exists = sc.master().startsWith("k8s") && !sc.version().matches("(3|4\\.[01])\\..*");
    return exists && sc.conf().getBoolean(RECOVERY_MODE, false);
  }

  /** Copies under the scheduler's lock, and does all other work after it. */
  private void readTasksAndExecutors() {
    TaskSchedulerImpl scheduler = (TaskSchedulerImpl) sc.taskScheduler();
    CoarseGrainedSchedulerBackend backend = (CoarseGrainedSchedulerBackend) sc.schedulerBackend();
    // First, so that a stage which reaches the scheduler meanwhile is seen in one place or the other.
    List<Stage> announced = Internals.list(sc.dagScheduler().runningStages());
    List<TaskSetCopy> taskSets = new ArrayList<>();
    List<ObjectNode> executors = new ArrayList<>();
    synchronized (scheduler) {
      nextTask = scheduler.nextTaskId().get();
      for (TaskSetManager taskSet : taskSetsIn(scheduler.rootPool())) {
        taskSets.add(new TaskSetCopy(taskSet, scheduler.unschedulableTaskSetToExpiryTime().contains(taskSet)));
      }
      synchronized (backend) {
        for (String id : Internals.<String>list(backend, "getExecutorIds")) {
          Option<String> host = scheduler.executorIdToHost().get(id);
          executors.add(Json.object()
              .put("id", Internals.executorNumber(id))
              .put("host", host.isDefined() ? host.get() : "")
              .put("profile", backend.getExecutorResourceProfileId(id))
              .put("holdsState", sources.holdsState(Internals.executorNumber(id)))
              .put("draining", backend.executorsPendingDecommission().contains(id))
              .put("released", backend.executorsPendingToRemove().contains(id)));
        }
      }
    }
    executors.forEach(executor -> add("executors", executor));

    Set<List<Integer>> scheduled = new HashSet<>();
    for (TaskSetCopy taskSet : taskSets) {
      scheduled.add(Arrays.asList(taskSet.stage, taskSet.attempt));
      taskSet.running.forEach(task -> addWork("running", Json.task(taskSet.stage, taskSet.attempt, task, null)));
      if (!taskSet.zombie) {
        addWork("stages", taskSet.state());
      }
    }
    // Spark announces a stage before it builds the tasks, which can take seconds.
    for (Stage stage : announced) {
      StageInfo info = stage.latestInfo();
      boolean open = info.submissionTime().isDefined() && info.completionTime().isEmpty();
      if (open && !scheduled.contains(Arrays.asList(info.stageId(), info.attemptNumber()))) {
        ObjectNode state = Json.object().set("stage", Json.stage(info));
        state.putArray("pending").addObject().put("end", info.numTasks());
        addWork("stages", state);
      }
    }
  }

  /**
   * Spark takes a task off its executor before it has fetched and handled the result. Until then, the task is lost
   * with that executor. The caller holds the scheduler's lock.
   */
  private static List<TaskInfo> unfinishedTasks(TaskSetManager taskSet) {
    List<TaskInfo> tasks = Internals.list(taskSet.taskInfos().values());
    tasks.removeIf(TaskInfo::finished);
    return tasks;
  }

  /** The caller holds the scheduler's lock. */
  static Set<String> executorsWithUnfinishedTasks(TaskSchedulerImpl scheduler) {
    Set<String> executors = new HashSet<>();
    for (TaskSetManager taskSet : taskSetsIn(scheduler.rootPool())) {
      unfinishedTasks(taskSet).forEach(task -> executors.add(task.executorId()));
    }
    return executors;
  }

  /** Spark's own sorted queue leaves out those that have no task left to start. */
  static List<TaskSetManager> taskSetsIn(Schedulable pool) {
    if (pool instanceof TaskSetManager) {
      return Collections.singletonList((TaskSetManager) pool);
    }
    List<TaskSetManager> all = new ArrayList<>();
    pool.schedulableQueue().forEach(child -> all.addAll(taskSetsIn(child)));
    return all;
  }

  private static final class TaskSetCopy {
    final int stage;
    final int attempt;
    final boolean zombie;
    final List<TaskInfo> running;
    private final TaskSetManager taskSet;
    private final boolean unschedulable;
    private final boolean[] successful;
    private final int[] copiesRunning;
    private final List<Integer> pendingCopies;

    TaskSetCopy(TaskSetManager taskSet, boolean unschedulable) {
      this.taskSet = taskSet;
      this.unschedulable = unschedulable;
      stage = taskSet.stageId();
      attempt = taskSet.taskSet().stageAttemptId();
      zombie = taskSet.isZombie();
      successful = taskSet.successful().clone();
      copiesRunning = taskSet.copiesRunning().clone();
      pendingCopies = Internals.list(taskSet.speculatableTasks());
      running = unfinishedTasks(taskSet);
    }

    private boolean isPending(int index) {
      return index < successful.length && !successful[index] && copiesRunning[index] == 0;
    }

    ObjectNode state() {
      int profile = taskSet.taskSet().resourceProfileId();
      ObjectNode state = Json.object().put("unschedulable", unschedulable);
      state.set("stage", Json.stage(stage, attempt, successful.length, profile, taskSet.isBarrier()));
      ArrayNode pending = state.putArray("pending");
      for (int index = 0; index < successful.length; index++) {
        int start = index;
        while (isPending(index)) {
          index++;
        }
        if (index > start) {
          pending.addObject().put("start", start).put("end", index);
        }
      }
      pendingCopies.removeIf(index -> successful[index]);
      return Json.withNumbers(state, "pendingCopies", pendingCopies);
    }
  }

  private void readProfiles() {
    Object all = Internals.get(
        sc.resourceProfileManager(), ResourceProfileManager.class, "resourceProfileIdToResourceProfile");
    for (Tuple2<Object, ResourceProfile> entry : Internals.<Tuple2<Object, ResourceProfile>>list(all)) {
      add("profiles", Json.profile(entry._2()));
    }
  }

  private void readJobs() {
    DAGScheduler dag = sc.dagScheduler();
    for (ActiveJob job : Internals.<ActiveJob>list(dag.activeJobs())) {
      List<StageInfo> stages = new ArrayList<>();
      for (Object stage : Internals.list(dag.jobIdToStageIds().apply(job.jobId()))) {
        stages.add(dag.stageIdToStage().apply(stage).latestInfo());
      }
      addWork("jobs", Json.job(job.jobId(), job.properties(), stages, Hello.remoteShuffle(sc)));
    }
  }

  /** Returns their ids. */
  private Set<Integer> readShuffles() {
    Map<Integer, Set<Integer>> shuffles = shuffleHolders(sc);
    shuffles.forEach((id, holders) ->
        add("shuffles", Json.withNumbers(Json.object().put("id", id), "executors", holders)));
    return shuffles.keySet();
  }

  /** The executors that hold each shuffle's files. */
  static Map<Integer, Set<Integer>> shuffleHolders(SparkContext sc) {
    Map<Integer, Set<Integer>> shuffles = new HashMap<>();
    if (Hello.remoteShuffle(sc)) {
      return shuffles;
    }
    Object statuses = ((MapOutputTrackerMaster) sc.env().mapOutputTracker()).shuffleStatuses();
    for (Tuple2<Integer, ShuffleStatus> shuffle : Internals.<Tuple2<Integer, ShuffleStatus>>list(statuses)) {
      Set<Integer> holders = new HashSet<>();
      for (MapStatus output : shuffle._2().mapStatuses()) {
        holders.add(output == null ? -1 : Internals.executorNumber(output.location().executorId()));
      }
      holders.remove(-1);
      shuffles.put(shuffle._1(), holders);
    }
    return shuffles;
  }

  private void readCache() {
    for (Tuple2<Integer, RDD<?>> rdd : Internals.<Tuple2<Integer, RDD<?>>>list(sc.persistentRdds())) {
      if (isLocalCheckpoint(sc, rdd._1())) {
        add("checkpoints", rdd._1());
      }
    }
    if (sc.persistentRdds().isEmpty()) {
      return;
    }
    for (StorageStatus storage : sc.env().blockManager().master().getStorageStatus()) {
      int executor = Internals.executorNumber(storage.blockManagerId().executorId());
      Map<List<Object>, ObjectNode> groups = new HashMap<>();
      for (Tuple2<BlockId, BlockStatus> block : Internals.<Tuple2<BlockId, BlockStatus>>list(storage.rddBlocks())) {
        RDDBlockId id = (RDDBlockId) block._1();
        boolean onDisk = block._2().diskSize() > 0;
        groups.computeIfAbsent(
                Arrays.asList(id.rddId(), onDisk),
                key -> Json.object().put("executor", executor).put("rdd", id.rddId()).put("onDisk", onDisk))
            .withArray("partitions").add(id.splitIndex());
      }
      if (executor >= 0) {
        groups.values().forEach(blocks -> add("blocks", blocks));
      }
    }
  }

  static boolean isLocalCheckpoint(SparkContext sc, int id) {
    Option<RDD<?>> rdd = sc.persistentRdds().get(id);
    Option<?> checkpoint = rdd.isDefined() ? rdd.get().checkpointData() : Option.empty();
    return checkpoint.isDefined() && checkpoint.get() instanceof LocalRDDCheckpointData;
  }
}
