import java.nio.ByteBuffer;
import java.security.PrivilegedExceptionAction;
import java.util.ArrayList;
import java.util.EnumSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** Goes through YARN's protocols with the stock clients, as an unmanaged master, and prints `what: answer`. */
public final class ProtocolDriver {
  private static final Configuration CONF = new YarnConfiguration();
  private static final List<Container> GRANTED = new ArrayList<>();
  private static final List<ContainerStatus> ENDED = new ArrayList<>();

  private static void show(String what, Callable<?> call) {
    Object answer;
    try {
      answer = call.call();
    } catch (Exception error) {
      answer = error.getClass().getSimpleName() + " " + error.getMessage().replace('\n', ' ');
    }
    System.out.println(what + ": " + answer);
  }

  private static YarnClient client() {
    YarnClient client = YarnClient.createYarnClient();
    client.init(CONF);
    client.start();
    return client;
  }

  private static Object callWith(Token<?>... tokens) throws Exception {
    UserGroupInformation claimed = UserGroupInformation.createRemoteUser("root");
    List.of(tokens).forEach(claimed::addToken);
    return claimed.doAs((PrivilegedExceptionAction<?>) () -> client().getApplications());
  }

  private static void pollUntil(AMRMClient<?> master, Callable<Boolean> condition) throws Exception {
    while (!condition.call()) {
      var answer = master.allocate(0.5f);
      GRANTED.addAll(answer.getAllocatedContainers());
      ENDED.addAll(answer.getCompletedContainersStatuses());
    }
  }

  private static ContainerLaunchContext launch(String command, Map<String, ByteBuffer> services) {
    return ContainerLaunchContext.newInstance(Map.of(), Map.of(), List.of(command), services, null, null);
  }

  private static ApplicationSubmissionContext unmanaged(YarnClient client, String queue) throws Exception {
    ApplicationSubmissionContext context = client.createApplication().getApplicationSubmissionContext();
    context.setUnmanagedAM(true);
    context.setQueue(queue);
    context.setAMContainerSpec(launch("", null));
    return context;
  }

  public static void main(String[] words) throws Exception {
    Token<?> own = UserGroupInformation.getCurrentUser().getTokens().iterator().next();
    show("owner", () -> own.decodeIdentifier().getUser().getUserName());
    show("no token", () -> callWith());
    show("another token", () -> callWith(new Token<>()));
    show("wrong password", () -> callWith(new Token<>(own.getIdentifier(), new byte[32], own.getKind(), own.getService())));

    YarnClient client = client();
    show("nodes", () -> client.getYarnClusterMetrics().getNumActiveNodeManagers() + " " + client.getNodeReports().get(0).getCapability());
    show("labels", () -> client.getClusterNodeLabels() + " " + client.getLabelsToNodes().keySet() + " " + client.getNodeToLabels().values());
    show("queues", () -> client.getAllQueues().stream().map(it -> it.getQueuePath() + "=" + it.getCapacity()).toList());
    show("rights", () -> client.getQueueAclsInfo().stream().map(it -> it.getQueueName() + "=" + it.getUserAcls().size()).toList());
    show("resources", () -> client.getResourceTypeInfo().stream().map(ResourceTypeInfo::getName).toList());
    show("attributes", client::getClusterAttributes);
    show("profiles", client::getResourceProfiles);
    show("reservation", client::createReservation);
    show("unknown application", () -> client.getApplicationReport(ApplicationId.newInstance(1, 1)));
    show("unknown queue", () -> client.submitApplication(unmanaged(client, "none")));

    ApplicationSubmissionContext context = unmanaged(client, "x");
    context.setApplicationTags(Set.of("mine"));
    ApplicationId id = client.submitApplication(context);
    ApplicationId other = client.submitApplication(unmanaged(client, "root.b"));
    client.killApplication(other);
    show("killed", () -> client.getApplicationReport(other).getYarnApplicationState());
    show("tagged", () -> client.getApplications(null, null, Set.of("mine")).stream().map(it -> it.getQueue()).toList());
    client.moveApplicationAcrossQueues(id, "b");
    show("moved", () -> client.getQueueInfo("b").getApplications().stream().map(it -> it.getApplicationId().equals(id)).toList());

    UserGroupInformation.getCurrentUser().addToken(client.getAMRMToken(id));
    AMRMClient<ContainerRequest> master = AMRMClient.createAMRMClient();
    master.init(CONF);
    master.start();
    NMClient nodes = NMClient.createNMClient();
    nodes.init(CONF);
    nodes.start();
    show("maximum", () -> master.registerApplicationMaster("here", 7, "here:8").getMaximumResourceCapability());
    String[] hosts = {client.getNodeReports().get(0).getNodeId().getHost()};
    for (int number = 0; number < 3; number++) {
      master.addContainerRequest(new ContainerRequest(Resource.newInstance(10, 1), hosts, null, Priority.newInstance(3), 40 + number, false));
    }
    pollUntil(master, () -> GRANTED.size() == 3);
    Container stopped = GRANTED.get(0), failing = GRANTED.get(1), released = GRANTED.get(2);
    show("granted", () -> stopped.getResource() + " " + stopped.getPriority() + " " + stopped.getAllocationRequestId());
    show("containers", () -> client.getContainers(stopped.getId().getApplicationAttemptId()).size());
    ApplicationReport report = client.getApplicationReport(id);
    show("running", () -> report.getYarnApplicationState() + " " + report.getHost() + " " + report.getRpcPort() + " " + report.getTrackingUrl() + " " + report.getProgress());
    show("attempts", () -> client.getApplicationAttempts(id).stream().map(it -> it.getYarnApplicationAttemptState()).toList());

    show("unknown service", () -> nodes.startContainer(released, launch("true", Map.of("spark_shuffle", ByteBuffer.allocate(1)))));
    nodes.startContainer(stopped, launch("sleep 600", null));
    nodes.startContainer(failing, launch("echo words | tee <LOG_DIR>/own.log; exit 7", null));
    show("live", () -> nodes.getContainerStatus(stopped.getId(), stopped.getNodeId()).getState());
    show("foreign", () -> nodes.getContainerStatus(ContainerId.newContainerId(ApplicationAttemptId.newInstance(other, 1), 2), stopped.getNodeId()));
    show("restart", () -> { nodes.restartContainer(stopped.getId()); return null; });
    nodes.stopContainer(stopped.getId(), stopped.getNodeId());
    master.releaseAssignedContainer(released.getId());
    pollUntil(master, () -> ENDED.size() == 3);
    show("ends", () -> ENDED.stream().map(ContainerStatus::getExitStatus).sorted().toList());
    show("ended", () -> nodes.getContainerStatus(failing.getId(), failing.getNodeId()).getDiagnostics().replace('\n', ' '));

    master.addContainerRequest(new ContainerRequest(Resource.newInstance(1 << 20, 1), null, null, Priority.newInstance(4)));
    show("too large", () -> master.allocate(0.5f));
    master.unregisterApplicationMaster(FinalApplicationStatus.FAILED, "as planned", null);
    while (client.getApplications(EnumSet.of(YarnApplicationState.FINISHED)).isEmpty()) {
      Thread.yield();
    }
    show("finished", () -> client.getApplicationReport(id).getFinalApplicationStatus() + " " + client.getApplicationReport(id).getDiagnostics());
    System.exit(0);
  }
}
