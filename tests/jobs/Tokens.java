import java.io.IOException;
import java.nio.charset.StandardCharsets;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.Token;
import org.apache.spark.SparkConf;
import org.apache.spark.security.HadoopDelegationTokenProvider;
import scala.Option;

/** A service that gives a delegation token to whoever has logged in to Kerberos, as HDFS does. */
public final class Tokens implements HadoopDelegationTokenProvider {
  private static final Text SERVICE = new Text("warehouse");

  /** The owner of the token that this JVM holds. */
  public static String owner() throws IOException {
    Token<?> token = UserGroupInformation.getCurrentUser().getCredentials().getToken(SERVICE);
    return token == null ? "nobody" : new String(token.getIdentifier(), StandardCharsets.UTF_8);
  }

  @Override
  public String serviceName() {
    return SERVICE.toString();
  }

  @Override
  public boolean delegationTokensRequired(SparkConf spark, Configuration hadoop) {
    return UserGroupInformation.isSecurityEnabled();
  }

  @Override
  public Option<Object> obtainDelegationTokens(Configuration hadoop, SparkConf spark, Credentials credentials) {
    try {
      byte[] owner = UserGroupInformation.getCurrentUser().getUserName().getBytes(StandardCharsets.UTF_8);
      credentials.addToken(SERVICE, new Token<>(owner, new byte[1], SERVICE, SERVICE));
    } catch (IOException e) {
      throw new IllegalStateException(e);
    }
    return Option.empty();
  }
}
