package org.apportion.spark;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Supplier;

/** What waits to be written to the agent. Adding never blocks: if it is full, a snapshot makes up for the loss. */
final class Outbox {
  private static final int CAPACITY = 1 << 16;
  private static final int EVENTS_PER_LINE = 1024;

  private final BlockingQueue<String> events = new LinkedBlockingQueue<>(CAPACITY);
  /** One for each request of the coordinator's, so they are few, and never dropped. */
  private final Queue<String> answers = new ConcurrentLinkedQueue<>();
  private final AtomicLong dropped = new AtomicLong();
  private final Semaphore work = new Semaphore(0);

  void event(String kind, Object json) {
    if (!events.offer(Json.oneOf(kind, json))) {
      dropped.incrementAndGet();
    }
    wake();
  }

  void answer(String kind, Object json) {
    answers.add(Json.oneOf(kind, json));
    wake();
  }

  long dropped() {
    return dropped.get();
  }

  void wake() {
    if (work.availablePermits() == 0) {
      work.release();
    }
  }

  void await(long millis) throws InterruptedException {
    work.tryAcquire(millis, TimeUnit.MILLISECONDS);
  }

  /** Says whether there were any events. {@code polled} has those that must come before whatever has followed them. */
  boolean writeTo(Agent agent, Supplier<List<String>> polled) throws IOException {
    // Taken first and written last, so that an answer follows the events that came before it.
    List<String> ready = new ArrayList<>();
    for (String answer = answers.poll(); answer != null; answer = answers.poll()) {
      ready.add(answer);
    }
    List<String> all = new ArrayList<>();
    events.drainTo(all);
    all.addAll(0, polled.get());
    for (int from = 0; from < all.size(); from += EVENTS_PER_LINE) {
      String batch = String.join(",", all.subList(from, Math.min(all.size(), from + EVENTS_PER_LINE)));
      agent.write("{\"events\":{\"events\":[" + batch + "]}}");
    }
    for (String answer : ready) {
      agent.write(answer);
    }
    return !all.isEmpty();
  }
}
