package org.apportion.spark;

import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.spark.ExceptionFailure;
import org.apache.spark.ExecutorLostFailure;
import org.apache.spark.FetchFailed;
import org.apache.spark.TaskEndReason;
import org.apache.spark.scheduler.JobFailed;
import org.apache.spark.scheduler.SparkListenerJobEnd;
import org.apache.spark.util.ShutdownHookManager;
import scala.Option;

/**
 * Whether the application has failed. Spark stops its context without saying.
 *
 * <p>If the JVM is exiting, how it came to tells. A context that the application stops by itself has failed if its last
 * job has. Only the class of an exception is told, since its message may hold data or secrets.
 */
final class Outcome {
  private static final String CANCELLED = "(?s)(\\[SPARK_JOB_CANCELLED\\] )?Job \\d+ cancelled.*";
  private static final String EXITED_WITH_ERROR = "its driver exited with an error";
  /** Null if it has ended, or has another name. */
  private static final Thread MAIN = thread("main");

  private static volatile String uncaught = "";

  private volatile String lastTaskFailure = "";
  private volatile String lastJobFailure = "";
  private volatile boolean hasErrorCode;

  static {
    if (MAIN != null) {
      Thread.UncaughtExceptionHandler usual = MAIN.getUncaughtExceptionHandler();
      MAIN.setUncaughtExceptionHandler((thread, error) -> {
        uncaught = "its driver threw " + error.getClass().getName();
        usual.uncaughtException(thread, error);
      });
    }
  }

  void noteTaskEnd(TaskEndReason reason) {
    if (reason instanceof ExceptionFailure) {
      lastTaskFailure = ", after a task threw " + ((ExceptionFailure) reason).className();
    } else if (reason instanceof ExecutorLostFailure && ((ExecutorLostFailure) reason).exitCausedByApp()) {
      String cause = ((ExecutorLostFailure) reason).reason().getOrElse(() -> "");
      lastTaskFailure = ", after a task lost its executor: " + cause;
    } else if (reason instanceof FetchFailed) {
      lastTaskFailure = ", after a task could not fetch shuffle files";
    }
  }

  void noteJobEnd(SparkListenerJobEnd event) {
    if (!(event.jobResult() instanceof JobFailed)) {
      lastJobFailure = "";
    } else if (!String.valueOf(((JobFailed) event.jobResult()).exception().getMessage()).matches(CANCELLED)) {
      lastJobFailure = "job " + event.jobId() + " was aborted" + lastTaskFailure;
    }
    lastTaskFailure = "";
  }

  void noteExitCode(Option<?> code) {
    hasErrorCode = code.isDefined() && !code.get().equals(0);
  }

  /** Empty unless it has failed. Call it on the thread that stops the context. */
  String failure() {
    if (Thread.currentThread().getName().equals("YARN application state monitor")) {
      return "YARN has ended it";
    }
    if (hasErrorCode || (System.getenv("CONTAINER_ID") != null && hasFailedInApplicationMaster())) {
      return lastJobFailure.isEmpty() ? EXITED_WITH_ERROR : lastJobFailure;
    }
    if (!ShutdownHookManager.inShutdown() || MAIN == null) {
      return lastJobFailure;
    }
    if (thread("SIGTERM handler") != null || thread("SIGINT handler") != null) {
      return "its driver was stopped by a signal";
    }
    List<String> calls =
        Arrays.stream(MAIN.getStackTrace()).map(StackTraceElement::getMethodName).collect(Collectors.toList());
    // spark-submit exits from here only to pass on the status of a Python or R program that has failed.
    boolean exitsWithError = calls.contains("exit") && calls.contains("doSubmit") && !calls.contains("runMain");
    String ownFailure = exitsWithError ? EXITED_WITH_ERROR : uncaught;
    if (ownFailure.isEmpty()) {
      return MAIN.isAlive() ? lastJobFailure : "";
    }
    return lastJobFailure.isEmpty() ? ownFailure : lastJobFailure;
  }

  /** In YARN's cluster mode, that runs the program on a thread of its own, and catches its errors. */
  private static boolean hasFailedInApplicationMaster() {
    try {
      Class<?> companion = Class.forName("org.apache.spark.deploy.yarn.ApplicationMaster$");
      Object master = Internals.get(Internals.get(null, companion, "MODULE$"), companion, "master");
      return master != null
          && (Boolean) Internals.get(master, master.getClass(), "finished")
          && Internals.get(master, master.getClass(), "finalStatus").toString().equals("FAILED");
    } catch (ClassNotFoundException builtWithoutYarn) {
      return false;
    }
  }

  private static Thread thread(String name) {
    return Thread.getAllStackTraces().keySet().stream().filter(it -> it.getName().equals(name)).findAny().orElse(null);
  }
}
