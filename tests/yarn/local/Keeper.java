package localyarn;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.Map;

/**
 * A shell that follows one container from its allocation to its end, and writes all of its records. It is outside the
 * JVMs so that the records stay true, and no process is left, whichever of them is killed.
 */
final class Keeper {
  private static final String SCRIPT = """
      owner=$1 records=$2 fields=$3
      record() {
        echo "{\\"event\\":\\"$1\\",\\"time_ms\\":$((${EPOCHREALTIME/[.,]/} / 1000)),$fields$2}" >>"$records"
      }
      # Unlike `kill -0`, this takes a zombie for dead.
      lives() { [[ -e /proc/$1/cwd ]]; }
      is_wanted() { [[ ! -e stop ]] && lives "$owner"; }
      nap() { read -r -t "$1" -u 3; }

      record allocated
      echo
      # Nothing is ever written to this pipe. Waiting on it costs less than starting `sleep`.
      exec >&2 3<> <(:)
      while is_wanted && [[ ! -e launch.sh ]]; do nap 0.05; done
      if ! is_wanted; then
        record ended ',"exit_status":-100'
        exit
      fi

      setsid bash launch.sh 3<&- &
      pid=$!
      fields+=,\\"pid\\":$pid
      record launched
      while is_wanted && lives "$pid"; do nap 0.05; done
      # A NodeManager allows the same time between the two signals.
      kill -TERM -- "-$pid" "$pid" && nap 0.25
      kill -KILL -- "-$pid"
      wait "$pid"
      record ended ",\\"exit_status\\":$?"
      """;

  private Keeper() {}

  /** Returns once the allocation is recorded. Each of the container's records will have these fields. */
  static void start(Path folder, Path records, ObjectNode fields, Map<String, String> environment) throws IOException {
    Files.writeString(Files.createDirectories(folder).resolve("keeper.sh"), SCRIPT);
    String object = fields.toString();
    String members = object.substring(1, object.length() - 1);
    String owner = Long.toString(ProcessHandle.current().pid());
    ProcessBuilder builder = new ProcessBuilder("setsid", "bash", "keeper.sh", owner, records.toString(), members);
    builder.directory(folder.toFile()).redirectError(folder.resolve("keeper.log").toFile());
    builder.environment().clear();
    builder.environment().putAll(environment);
    try (InputStream output = builder.start().getInputStream()) {
      if (output.read() < 0) {
        throw new IOException("the keeper did not start; see keeper.log in " + folder);
      }
    }
  }

  static void launch(Path folder, String script) throws IOException {
    Path draft = Files.writeString(folder.resolve("launch.draft"), script);
    Files.move(draft, folder.resolve("launch.sh"), StandardCopyOption.ATOMIC_MOVE);
  }

  /** Does not wait for the container's end. */
  static void stop(Path folder) throws IOException {
    folder.resolve("stop").toFile().createNewFile();
  }
}
