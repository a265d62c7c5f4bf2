package org.apportion.spark;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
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
import java.util.Locale;
import java.util.concurrent.TimeUnit;
import org.apache.spark.SparkConf;

/** One run of {@code apportion-agent}, the child process that talks to the coordinator. */
final class Agent {
  private static final String NAME = "apportion-agent";
  private static final String PATH = "spark.apportion.agent.path";

  private final Process process;
  private final Writer input;
  private final BufferedReader output;

  Agent(SparkConf conf, ObjectNode hello, String... arguments) throws IOException {
    process = conf.contains(PATH) ? run(conf.get(PATH).trim(), arguments) : runBundled(arguments);
    input = new BufferedWriter(new OutputStreamWriter(process.getOutputStream(), UTF_8), 1 << 16);
    output = reader(process.getInputStream());
    Session.daemon("agent-log", () -> reader(process.getErrorStream()).lines().forEach(Session.LOG::warn));
    write(Json.oneOf("hello", hello));
    flush();
  }

  private static Process run(String program, String... arguments) throws IOException {
    ProcessBuilder builder = new ProcessBuilder(arguments);
    builder.command().add(0, program);
    try {
      return builder.start();
    } catch (IOException e) {
      throw new IOException(e.getMessage() + ". Set " + PATH + " to an " + NAME + " that can run here", e);
    }
  }

  private static Process runBundled(String... arguments) throws IOException {
    checkPlatform();
    Path folder = Files.createTempDirectory("apportion");
    Path program = folder.resolve(NAME);
    try (InputStream bundled = resource(NAME)) {
      Files.copy(bundled, program);
      Files.setPosixFilePermissions(program, PosixFilePermissions.fromString("r-x------"));
      return run(program.toString(), arguments);
    } finally {
      // A running program needs no file, and a driver that is killed then leaves none behind.
      Files.deleteIfExists(program);
      Files.delete(folder);
    }
  }

  private static void checkPlatform() throws IOException {
    String processor = System.getProperty("os.arch").replace("amd64", "x86_64").replace("arm64", "aarch64");
    String here = System.getProperty("os.name").toLowerCase(Locale.ROOT) + " " + processor;
    try (BufferedReader platform = reader(resource("agent-platform"))) {
      String built = platform.readLine();
      if (!here.equals(built)) {
        throw new IOException("the jar's agent is for " + built + ", and this is " + here + ". Set " + PATH);
      }
    }
  }

  private static InputStream resource(String name) throws IOException {
    InputStream found = Agent.class.getResourceAsStream(name);
    if (found == null) {
      throw new IOException("the plugin jar has no " + name + "; write the jar with `apportion spark-jar`");
    }
    return found;
  }

  /** Its first line. A refusal is thrown. */
  JsonNode answer() throws IOException {
    String first = readLine();
    if (first == null) {
      throw new IOException("it ended before the coordinator answered");
    }
    JsonNode answer = Json.MAPPER.readTree(first);
    if (answer.has("refusal")) {
      String why = answer.get("refusal").path("message").asText();
      throw new IllegalStateException("Apportion cannot start this application: " + why);
    }
    return answer;
  }

  static RuntimeException failure(Exception cause) {
    return new IllegalStateException("Apportion cannot run its agent: " + cause.getMessage(), cause);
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

  /** The agent goes on trying to deliver the goodbye after this returns. */
  void finish() throws IOException, InterruptedException {
    input.close();
    process.waitFor(2, TimeUnit.SECONDS);
  }
}
