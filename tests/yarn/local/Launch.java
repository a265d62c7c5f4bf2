package localyarn;

import java.io.File;
import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.LocalResource;
import org.apache.hadoop.yarn.api.records.LocalResourceType;

/** Prepares a container's working directory and its script, as a NodeManager does. */
final class Launch {
  private Launch() {}

  static void start(Node node, ContainerId id, ContainerLaunchContext context) throws IOException {
    Path folder = node.folder(id);
    Path work = folder.resolve("work");
    Files.createDirectories(work.resolve("tmp"));
    for (Map.Entry<String, LocalResource> resource : context.getLocalResources().entrySet()) {
      localize(resource.getValue(), work.resolve(resource.getKey()));
    }
    Keeper.launch(folder, script(id, folder, context));
  }

  private static void localize(LocalResource resource, Path place) throws IOException {
    File source = new File(resource.getResource().getFile());
    Files.createDirectories(place.getParent());
    if (resource.getType() == LocalResourceType.FILE) {
      Files.createSymbolicLink(place, source.toPath());
    } else if (source.getName().matches("(?i).*\\.(zip|jar)")) {
      FileUtil.unZip(source, place.toFile());
    } else {
      FileUtil.unTar(source, place.toFile());
    }
  }

  private static String script(ContainerId id, Path folder, ContainerLaunchContext context) throws IOException {
    Map<String, Object> variables = new LinkedHashMap<>();
    variables.put("APPLICATION_WEB_PROXY_BASE", "/proxy/" + id.getApplicationAttemptId().getApplicationId());
    variables.put("CONTAINER_ID", id);
    variables.put("JAVA_HOME", System.getProperty("java.home"));
    variables.put("LOCAL_DIRS", Files.createDirectories(folder.resolveSibling("local")));
    variables.put("NM_HOST", Node.ID.getHost());
    variables.put("NM_HTTP_PORT", Node.ID.getPort());
    variables.put("NM_PORT", Node.ID.getPort());
    variables.put("SPARK_LOCAL_HOSTNAME", Node.ID.getHost());
    variables.put("SPARK_LOCAL_IP", "127.0.0.1");
    variables.put("USER", System.getProperty("user.name"));
    variables.putAll(context.getEnvironment());
    variables.merge("CLASSPATH", ownClasses(), (given, own) -> given + ":" + own);

    // Spark escapes its arguments for exactly this quoting.
    StringBuilder script = new StringBuilder("cd work\n");
    variables.forEach((name, value) -> script.append("export %s=\"%s\"\n".formatted(name, value)));
    script.append("exec bash -c \"exec %s\"\n".formatted(String.join(" ", context.getCommands())));
    return script.toString()
        .replaceAll("\\{\\{(\\w+)}}", "\\${$1}")
        .replace("<CPS>", ":")
        .replace("<LOG_DIR>", folder.toString());
  }

  private static Path ownClasses() {
    return Path.of(URI.create(Launch.class.getProtectionDomain().getCodeSource().getLocation().toString()));
  }
}
