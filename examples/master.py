"""A master that runs outside the cluster, with nothing but gRPC and ryarn's .proto files.

    pip install grpcio grpcio-tools
    python examples/master.py demo/client.toml 3 hostname

It runs a command in that many containers, and prints what they wrote. To stay short, it does not
reconnect when its stream breaks, or look for the leader among several ResourceManagers.
"""

import queue
import sys
import tomllib
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]

sys.path.append(str(Path(__file__).resolve().parents[1] / "proto" / "proto"))
types = grpc.protos("types.proto")
clients, client_services = grpc.protos_and_services("client.proto")
masters, master_services = grpc.protos_and_services("master.proto")
containers, container_services = grpc.protos_and_services("container.proto")


def connect(address: str, role: str, authority: str, token: str) -> Any:
    """A daemon's certificate names its role, and every call carries a token."""
    metadata = ("authorization", f"Bearer {token}"), ("ryarn-protocol", "1")
    credentials = grpc.composite_channel_credentials(
        grpc.ssl_channel_credentials(authority.encode()),
        grpc.metadata_call_credentials(lambda _call, send: send(metadata, None)),
    )
    return grpc.secure_channel(address, credentials, [("grpc.ssl_target_name_override", role)])


def main(config_file: str, count: int, argv: list[str]) -> int:
    config = tomllib.loads(Path(config_file).read_text())
    authority = config["ca_certificate"]

    def resourcemanager(token: str) -> Any:
        return connect(config["resourcemanager"], "resourcemanager.ryarn", authority, token)

    nodes: dict[str, Any] = {}

    def node_of(access: Any) -> Any:
        name, host, port = access.node.name, access.node.host, access.node.port
        if name not in nodes:
            address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            channel = connect(address, f"{name}.node.ryarn", authority, access.token)
            nodes[name] = container_services.ContainerServiceStub(channel)
        return nodes[name]

    size = types.Resources(memory_mib=256, cpu_millis=1000)
    client = client_services.ClientServiceStub(resourcemanager(config["token"]))
    application = client.NewApplication(clients.NewApplicationRequest()).id
    submission = clients.Submission(
        id=application, name=argv[0], type="EXAMPLE", unmanaged=True, largest_container=size
    )
    token = client.Submit(submission).master_token
    master = master_services.MasterServiceStub(resourcemanager(token))

    outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    inbox = master.Attach(iter(outbox.get, None))
    message = next(inbox)  # It says `registered`.
    ask = masters.Ask(size=size, count=count)
    outbox.put(masters.FromMaster(acknowledged=message.sequence, asks=[ask]))
    ends: list[Any] = []
    while len(ends) < count:
        message = next(inbox)
        for grant in message.grants:
            launch = types.Launch(argv=argv)
            start = containers.StartRequest(container_token=grant.container_token, launch=launch)
            node_of(grant.access).Start(start)
        ends += message.completions
        outbox.put(masters.FromMaster(acknowledged=message.sequence))

    for node in nodes.values():
        for chunk in node.ReadLogs(containers.ReadLogsRequest()):
            (sys.stdout if chunk.name == "stdout" else sys.stderr).buffer.write(chunk.data)
    failures = [end.diagnostics for end in ends if end.exit_status != 0]
    status = types.FINAL_STATUS_FAILED if failures else types.FINAL_STATUS_SUCCEEDED
    master.Unregister(masters.Outcome(status=status, diagnostics="\n".join(failures)))
    outbox.put(None)
    return 1 if failures else 0


if __name__ == "__main__":
    if len(sys.argv) < 4 or not sys.argv[2].isdecimal():
        sys.exit("usage: master.py CLIENT.TOML COUNT COMMAND...")
    sys.exit(main(sys.argv[1], int(sys.argv[2]), sys.argv[3:]))
