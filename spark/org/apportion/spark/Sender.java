package org.apportion.spark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.spark.SparkContext;

/** The one thread that writes to the agent, which keeps events and snapshots in order. */
final class Sender implements Runnable, Snapshot.Sources {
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
  private final StateStores stateStores;

  /** These two are null in observe mode. */
  private Barriers barriers;
  private OwnRequests ownRequests;
  private volatile Agent agent;
  private volatile String goodbye;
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
    stateStores = new StateStores(sc);
  }

  /** Call it before the thread starts. */
  void alsoReport(Barriers waitingBarriers, OwnRequests requests) {
    barriers = waitingBarriers;
    ownRequests = requests;
  }

  @Override
  public Executions executions() {
    return executions;
  }

  @Override
  public List<ObjectNode> waitingBarriers() {
    return barriers == null ? Collections.emptyList() : barriers.waiting();
  }

  @Override
  public boolean holdsState(int executor) {
    return stateStores.isHeldBy(executor);
  }

  @Override
  public Integer executorsRequested() {
    return ownRequests == null ? null : ownRequests.requested();
  }

  void use(Agent next) {
    agent = next;
  }

  void requestSnapshot() {
    snapshotWanted = true;
    outbox.wake();
  }

  /** {@code failure} is empty unless the application has failed. */
  void stop(String failure) {
    goodbye = Json.oneOf("goodbye", Json.object().put("failure", failure));
    outbox.wake();
  }

  /** Whether a coordinator that has seen task {@code nextTask - 1} has missed no event before it. */
  boolean coordinatorKnewAllBefore(long nextTask) {
    return reporter.lostEvents() == lossesCovered && nextTask >= blindBefore;
  }

  @Override
  public void run() {
    try {
      while (goodbye == null) {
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
        agent.write(goodbye);
        agent.finish();
      }
    } catch (IOException | InterruptedException e) {
      Session.LOG.debug("Cannot say goodbye to the Apportion agent", e);
    }
  }

  private void send(Agent to) throws IOException {
    changed |= outbox.writeTo(to, this::poll);
    long losses = reporter.lostEvents();
    long since = System.nanoTime() - lastSnapshot;
    boolean due = snapshotWanted || losses != lossesCovered || (changed && since > SNAPSHOT_EVERY);
    if (due && since >= snapshotGap && !sc.isStopped()) {
      sendSnapshot(to, losses);
    }
    to.flush();
  }

  /** The events for what Spark announces in no way. */
  private List<String> poll() {
    List<String> events = stateStores.changes();
    Integer requested = ownRequests == null ? null : ownRequests.takeNew();
    if (requested != null) {
      events.add(Json.oneOf("executorsRequested", requested));
    }
    return events;
  }

  private void sendSnapshot(Agent to, long losses) throws IOException {
    long start = System.nanoTime();
    snapshotWanted = false;
    try {
      Snapshot snapshot = Snapshot.take(sc, this, losses != lossesCovered);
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
