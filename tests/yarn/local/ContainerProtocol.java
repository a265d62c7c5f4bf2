package localyarn;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.yarn.api.protocolrecords.StartContainerRequest;
import org.apache.hadoop.yarn.api.protocolrecords.StartContainersRequest;
import org.apache.hadoop.yarn.api.protocolrecords.StartContainersResponse;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.Token;

/** What a NodeManager answers to an ApplicationMaster. */
final class ContainerProtocol {
  private final Node node;

  ContainerProtocol(Node node) {
    this.node = node;
  }

  /** A request to start a container names it only by its token. */
  static Token token(ContainerId id) {
    return Token.newInstance(id.toString().getBytes(UTF_8), "local", new byte[0], Node.ID.toString());
  }

  public StartContainersResponse startContainers(StartContainersRequest requests) throws IOException {
    List<ContainerId> started = new ArrayList<>();
    for (StartContainerRequest request : requests.getStartContainerRequests()) {
      ContainerId id = ContainerId.fromString(UTF_8.decode(request.getContainerToken().getIdentifier()).toString());
      Launch.start(node, id, request.getContainerLaunchContext());
      started.add(id);
    }
    return StartContainersResponse.newInstance(Map.of(), started, Map.of());
  }
}
