"""Plain TCP between two of a test's own servers, which can be cut as a network is: in silence."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from proxies import Proxy


@contextmanager
def wire(port: int, is_whole: threading.Event) -> Iterator[int]:
    """Yields a port that leads to `port`. While the wire is cut, what is sent waits in it."""

    def carry(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                is_whole.wait()
                sink.sendall(data)
        is_whole.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    class Handler(BaseRequestHandler):
        def handle(self) -> None:
            is_whole.wait()
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as upstream:
                back = threading.Thread(target=carry, args=[upstream, self.request], daemon=True)
                back.start()
                carry(self.request, upstream)
                back.join()

    server = ThreadingTCPServer(("127.0.0.1", 0), Handler)
    server.daemon_threads = True
    with Proxy().serving(server, server.server_address[1]) as proxy:
        yield proxy.port
