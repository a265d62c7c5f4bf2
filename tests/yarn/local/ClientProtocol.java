package localyarn;

import java.io.IOException;
import java.nio.file.Files;
import org.apache.hadoop.util.ShutdownHookManager;
import org.apache.hadoop.yarn.api.protocolrecords.GetApplicationReportRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetApplicationReportResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetClusterMetricsRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetClusterMetricsResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetNewApplicationRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetNewApplicationResponse;
import org.apache.hadoop.yarn.api.protocolrecords.KillApplicationRequest;
import org.apache.hadoop.yarn.api.protocolrecords.KillApplicationResponse;
import org.apache.hadoop.yarn.api.protocolrecords.SubmitApplicationRequest;
import org.apache.hadoop.yarn.api.protocolrecords.SubmitApplicationResponse;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.YarnClusterMetrics;

/** What a ResourceManager answers to a client, which submits one application. */
final class ClientProtocol {
  /** After Spark's own hooks, which stop the context in good order. */
  private static final int LAST = 0;

  private final Node node;
  private volatile Application application;

  ClientProtocol(Node node) {
    this.node = node;
  }

  public GetClusterMetricsResponse getClusterMetrics(GetClusterMetricsRequest request) {
    return GetClusterMetricsResponse.newInstance(YarnClusterMetrics.newInstance(1));
  }

  public GetNewApplicationResponse getNewApplication(GetNewApplicationRequest request) throws IOException {
    ApplicationId id = ApplicationId.newInstance(System.currentTimeMillis(), (int) ProcessHandle.current().pid());
    Files.createDirectories(node.folder(id));
    return GetNewApplicationResponse.newInstance(id, null, node.largestContainer());
  }

  public SubmitApplicationResponse submitApplication(SubmitApplicationRequest request) {
    application = new Application(node, request.getApplicationSubmissionContext());
    ShutdownHookManager.get().addShutdownHook(application::kill, LAST);
    return SubmitApplicationResponse.newInstance();
  }

  public GetApplicationReportResponse getApplicationReport(GetApplicationReportRequest request) throws IOException {
    return GetApplicationReportResponse.newInstance(application.report());
  }

  public KillApplicationResponse forceKillApplication(KillApplicationRequest request) {
    application.kill();
    return KillApplicationResponse.newInstance(true);
  }
}
