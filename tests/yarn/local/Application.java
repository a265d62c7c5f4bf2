package localyarn;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ApplicationReport;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.api.records.YarnApplicationState;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.util.Records;

/** One application's attempts. They advance when the client asks for a report, which Spark does until the end. */
final class Application {
  private final Node node;
  private final ApplicationSubmissionContext submission;
  private final ApplicationReport report = Records.newRecord(ApplicationReport.class);
  private final int maxAttempts;
  private int attempt = 1;

  Application(Node node, ApplicationSubmissionContext submission) {
    this.node = node;
    this.submission = submission;
    int allowed = node.conf.getInt(YarnConfiguration.RM_AM_MAX_ATTEMPTS, 2);
    maxAttempts = submission.getMaxAppAttempts() > 0 ? Math.min(submission.getMaxAppAttempts(), allowed) : allowed;
    report.setApplicationId(submission.getApplicationId());
    report.setQueue(submission.getQueue());
    report.setStartTime(System.currentTimeMillis());
    report.setFinalApplicationStatus(FinalApplicationStatus.UNDEFINED);
  }

  synchronized ApplicationReport report() throws IOException {
    if (!isOver()) {
      advance();
    }
    return report;
  }

  /** Returns once its containers have ended. */
  synchronized void kill() {
    try {
      if (node.containers().containsKey(master())) {
        Keeper.stop(node.folder(master()));
      }
      long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(10);
      while (hasContainers() && System.nanoTime() < deadline) {
        LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(50));
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    if (!isOver()) {
      end(YarnApplicationState.KILLED, FinalApplicationStatus.KILLED, "The application was killed.");
    }
  }

  private void advance() throws IOException {
    JsonNode record = node.containers().get(master());
    Path folder = node.folder(master());
    if (record == null) {
      report.setYarnApplicationState(YarnApplicationState.ACCEPTED);
      report.setCurrentApplicationAttemptId(master().getApplicationAttemptId());
      if (node.allocate(master(), submission.getResource()).isPresent()) {
        Launch.start(node, master(), submission.getAMContainerSpec());
      }
    } else if (!Node.hasEnded(record) || hasContainers()) {
      if (Files.exists(folder.resolve(MasterProtocol.REGISTERED))) {
        report.setYarnApplicationState(YarnApplicationState.RUNNING);
      }
    } else if (Files.exists(folder.resolve(MasterProtocol.UNREGISTERED))) {
      String[] outcome = Files.readString(folder.resolve(MasterProtocol.UNREGISTERED)).split("\n", 2);
      end(YarnApplicationState.FINISHED, FinalApplicationStatus.valueOf(outcome[0]), outcome[1]);
    } else if (attempt < maxAttempts) {
      attempt++;
      advance();
    } else {
      String cause = "The last ApplicationMaster exited with %s. See %s".formatted(record.get("exit_status"), folder);
      end(YarnApplicationState.FAILED, FinalApplicationStatus.FAILED, cause);
    }
  }

  private ContainerId master() {
    ApplicationAttemptId id = ApplicationAttemptId.newInstance(submission.getApplicationId(), attempt);
    return ContainerId.newContainerId(id, Node.MASTER);
  }

  private boolean hasContainers() throws IOException {
    String id = submission.getApplicationId().toString();
    return node.containers().values().stream()
        .anyMatch(record -> record.get("application").asText().equals(id) && !Node.hasEnded(record));
  }

  private boolean isOver() {
    return report.getFinalApplicationStatus() != FinalApplicationStatus.UNDEFINED;
  }

  private void end(YarnApplicationState state, FinalApplicationStatus status, String diagnostics) {
    report.setYarnApplicationState(state);
    report.setFinalApplicationStatus(status);
    report.setDiagnostics(diagnostics);
  }
}
