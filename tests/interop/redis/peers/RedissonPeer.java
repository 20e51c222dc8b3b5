import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** Unmodified Redisson, driven by the lines that peers.rs describes. */
public final class RedissonPeer {
  private RedissonPeer() {}

  /** Takes a server's address, and "cluster" if it is part of one. */
  public static void main(String[] arguments) throws Exception {
    Config config = new Config().setThreads(2).setNettyThreads(2);
    if (arguments[1].equals("cluster")) {
      config.useClusterServers().addNodeAddress("redis://" + arguments[0]);
    } else {
      config.useSingleServer().setAddress("redis://" + arguments[0]);
    }
    RedissonClient client = Redisson.create(config);
    BufferedReader requests =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = requests.readLine(); line != null; line = requests.readLine()) {
      String[] words = line.split("\t");
      System.out.println(perform(lock(client, words[1], words[2]), words));
    }
    System.exit(0);
  }

  private static RLock lock(RedissonClient client, String kind, String name) {
    return switch (kind) {
      case "plain" -> client.getLock(name);
      case "fair" -> client.getFairLock(name);
      case "write" -> client.getReadWriteLock(name).writeLock();
      case "read" -> client.getReadWriteLock(name).readLock();
      default -> throw new IllegalArgumentException(kind);
    };
  }

  private static boolean perform(RLock lock, String[] words) throws Exception {
    switch (words[0]) {
      case "try" -> {
        return lock.tryLock();
      }
      case "lock" -> lock.lock();
      case "unlock" -> lock.unlock();
      case "count" -> {
        Path counter = Path.of(words[3]);
        for (int round = Integer.parseInt(words[4]); round > 0; round--) {
          lock.lock();
          int count = Integer.parseInt(Files.readString(counter));
          Thread.sleep(1);
          Files.writeString(counter, Integer.toString(count + 1));
          lock.unlock();
          Thread.sleep(1);
        }
      }
      default -> throw new IllegalArgumentException(words[0]);
    }
    return true;
  }
}
