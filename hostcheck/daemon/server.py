"""The HTTP server. It answers only GET, has a thread for each client, and logs no requests."""

import contextlib
import io
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from hostcheck.collectors.errors import InputError
from hostcheck.daemon.latest_result import HttpResponse
from hostcheck.outputs.terminal import complain

MAX_CLIENTS = 128  # one more, and the one that has been quiet for longest is dropped
MAX_HEAD_BYTES = 16 << 10
IDLE_SECONDS = 90


def parse_address(text: str) -> tuple[str, int]:
    host, colon, port = text.strip().rpartition(":")
    is_bare_ipv6 = ":" in host and not (host.startswith("[") and host.endswith("]"))
    if not colon or is_bare_ipv6 or not (port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
        raise InputError(f'--listen takes HOST:PORT, such as 127.0.0.1:9817 or [::]:9817, not "{text}"')
    return host.strip("[]"), int(port)


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CLIENTS

    def __init__(self, listen: str) -> None:
        host, port = parse_address(listen)
        self.routes: Mapping[str, Callable[[], HttpResponse]] = {}
        self._clients: dict[socket.socket, None] = {}  # in the order of their last requests
        self._lock = threading.Lock()
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded
            raise InputError(f"cannot listen on {listen}: {getattr(error, 'strerror', error)}") from None

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def note_activity(self, client: socket.socket) -> None:
        with self._lock:
            self._clients.pop(client, None)
            self._clients[client] = None
            if len(self._clients) > MAX_CLIENTS:
                del self._clients[quietest := next(iter(self._clients))]
                with contextlib.suppress(OSError):
                    quietest.shutdown(socket.SHUT_RDWR)

    def process_request(self, request: Any, client_address: Any) -> None:
        self.note_activity(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._clients.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(error := sys.exc_info()[1], OSError):
            complain(f"a request failed, which is a bug in hostcheck: {type(error).__name__}")


class _Head(io.BufferedReader):
    """Ends a connection whose request goes on too long. The standard limits add up to 6 MiB a client."""

    left = MAX_HEAD_BYTES

    def readline(self, size: int | None = -1, /) -> bytes:
        line = super().readline(self.left)
        self.left -= len(line)
        if not line.endswith(b"\n"):
            raise ConnectionAbortedError
        return line


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = IDLE_SECONDS
    disable_nagle_algorithm = True
    rbufsize = 0
    server: Server

    def setup(self) -> None:
        super().setup()
        self.rfile = self._head = _Head(self.rfile)

    def parse_request(self) -> bool:
        if not super().parse_request():
            return False
        # A body is never read, so it must not be taken for the next request.
        has_body = self.headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in self.headers
        self.close_connection |= has_body or self.command != "GET"
        if self.command != "GET":
            self._send(HttpResponse(HTTPStatus.METHOD_NOT_ALLOWED, b"" if self.command == "HEAD" else b"only GET\n"))
        return self.command == "GET"

    def do_GET(self) -> None:
        self._head.left = MAX_HEAD_BYTES
        self.server.note_activity(self.connection)
        routes, path = self.server.routes, self.path.partition("?")[0]
        if path in routes:
            self._send(routes[path]())
        else:
            status = HTTPStatus.OK if path == "/" else HTTPStatus.NOT_FOUND
            self._send(HttpResponse(status, f"hostcheck serves {', '.join(routes)}\n".encode()))

    def _send(self, answer: HttpResponse) -> None:
        self.send_response(answer.status)
        self.send_header("Content-Type", answer.kind)
        self.send_header("Content-Length", str(len(answer.body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Allow", "GET")
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(answer.body)

    def version_string(self) -> str:
        return "hostcheck"

    def log_message(self, format: str, *args: Any) -> None:
        pass
