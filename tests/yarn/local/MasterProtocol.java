package localyarn;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateRequest;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.protocolrecords.FinishApplicationMasterRequest;
import org.apache.hadoop.yarn.api.protocolrecords.FinishApplicationMasterResponse;
import org.apache.hadoop.yarn.api.protocolrecords.RegisterApplicationMasterRequest;
import org.apache.hadoop.yarn.api.protocolrecords.RegisterApplicationMasterResponse;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerState;
import org.apache.hadoop.yarn.api.records.ContainerStatus;
import org.apache.hadoop.yarn.api.records.NMToken;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.util.Records;

/** What a ResourceManager answers to an ApplicationMaster. */
final class MasterProtocol {
  /** Files in the ApplicationMaster's folder, for the client. The second has the final status, then diagnostics. */
  static final String REGISTERED = "registered";
  static final String UNREGISTERED = "unregistered";

  private final Node node;
  private final ContainerId master = ContainerId.fromString(System.getenv("CONTAINER_ID"));
  /** Spark gives each resource profile a priority of its own. */
  private final Map<Priority, ResourceRequest> asks = new TreeMap<>();
  private final Set<ContainerId> held = new HashSet<>();
  private long lastNumber = Node.MASTER;

  MasterProtocol(Node node) {
    this.node = node;
  }

  public RegisterApplicationMasterResponse registerApplicationMaster(RegisterApplicationMasterRequest request)
      throws IOException {
    Files.createFile(node.folder(master).resolve(REGISTERED));
    return RegisterApplicationMasterResponse.newInstance(
        null, node.largestContainer(), Map.of(), null, List.of(), "default", List.of());
  }

  public FinishApplicationMasterResponse finishApplicationMaster(FinishApplicationMasterRequest request)
      throws IOException {
    String outcome = request.getFinalApplicationStatus() + "\n" + request.getDiagnostics();
    Files.writeString(node.folder(master).resolve(UNREGISTERED), outcome);
    return FinishApplicationMasterResponse.newInstance(true);
  }

  public synchronized AllocateResponse allocate(AllocateRequest request) throws IOException {
    for (ContainerId released : request.getReleaseList()) {
      Keeper.stop(node.folder(released));
    }
    // An ask replaces the one before it. Those for a host or a rack are counted in the one for any place.
    for (ResourceRequest ask : request.getAskList()) {
      if (ResourceRequest.isAnyLocation(ask.getResourceName())) {
        asks.put(ask.getPriority(), ResourceRequest.clone(ask));
      }
    }
    AllocateResponse response = Records.newRecord(AllocateResponse.class);
    response.setResponseId(request.getResponseId() + 1);
    response.setNumClusterNodes(1);
    response.setNMTokens(List.of(NMToken.newInstance(Node.ID, ContainerProtocol.token(master))));
    response.setCompletedContainersStatuses(takeCompleted());
    response.setAllocatedContainers(fillAsks());
    return response;
  }

  private List<ContainerStatus> takeCompleted() throws IOException {
    List<ContainerStatus> completed = new ArrayList<>();
    for (Map.Entry<ContainerId, JsonNode> container : node.containers().entrySet()) {
      if (Node.hasEnded(container.getValue()) && held.remove(container.getKey())) {
        int status = container.getValue().get("exit_status").asInt();
        completed.add(ContainerStatus.newInstance(container.getKey(), ContainerState.COMPLETE, "", status));
      }
    }
    return completed;
  }

  private List<Container> fillAsks() throws IOException {
    List<Container> allocated = new ArrayList<>();
    for (ResourceRequest ask : asks.values()) {
      while (ask.getNumContainers() > 0) {
        ContainerId id = ContainerId.newContainerId(master.getApplicationAttemptId(), lastNumber + 1);
        Optional<Resource> reserved = node.allocate(id, ask.getCapability());
        if (reserved.isEmpty()) {
          break;
        }
        lastNumber++;
        held.add(id);
        ask.setNumContainers(ask.getNumContainers() - 1);
        allocated.add(Container.newInstance(
            id, Node.ID, Node.ID.toString(), reserved.get(), ask.getPriority(), ContainerProtocol.token(id)));
      }
    }
    return allocated;
  }
}
