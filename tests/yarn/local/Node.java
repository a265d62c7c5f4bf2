package localyarn;

import static java.nio.file.StandardOpenOption.CREATE;
import static java.nio.file.StandardOpenOption.WRITE;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** The cluster's one node: its settings, and its memory, which all JVMs with the same state folder share. */
final class Node {
  static final NodeId ID = NodeId.newInstance("localhost", 1);
  /** An ApplicationMaster's container is the first of its attempt. */
  static final long MASTER = 1;

  private static final String STATE = "localyarn.state";
  private static final List<String> PASSED_ON =
      List.of("HOME", "JOB_INPUT", "LANG", "PATH", "PYSPARK_PYTHON", "SPARK_HOME", "TMPDIR");
  private static final ObjectMapper MAPPER = new ObjectMapper();

  final Configuration conf;
  private final Path state;
  private final Path records;

  Node(Configuration conf) {
    this.conf = conf;
    state = Path.of(Objects.requireNonNull(conf.get(STATE), STATE + " must name a folder")).toAbsolutePath();
    records = state.resolve("containers.jsonl");
  }

  Path folder(ApplicationId application) {
    return state.resolve(application.toString());
  }

  Path folder(ContainerId container) {
    return folder(container.getApplicationAttemptId().getApplicationId()).resolve(container.toString());
  }

  Resource largestContainer() {
    return Resource.newInstance(conf.getInt(YarnConfiguration.RM_SCHEDULER_MAXIMUM_ALLOCATION_MB, 8192), 64);
  }

  /** Each container's latest record. */
  Map<ContainerId, JsonNode> containers() throws IOException {
    String text = Files.exists(records) ? Files.readString(records) : "";
    Map<ContainerId, JsonNode> latest = new LinkedHashMap<>();
    for (String line : text.substring(0, text.lastIndexOf('\n') + 1).lines().toList()) {
      JsonNode record = MAPPER.readTree(line);
      latest.put(ContainerId.fromString(record.get("container").asText()), record);
    }
    return latest;
  }

  static boolean hasEnded(JsonNode record) {
    return record.has("exit_status");
  }

  /** Returns what was reserved, or nothing if there is no room. The container does not outlive this JVM. */
  Optional<Resource> allocate(ContainerId id, Resource wanted) throws IOException {
    long step = conf.getLong(YarnConfiguration.RM_SCHEDULER_MINIMUM_ALLOCATION_MB, 1024);
    long total = conf.getLong(YarnConfiguration.NM_PMEM_MB, -1);
    long reserved = (wanted.getMemorySize() + step - 1) / step * step;
    ObjectNode fields = MAPPER.createObjectNode()
        .put("application", id.getApplicationAttemptId().getApplicationId().toString())
        .put("attempt", id.getApplicationAttemptId().getAttemptId())
        .put("container", id.toString())
        .put("master", id.getContainerId() == MASTER)
        .put("requested_mib", wanted.getMemorySize())
        .put("reserved_mib", reserved)
        .put("cores", wanted.getVirtualCores());
    synchronized (Node.class) {
      try (FileChannel lock = FileChannel.open(state.resolve("lock"), CREATE, WRITE)) {
        lock.lock();
        if (total >= 0 && usedMemory() + reserved > total) {
          return Optional.empty();
        }
        Keeper.start(folder(id), records, fields, environment());
      }
    }
    return Optional.of(Resource.newInstance(reserved, wanted.getVirtualCores()));
  }

  private long usedMemory() throws IOException {
    return containers().values().stream()
        .filter(record -> !hasEnded(record))
        .mapToLong(record -> record.get("reserved_mib").asLong())
        .sum();
  }

  /** As on a real node, a container sees little of the environment that its application was submitted in. */
  private Map<String, String> environment() {
    Map<String, String> passed = new LinkedHashMap<>(System.getenv());
    passed.keySet().removeIf(name ->
        !PASSED_ON.contains(name) && !conf.getTrimmedStringCollection("localyarn.environment").contains(name));
    return passed;
  }
}
