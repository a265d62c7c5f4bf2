package org.apportion.spark;

import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.Collection;
import java.util.Properties;
import org.apache.spark.resource.ResourceProfile;
import org.apache.spark.scheduler.StageInfo;
import org.apache.spark.scheduler.TaskInfo;
import org.apache.spark.storage.RDDInfo;

/** Spark's objects in the protocol's JSON form, for events and snapshots alike. */
final class Json {
  static final ObjectMapper MAPPER = new ObjectMapper();

  private Json() {}

  static ObjectNode object() {
    return MAPPER.createObjectNode();
  }

  /** The field of a oneof, such as {@code {"goodbye":{}}}. */
  static String oneOf(String name, Object json) {
    return "{\"" + name + "\":" + json + "}";
  }

  /** Built by hand, since there are two of these for every task. {@code outcome} may be null. */
  static String task(int stage, int attempt, TaskInfo task, String outcome) {
    return "{\"id\":" + task.taskId()
        + ",\"stage\":" + stage
        + ",\"attempt\":" + attempt
        + ",\"index\":" + task.index()
        + ",\"executor\":" + task.executorId()
        + (task.speculative() ? ",\"speculative\":true" : "")
        + (outcome == null ? "}" : ",\"outcome\":\"" + outcome + "\"}");
  }

  static ObjectNode attempt(int stage, int attempt) {
    return object().put("stage", stage).put("attempt", attempt);
  }

  static ObjectNode stage(int stage, int attempt, int tasks, int profile, boolean barrier) {
    return attempt(stage, attempt).put("tasks", tasks).put("profile", profile).put("barrier", barrier);
  }

  static ObjectNode stage(StageInfo info) {
    boolean barrier = Internals.<RDDInfo>list(info, "rddInfos").stream().anyMatch(RDDInfo::isBarrier);
    return stage(info.stageId(), info.attemptNumber(), info.numTasks(), info.resourceProfileId(), barrier);
  }

  static ObjectNode job(int id, Properties properties, Collection<StageInfo> stages, boolean remoteShuffle) {
    ObjectNode job = object().put("id", id).put("execution", Executions.of(properties));
    for (StageInfo stage : stages) {
      if (stage.shuffleDepId().isDefined()) {
        job.withArray("shuffleStages").addObject()
            .put("stage", stage.stageId())
            .put("shuffle", (Integer) stage.shuffleDepId().get())
            .put("remote", remoteShuffle);
      }
    }
    return job;
  }

  static ObjectNode profile(ResourceProfile profile) {
    ObjectNode json = object().put("id", profile.id());
    ObjectNode executor = json.putObject("executor");
    ObjectNode task = json.putObject("task");
    profile.executorResourcesJMap().forEach((name, request) -> executor.put(name, request.amount()));
    profile.taskResourcesJMap().forEach((name, request) -> task.put(name, request.amount()));
    return json;
  }

  static ObjectNode withNumbers(ObjectNode json, String name, Collection<Integer> numbers) {
    numbers.forEach(json.putArray(name)::add);
    return json;
  }
}
