import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Base64;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FsShell;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;
import org.apache.hadoop.util.ToolRunner;

/**
 * An HDFS on loopback with two NameNodes, which lives until its stdin ends.
 *
 * <p>The arguments are its folder, and a host name for each data node. It first prints the
 * NameNodes' ports. Then it answers each line of tab-separated words with a status and, in Base64,
 * the output: "failover", "stop-data-node N", "start-data-node", or else the words of a `hadoop fs`.
 */
public class Cluster {
  public static void main(String[] arguments) throws Exception {
    PrintStream answers = System.out;
    System.setOut(System.err);
    String[] hosts = Arrays.copyOfRange(arguments, 1, arguments.length);
    Configuration settings = new HdfsConfiguration();
    // Data nodes learn of a failover by their heartbeats.
    settings.setInt("dfs.heartbeat.interval", 1);
    settings.setInt("dfs.namenode.fs-limits.min-block-size", 1 << 16);
    settings.setInt("fs.trash.interval", 60);
    MiniDFSCluster cluster =
        new MiniDFSCluster.Builder(settings, new File(arguments[0]))
            .nnTopology(MiniDFSNNTopology.simpleHATopology())
            .numDataNodes(hosts.length)
            .hosts(hosts)
            .skipFsyncForTesting(false)
            .build();
    int active = 0;
    cluster.transitionToActive(active);
    answers.println(cluster.getNameNodePort(0) + " " + cluster.getNameNodePort(1));

    MiniDFSCluster.DataNodeProperties stopped = null;
    BufferedReader orders =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String order; (order = orders.readLine()) != null; ) {
      String[] words = order.split("\t");
      ByteArrayOutputStream output = new ByteArrayOutputStream();
      int status = 0;
      switch (words[0]) {
        case "failover" -> {
          // The old one drops its connections, and comes back as the standby.
          cluster.shutdownNameNode(active);
          cluster.transitionToActive(1 - active);
          cluster.restartNameNode(active, false);
          active = 1 - active;
        }
        case "stop-data-node" -> stopped = cluster.stopDataNode(Integer.parseInt(words[1]));
        case "start-data-node" -> {
          cluster.restartDataNode(stopped, true);
          cluster.waitActive();
        }
        default -> {
          Configuration client = new HdfsConfiguration();
          client.set("fs.defaultFS", "hdfs://127.0.0.1:" + cluster.getNameNodePort(active));
          // A cached client would ignore the -D options.
          client.setBoolean("fs.hdfs.impl.disable.cache", true);
          // A kept connection might be to a NameNode that has since been restarted.
          client.setInt("ipc.client.connection.maxidletime", 0);
          System.setOut(new PrintStream(output, true, StandardCharsets.UTF_8));
          status = ToolRunner.run(client, new FsShell(), words);
          System.setOut(System.err);
        }
      }
      answers.println(status + " " + Base64.getEncoder().encodeToString(output.toByteArray()));
    }
    Runtime.getRuntime().halt(0);
  }
}
