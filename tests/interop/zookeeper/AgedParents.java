import java.io.File;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.server.DataTree;
import org.apache.zookeeper.server.persistence.FileTxnSnapLog;

/** Writes a snapshot of parents with high sequence counters: DIRECTORY (PATH DATA COUNTER)... */
public final class AgedParents {
  public static void main(String[] arguments) throws Exception {
    DataTree tree = new DataTree();
    for (int i = 1; i < arguments.length; i += 3) {
      byte[] data = arguments[i + 1].getBytes("UTF-8");
      tree.createNode(arguments[i], data, ZooDefs.Ids.OPEN_ACL_UNSAFE, 0, -1, i, 0);
      tree.setCversionPzxid(arguments[i], Integer.parseInt(arguments[i + 2]), i);
    }
    tree.lastProcessedZxid = 1000;
    File directory = new File(arguments[0]);
    new FileTxnSnapLog(directory, directory).save(tree, new ConcurrentHashMap<>(), true);
  }
}
