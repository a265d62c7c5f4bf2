import java.util.Collections;
import org.apache.spark.api.java.JavaSparkContext;

/** Runs so many tasks, and again until it has so many executors. A standalone Master runs no Python driver. */
public final class Sleep {
  public static void main(String[] arguments) {
    try (JavaSparkContext sc = new JavaSparkContext()) {
      int tasks = Integer.parseInt(arguments[0]);
      int executors = Integer.parseInt(arguments[1]);
      do {
        sc.parallelize(Collections.nCopies(tasks, 1000), tasks).foreach(millis -> Thread.sleep(millis));
      } while (sc.sc().getExecutorIds().size() < executors);
    }
  }
}
