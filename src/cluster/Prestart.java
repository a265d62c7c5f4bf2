import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.File;
import java.io.FileReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.util.List;
import java.util.Map;
import org.apache.spark.launcher.JavaModuleOptions;

/**
 * What an executor's JVM can do before it has an application.
 *
 * <p>It is run from source by Janino, which every Spark has, so that an image needs neither a JDK nor a file of ours.
 * Janino knows no lambdas, and ignores type parameters.
 */
public final class Prestart extends Thread {
  private static final String BACKEND = "org.apache.spark.executor.CoarseGrainedExecutorBackend";
  /** One that no coordinator knows of any more does not stay for ever. */
  private static final long LONGEST_WAIT_MS = 12 * 3600 * 1000L;

  private Prestart() {}

  public static void main(String[] arguments) throws Exception {
    if (arguments[0].equals("options")) {
      System.out.println(JavaModuleOptions.defaultModuleOptions().replace(' ', '\n'));
    } else if (arguments[0].equals("train")) {
      train();
    } else {
      Thread limit = new Prestart();
      limit.setDaemon(true);
      limit.start();
      loadClasses(new File(arguments[1]));
      Map<?, ?> order = awaitOrder();
      limit.interrupt();
      becomeExecutor(order);
    }
  }

  @Override
  public void run() {
    try {
      Thread.sleep(LONGEST_WAIT_MS);
      System.exit(0);
    } catch (InterruptedException hasApplication) {
      return;
    }
  }

  /** Spark is called by name, since Janino looks for every class that a class mentions, and some are missing. */
  private static Object call(Object target, String name, Object... arguments) throws Exception {
    Class<?> type = target instanceof String ? Class.forName((String) target) : target.getClass();
    for (Method method : type.getMethods()) {
      if (method.getName().equals(name) && method.getParameterCount() == arguments.length) {
        return method.invoke(target, arguments);
      }
    }
    throw new NoSuchMethodException(type.getName() + "." + name);
  }

  /** Loads the classes that an executor would, so that the JVM can list them. */
  private static void train() throws Exception {
    System.setProperty("spark.master", "local[1]");
    System.setProperty("spark.driver.host", "127.0.0.1");
    System.setProperty("spark.ui.enabled", "false");
    Object spark = call(call("org.apache.spark.sql.SparkSession", "builder"), "getOrCreate");
    call(call(spark, "sql", "SELECT id % 2, COUNT(*) FROM range(0, 10, 1, 2) GROUP BY 1"), "collectAsList");
    callItself();
    System.exit(0);
  }

  /** Takes the path by which an executor reaches its driver, and leaves nothing of it running. */
  private static void callItself() throws Exception {
    Object conf = Class.forName("org.apache.spark.SparkConf").getConstructor().newInstance();
    // The shared ones would keep these settings, and not take the application's.
    conf.getClass().getMethod("set", String.class, String.class)
        .invoke(conf, "spark.network.sharedByteBufAllocators.enabled", "false");
    Object security = Class.forName("org.apache.spark.SecurityManager").getConstructors()[0].newInstance(
        conf, call("scala.Option", "empty"), call("org.apache.spark.SecurityManager", "$lessinit$greater$default$3"));
    Object server = call("org.apache.spark.rpc.RpcEnv", "create", "server", "127.0.0.1", 0, conf, security, false);
    Object client = call("org.apache.spark.rpc.RpcEnv", "create", "client", "127.0.0.1", -1, conf, security, true);
    call(client, "setupEndpointRef", call(server, "address"), "endpoint-verifier");
    call(client, "shutdown");
    call(server, "shutdown");
    Class.forName(BACKEND + "$");
  }

  /** Initialises nothing that reads a setting or a variable which the application may yet bring. */
  private static void loadClasses(File list) throws Exception {
    Class.forName("org.apache.spark.internal.config.package$");
    call("org.apache.spark.deploy.SparkHadoopUtil", "get");
    call("org.apache.hadoop.security.UserGroupInformation", "getCurrentUser");
    parse("{}");
    callItself();
    if (!list.exists()) {
      return;
    }
    BufferedReader names = new BufferedReader(new FileReader(list));
    for (String line = names.readLine(); line != null && System.in.available() == 0; line = names.readLine()) {
      String name = line.split(" ")[0].replace('/', '.');
      try {
        // Most of SQL is its planner, which only a driver runs.
        if (Character.isLetter(name.charAt(0)) && !name.startsWith("org.apache.spark.sql.")) {
          Class.forName(name, false, ClassLoader.getSystemClassLoader()).getDeclaredConstructors();
        }
      } catch (ClassNotFoundException generated) {
        continue;
      } catch (LinkageError optional) {
        continue;
      }
    }
    names.close();
  }

  /** A coordinator that dies while it writes leaves a cut line, and the next one writes it again. */
  private static Map<?, ?> awaitOrder() throws IOException {
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, "UTF-8"));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      if (line.endsWith("\t")) {
        return parse(line);
      }
    }
    System.exit(0);
    return null;
  }

  private static Map<?, ?> parse(String json) throws IOException {
    Object parsed = new ObjectMapper().readValue(json, Map.class);
    return (Map<?, ?>) parsed;
  }

  private static void becomeExecutor(Map<?, ?> order) throws Exception {
    System.getProperties().putAll((Map<?, ?>) order.get("properties"));
    Map<?, ?> environment = (Map<?, ?>) order.get("environment");
    for (Object name : environment.keySet()) {
      addVariable((String) name, (String) environment.get(name));
    }
    call(BACKEND, "main", new Object[] {((List<?>) order.get("arguments")).toArray(new String[0])});
  }

  /** For Java code and child processes. Spark's module options open the field, and the operator's values stand. */
  @SuppressWarnings("unchecked")
  private static void addVariable(String name, String value) throws ReflectiveOperationException {
    Field variables = System.getenv().getClass().getDeclaredField("m");
    variables.setAccessible(true);
    if (System.getenv(name) == null) {
      ((Map<Object, Object>) variables.get(System.getenv())).put(name, value);
    }
  }
}
