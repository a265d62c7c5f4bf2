package org.apportion.spark;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.BufferedWriter;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStreamWriter;
import java.io.Writer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.concurrent.TimeUnit;

/** One run of {@code apportion-agent}, the child process that talks to the coordinator. */
final class Agent {
  private static final String NAME = "apportion-agent";

  private final Process process;
  private final Writer input;
  private final BufferedReader output;

  Agent(String hello) throws IOException {
    process = start();
    input = new BufferedWriter(new OutputStreamWriter(process.getOutputStream(), UTF_8), 1 << 16);
    output = reader(process.getInputStream());
    Session.daemon("agent-log", () -> reader(process.getErrorStream()).lines().forEach(Session.LOG::warn));
    write(hello);
    flush();
  }

  private static Process start() throws IOException {
    Path folder = Files.createTempDirectory("apportion");
    Path program = folder.resolve(NAME);
    try (InputStream bundled = Agent.class.getResourceAsStream(NAME)) {
      if (bundled == null) {
        throw new IOException("the plugin jar has no agent; write the jar with `apportion spark-jar`");
      }
      Files.copy(bundled, program);
      Files.setPosixFilePermissions(program, PosixFilePermissions.fromString("r-x------"));
      return new ProcessBuilder(program.toString()).start();
    } finally {
      // A running program needs no file, and a driver that is killed then leaves none behind.
      Files.deleteIfExists(program);
      Files.delete(folder);
    }
  }

  private static BufferedReader reader(InputStream stream) {
    return new BufferedReader(new InputStreamReader(stream, UTF_8));
  }

  void write(String line) throws IOException {
    input.write(line);
    input.write('\n');
  }

  void flush() throws IOException {
    input.flush();
  }

  /** Null once the agent has ended. */
  String readLine() throws IOException {
    return output.readLine();
  }

  /** The agent takes the end of its input as the goodbye, and goes on trying to deliver it after this returns. */
  void finish() throws IOException, InterruptedException {
    input.close();
    process.waitFor(2, TimeUnit.SECONDS);
  }
}
