package localyarn;

import java.io.Closeable;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.net.InetSocketAddress;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ipc.Server;
import org.apache.hadoop.security.token.SecretManager;
import org.apache.hadoop.security.token.TokenIdentifier;
import org.apache.hadoop.yarn.ipc.YarnRPC;

/**
 * A YARN with no daemons, for {@code yarn.ipc.rpc.class}. Each protocol is answered inside the JVM that calls it, and
 * containers are local processes.
 */
@SuppressWarnings("rawtypes") // YarnRPC's own signatures are raw.
public final class LocalRpc extends YarnRPC {
  @Override
  public Object getProxy(Class protocol, InetSocketAddress address, Configuration conf) {
    Node node = new Node(conf);
    Object server = switch (protocol.getSimpleName()) {
      case "ApplicationClientProtocol" -> new ClientProtocol(node);
      case "ApplicationMasterProtocol" -> new MasterProtocol(node);
      case "ContainerManagementProtocol" -> new ContainerProtocol(node);
      default -> throw new UnsupportedOperationException(protocol.getName());
    };
    // Methods are found by name, since Spark calls few of them, and the rest differ between versions of Hadoop.
    InvocationHandler handler = (proxy, method, arguments) -> {
      if (method.getDeclaringClass() == Closeable.class) {
        return null;
      }
      try {
        return server.getClass().getMethod(method.getName(), method.getParameterTypes()).invoke(server, arguments);
      } catch (InvocationTargetException e) {
        throw e.getCause();
      }
    };
    return Proxy.newProxyInstance(protocol.getClassLoader(), new Class<?>[] {protocol, Closeable.class}, handler);
  }

  @Override
  public void stopProxy(Object proxy, Configuration conf) {}

  @Override
  public Server getServer(Class protocol, Object instance, InetSocketAddress address, Configuration conf,
      SecretManager<? extends TokenIdentifier> secrets, int handlers, String portRange) {
    throw new UnsupportedOperationException("nothing listens");
  }
}
