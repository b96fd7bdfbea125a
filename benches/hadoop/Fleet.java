import java.io.File;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.DataOutputBuffer;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.client.api.async.AMRMClientAsync;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/**
 * A YARN application on Hadoop's stock clients: `Fleet COUNT AT_ONCE COMMAND [NAME=PATH...]` runs the shell
 * command in COUNT containers, with those files or archives. Each sees in STARTED_AT when its start was sent.
 * It prints the application's id, and exits with 0 if all the containers did.
 */
public final class Fleet {
  private static final int POLL_MILLIS = 100;
  private static final Resource SIZE = Resource.newInstance(1024, 1);
  private static final Priority PRIORITY = Priority.newInstance(1);
  private static final Configuration CONF = new YarnConfiguration();

  public static void main(String[] words) throws Exception {
    String job = System.getenv("FLEET");
    if (job == null) {
      System.exit(submit(words) ? 0 : 1);
    }
    words = new String(java.util.Base64.getDecoder().decode(job)).split("\0");
    new Master(words).run();
    System.exit(0);
  }

  private static boolean submit(String[] words) throws Exception {
    YarnClient client = YarnClient.createYarnClient();
    client.init(CONF);
    client.start();
    String classes = new File(Fleet.class.getProtectionDomain().getCodeSource().getLocation().toURI()).getPath();
    String classpath = "classes<CPS>" + String.join("<CPS>", CONF.getTrimmedStrings("yarn.application.classpath"));
    String job = java.util.Base64.getEncoder().encodeToString(String.join("\0", words).getBytes());
    String command = "{{JAVA_HOME}}/bin/java -Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 Fleet";

    ApplicationSubmissionContext context = client.createApplication().getApplicationSubmissionContext();
    context.setApplicationName("fleet");
    context.setResource(SIZE);
    context.setMaxAppAttempts(1);
    context.setAMContainerSpec(launch(command, Map.of("CLASSPATH", classpath, "FLEET", job), "classes=" + classes));
    ApplicationId id = client.submitApplication(context);
    System.out.println(id);
    while (true) {
      ApplicationReport report = client.getApplicationReport(id);
      if (report.getFinalApplicationStatus() != FinalApplicationStatus.UNDEFINED) {
        System.err.println(report.getFinalApplicationStatus() + " " + report.getDiagnostics());
        return report.getFinalApplicationStatus() == FinalApplicationStatus.SUCCEEDED;
      }
      Thread.sleep(POLL_MILLIS);
    }
  }

  /** As Spark and MapReduce do, it passes on every token that it has. */
  private static ContainerLaunchContext launch(String command, Map<String, String> env, String... files)
      throws Exception {
    Map<String, LocalResource> resources = new HashMap<>();
    for (String file : files) {
      String[] nameAndPath = file.split("=", 2);
      Path path = new Path(nameAndPath[1]);
      FileStatus status = path.getFileSystem(CONF).getFileStatus(path);
      resources.put(nameAndPath[0], LocalResource.newInstance(
          URL.fromPath(status.getPath()),
          file.endsWith(".zip") ? LocalResourceType.ARCHIVE : LocalResourceType.FILE,
          LocalResourceVisibility.PRIVATE, status.getLen(), status.getModificationTime()));
    }
    DataOutputBuffer tokens = new DataOutputBuffer();
    UserGroupInformation.getCurrentUser().getCredentials().writeTokenStorageToStream(tokens);
    List<String> line = List.of(command, "1><LOG_DIR>/stdout", "2><LOG_DIR>/stderr");
    return ContainerLaunchContext.newInstance(resources, env, line, null, ByteBuffer.wrap(tokens.getData()), null);
  }

  private static final class Master extends AMRMClientAsync.AbstractCallbackHandler {
    private final AMRMClientAsync<ContainerRequest> scheduler =
        AMRMClientAsync.createAMRMClientAsync(POLL_MILLIS, this);
    private final NMClient nodes = NMClient.createNMClient();
    private final CompletableFuture<String> failure = new CompletableFuture<>();
    private final List<ContainerRequest> open = new ArrayList<>();
    private final List<ContainerId> running = new ArrayList<>();
    private final String[] words;
    private final int count;
    private int asked;
    private volatile int done;

    Master(String[] words) {
      this.words = words;
      count = Integer.parseInt(words[0]);
    }

    void run() throws Exception {
      scheduler.init(CONF);
      scheduler.start();
      nodes.init(CONF);
      nodes.start();
      scheduler.registerApplicationMaster("", -1, "");
      ask(Integer.parseInt(words[1]));
      String why = failure.get();
      scheduler.unregisterApplicationMaster(
          why.isEmpty() ? FinalApplicationStatus.SUCCEEDED : FinalApplicationStatus.FAILED, why, "");
    }

    private synchronized void ask(int more) {
      for (; more > 0 && asked < count; more--, asked++) {
        open.add(new ContainerRequest(SIZE, null, null, PRIORITY));
        scheduler.addContainerRequest(open.get(open.size() - 1));
      }
    }

    @Override
    public synchronized void onContainersAllocated(List<Container> containers) {
      for (Container container : containers) {
        if (open.isEmpty()) {
          scheduler.releaseAssignedContainer(container.getId());
          continue;
        }
        scheduler.removeContainerRequest(open.remove(open.size() - 1));
        running.add(container.getId());
        try {
          String[] files = java.util.Arrays.copyOfRange(words, 3, words.length);
          nodes.startContainer(container, launch(words[2], Map.of("STARTED_AT", "" + System.currentTimeMillis()), files));
        } catch (Exception error) {
          onError(error);
        }
      }
    }

    @Override
    public synchronized void onContainersCompleted(List<ContainerStatus> statuses) {
      for (ContainerStatus status : statuses) {
        if (!running.remove(status.getContainerId())) {
          continue;
        }
        if (status.getExitStatus() != 0) {
          failure.complete("status " + status.getExitStatus() + ": " + status.getDiagnostics());
        } else if (++done == count) {
          failure.complete("");
        }
        ask(1);
      }
    }

    @Override
    public float getProgress() {
      return (float) done / count;
    }

    @Override
    public void onError(Throwable error) {
      failure.complete(error.toString());
    }

    @Override
    public void onShutdownRequest() {
      System.exit(1);
    }

    @Override
    public void onContainersUpdated(List<UpdatedContainer> containers) {}

    @Override
    public void onNodesUpdated(List<NodeReport> reports) {}
  }
}
