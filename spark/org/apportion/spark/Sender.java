package org.apportion.spark;

import java.io.IOException;
import java.util.concurrent.TimeUnit;
import org.apache.spark.SparkContext;

/** The one thread that writes to the agent, which keeps events and snapshots in order. */
final class Sender implements Runnable {
  /** Lets events gather into batches. Decisions are made only every 100 ms. */
  private static final long LINGER_MS = 25;
  private static final long IDLE_CHECK_MS = 500;
  private static final long SNAPSHOT_EVERY = TimeUnit.SECONDS.toNanos(10);
  private static final long LEAST_SNAPSHOT_GAP = TimeUnit.MILLISECONDS.toNanos(200);
  /** Snapshots take no more than one part in this many of the time, however large the application. */
  private static final int SNAPSHOT_SHARE = 20;

  private final SparkContext sc;
  private final Outbox outbox;
  private final Reporter reporter;
  private final Executions executions;
  private final Barriers barriers;

  private volatile Agent agent;
  private volatile boolean stopping;
  private volatile boolean snapshotWanted;
  /** How many events had been lost at the last snapshot, and Spark's next task id when that last rose. */
  private volatile long lossesCovered;
  private volatile long blindBefore;

  private boolean changed;
  private long lastSnapshot = System.nanoTime();
  private long snapshotGap;
  private int failedSnapshots;

  Sender(SparkContext sc, Outbox outbox, Reporter reporter, Executions executions) {
    this.sc = sc;
    this.outbox = outbox;
    this.reporter = reporter;
    this.executions = executions;
    barriers = new Barriers(sc, this::requestSnapshot);
  }

  void watchBarriers() {
    barriers.attach();
  }

  void use(Agent next) {
    agent = next;
  }

  void requestSnapshot() {
    snapshotWanted = true;
    outbox.wake();
  }

  void stop() {
    stopping = true;
    outbox.wake();
  }

  /** Whether a coordinator that has seen task {@code nextTask - 1} has missed no event before it. */
  boolean coordinatorKnewAllBefore(long nextTask) {
    return reporter.lostEvents() == lossesCovered && nextTask >= blindBefore;
  }

  @Override
  public void run() {
    try {
      while (!stopping) {
        outbox.await(snapshotWanted ? LINGER_MS : IDLE_CHECK_MS);
        try {
          if (agent != null) {
            send(agent);
          }
        } catch (IOException e) {
          // The agent has died. The session starts another, whose welcome brings a snapshot.
          Session.LOG.debug("Cannot write to the Apportion agent", e);
        }
        Thread.sleep(LINGER_MS);
      }
      if (agent != null) {
        agent.finish();
      }
    } catch (IOException | InterruptedException e) {
      Session.LOG.debug("Cannot say goodbye to the Apportion agent", e);
    }
  }

  private void send(Agent to) throws IOException {
    changed |= outbox.writeTo(to);
    long losses = reporter.lostEvents();
    long since = System.nanoTime() - lastSnapshot;
    boolean due = snapshotWanted || losses != lossesCovered || (changed && since > SNAPSHOT_EVERY);
    if (due && since >= snapshotGap && !sc.isStopped()) {
      sendSnapshot(to, losses);
    }
    to.flush();
  }

  private void sendSnapshot(Agent to, long losses) throws IOException {
    long start = System.nanoTime();
    snapshotWanted = false;
    try {
      Snapshot snapshot = Snapshot.take(sc, executions, barriers, losses != lossesCovered);
      for (String line : snapshot.lines()) {
        to.write(line);
      }
      blindBefore = losses != lossesCovered ? snapshot.nextTask : blindBefore;
      lossesCovered = losses;
      changed = snapshot.busy;
      failedSnapshots = 0;
    } catch (IOException e) {
      throw e;
    } catch (Exception e) { // Scala throws checked exceptions without declaring them.
      snapshotWanted = true;
      if (++failedSnapshots == 10) {
        Session.LOG.warn("Apportion cannot read the scheduler's state, and goes on trying", e);
      }
    }
    lastSnapshot = System.nanoTime();
    snapshotGap = Math.min(SNAPSHOT_EVERY, Math.max(LEAST_SNAPSHOT_GAP, (lastSnapshot - start) * SNAPSHOT_SHARE));
  }
}
