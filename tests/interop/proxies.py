"""Proxies on loopback that stand before a test's own servers, to watch, hold and break calls."""

import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseRequestHandler, BaseServer, ThreadingTCPServer

ANSWER_SECONDS = 60


class Fault(Enum):
    DROP_ANSWER = auto()
    # The rest are for HTTP.
    DROP_REQUEST = auto()
    CUT_ANSWER = auto()
    THROTTLE = auto()
    PRETEND_SUCCESS = auto()


class Proxy:
    """Each call is described by one string. The hooks run on its connection's thread."""

    port: int

    def __init__(self) -> None:
        self.before: Callable[[str], Fault | None] = lambda call: None
        # Runs when the server has answered, and the caller has not yet heard.
        self.after: Callable[[str], None] = lambda call: None
        self.calls: list[str] = []

    def admit(self, call: str) -> Fault | None:
        self.calls.append(call)
        return self.before(call)

    @contextmanager
    def serving(self, server: BaseServer, port: int) -> Iterator[Proxy]:
        self.port = port
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield self
        finally:
            server.shutdown()
            server.server_close()


@contextmanager
def http(port: int) -> Iterator[Proxy]:
    """A call is `METHOD /path?query`, and then ` if-none-match` if it has that header."""
    proxy = Proxy()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(OSError):
                super().handle()

        def relay(self) -> None:
            length = int(self.headers.get("Content-Length", 0))
            body = self.rfile.read(length)
            condition = " if-none-match" if "If-None-Match" in self.headers else ""
            call = f"{self.command} {self.path}{condition}"
            fault = proxy.admit(call) if len(body) == length else Fault.DROP_REQUEST
            if fault is Fault.DROP_REQUEST:
                self.close_connection = True
            elif fault is Fault.THROTTLE:
                self.answer(503, [], b"<Error><Code>SlowDown</Code></Error>")
            elif fault is Fault.PRETEND_SUCCESS:
                self.answer(200, [("ETag", '"0"')], b"")
            else:
                upstream = HTTPConnection("127.0.0.1", port, timeout=ANSWER_SECONDS)
                upstream.request(self.command, self.path, body, dict(self.headers))
                response = upstream.getresponse()
                content = response.read()
                upstream.close()
                proxy.after(call)
                self.close_connection = fault is not None
                if fault is not Fault.DROP_ANSWER:
                    self.answer(response.status, response.getheaders(), content, cut=bool(fault))

        def answer(
            self, status: int, headers: list[tuple[str, str]], content: bytes, cut: bool = False
        ) -> None:
            self.send_response_only(status)
            kept = {"Content-Length": str(len(content))} | dict(headers)
            for name, value in kept.items():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(content[: len(content) // 2] if cut else content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    server = Server(("127.0.0.1", 0), Handler)
    with proxy.serving(server, server.server_port):
        yield proxy


@contextmanager
def hadoop_rpc(port: int) -> Iterator[Proxy]:
    """A call is its method's name, a space, and its whole message as Latin-1."""
    proxy = Proxy()

    class Handler(BaseRequestHandler):
        def handle(self) -> None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as upstream:
                requests, answers = self.request.makefile("rb"), upstream.makefile("rb")
                upstream.sendall(requests.read(len(b"hrpc") + 3))
                while request := _frame(requests.read):
                    if (method := _method(request)) is None:
                        upstream.sendall(request)
                        continue
                    call = f"{method} {request.decode('latin-1')}"
                    fault = proxy.admit(call)
                    upstream.sendall(request)
                    answer = _frame(answers.read)
                    proxy.after(call)
                    if fault or not answer:
                        return
                    self.request.sendall(answer)

    class Server(ThreadingTCPServer):
        daemon_threads = True

    server = Server(("127.0.0.1", 0), Handler)
    with proxy.serving(server, server.server_address[1]):
        yield proxy


def _frame(read: Callable[[int], bytes]) -> bytes:
    length = read(4)
    return length + read(struct.unpack(">I", length)[0]) if len(length) == 4 else b""


def _method(frame: bytes) -> str | None:
    """Of a call; a connection's context and a ping have none. Both headers are under 128 bytes."""
    header = frame[5 + frame[4] :]
    return header[3 : 3 + header[2]].decode() if header[1:2] == b"\n" else None
