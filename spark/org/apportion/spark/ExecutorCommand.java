package org.apportion.spark;

import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.spark.SecurityManager;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkConf$;
import org.apache.spark.SparkContext;
import org.apache.spark.launcher.JavaModuleOptions;
import org.apache.spark.rpc.RpcEndpointAddress;
import org.apache.spark.util.Utils$;
import scala.Tuple2;

/** What a cluster manager has to pass to an executor. The rest it fetches from the driver. */
final class ExecutorCommand {
  private static final String LIBRARY_PATH = "LD_LIBRARY_PATH";
  private static final String[] HOST_VARIABLES = {
    "SPARK_HOME", "SPARK_CONF_DIR", "SPARK_DIST_CLASSPATH", "HADOOP_CONF_DIR", "PATH", "HOME", "LANG", "LC_ALL", "TZ"
  };

  private ExecutorCommand() {}

  static ObjectNode of(SparkContext sc) {
    SparkConf conf = sc.conf();
    int port = conf.getInt("spark.driver.port", 0);
    String url = new RpcEndpointAddress(conf.get("spark.driver.host"), port, "CoarseGrainedScheduler").toString();
    ObjectNode command = Json.object().put("driverUrl", url);
    command.put("moduleOptions", JavaModuleOptions.defaultModuleOptions().split(" ").length);
    addJavaOptions(conf, command.putArray("javaOptions"));
    ArrayNode classPath = command.putArray("classPath");
    for (String key : new String[] {"spark.executor.defaultExtraClassPath", "spark.executor.extraClassPath"}) {
      if (conf.contains(key)) {
        classPath.add(Hello.resolved(conf, key));
      }
    }
    addEnvironment(sc, command.putObject("environment"));

    ObjectNode host = command.putObject("hostEnvironment").put("JAVA_HOME", System.getProperty("java.home"));
    for (String name : HOST_VARIABLES) {
      if (System.getenv(name) != null) {
        host.put(name, System.getenv(name));
      }
    }
    return command;
  }

  private static void addJavaOptions(SparkConf conf, ArrayNode options) {
    String given = String.join(" ", JavaModuleOptions.defaultModuleOptions(),
        Hello.resolved(conf, "spark.executor.defaultJavaOptions"),
        Hello.resolved(conf, "spark.executor.extraJavaOptions"));
    Internals.<String>list(Internals.call(Utils$.MODULE$, "splitCommandString", given)).forEach(options::add);
    // These are needed to reach the driver at all.
    for (Tuple2<String, String> setting : conf.getAll()) {
      if (SparkConf$.MODULE$.isExecutorStartupConf(setting._1())) {
        options.add("-D" + setting._1() + "=" + setting._2());
      }
    }
  }

  private static void addEnvironment(SparkContext sc, ObjectNode environment) {
    SecurityManager security = sc.env().securityManager();
    if (security.isAuthenticationEnabled()) {
      environment.put(SecurityManager.ENV_AUTH_SECRET(), security.getSecretKey());
    }
    Internals.<Tuple2<String, String>>list(sc.executorEnvs()).forEach(entry -> environment.put(entry._1(), entry._2()));
    if (sc.conf().contains("spark.executor.extraLibraryPath")) {
      String own = environment.has(LIBRARY_PATH) ? ":" + environment.get(LIBRARY_PATH).asText() : "";
      environment.put(LIBRARY_PATH, Hello.resolved(sc.conf(), "spark.executor.extraLibraryPath") + own);
    }
    if (sc.conf().getBoolean("spark.ssl.rpc.enabled", false)) {
      Internals.<Tuple2<String, String>>list(security, "getEnvironmentForSslRpcPasswords")
          .forEach(entry -> environment.put(entry._1(), entry._2()));
    }
  }
}
