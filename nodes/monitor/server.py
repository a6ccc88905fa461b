"""HTTP on loopback, for whoever holds the token."""

import contextlib
import os
import re
import secrets
import socketserver
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from engine.errors import UserError

MAX_CONNECTIONS = 64
PATIENCE_S = 10  # with a browser that neither reads nor asks
# Any port, because an SSH tunnel may end on another one. Other names may be a web site's that resolves to here.
LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
HEADERS = {
    "Cache-Control": "no-store",  # keeps images off the watcher's disk
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Reply(NamedTuple):
    body: bytes
    type: str
    status: HTTPStatus = HTTPStatus.OK
    allow: str = ""  # what a page may load, as Content-Security-Policy directives


Query = dict[str, str]
Routes = Mapping[str, Callable[[Query], Reply]]  # by method and path, such as "GET /"


def refusal(status: HTTPStatus, text: str) -> Reply:
    return Reply(text.encode(), "text/plain; charset=utf-8", status)


class Server(socketserver.ThreadingTCPServer):
    """A thread for each connection, so a stalled one holds up only itself. `HTTPServer` would ask the DNS."""

    daemon_threads = True
    allow_reuse_address = os.name != "nt"  # there it would let two programs share the port
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise UserError(f"Cannot serve on 'port' {port} ({error.strerror}). Choose another, or 0.") from error
        self.token = secrets.token_hex(16)
        self.address = f"http://127.0.0.1:{self.server_address[1]}/?token={self.token}"
        self._places = threading.Semaphore(MAX_CONNECTIONS)

    def serve(self, routes: Routes) -> None:
        self.routes = routes
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._places.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with contextlib.suppress(OSError):  # browsers hang up whenever they like
                super().finish_request(request, client_address)
        finally:
            self._places.release()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    timeout = PATIENCE_S
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        reply = self._answer()
        self.send_response_only(reply.status)
        policy = f"default-src 'none'; base-uri 'none'; frame-ancestors 'none'; {reply.allow}"
        own = {"Content-Type": reply.type, "Content-Length": str(len(reply.body)), "Content-Security-Policy": policy}
        if self.command != "GET" or reply.status == HTTPStatus.FORBIDDEN:
            own["Connection"] = "close"  # no request body is ever read
        for name, value in (HEADERS | own).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Requests hold the token, and the terminal is the live view's."""

    def _answer(self) -> Reply:
        path, _, parameters = self.path.partition("?")
        query, host = dict(parse_qsl(parameters)), self.headers.get("Host", "")
        if not LOCAL_HOST.fullmatch(host) or self.headers.get("Origin", f"http://{host}") != f"http://{host}":
            return refusal(HTTPStatus.FORBIDDEN, "The monitor answers only its own page, at 127.0.0.1 or localhost.")
        if not secrets.compare_digest(query.get("token", "").encode(), self.server.token.encode()):
            return refusal(HTTPStatus.FORBIDDEN, "Open the whole address that `engine run` printed for this session.")
        try:
            return self.server.routes[f"{self.command} {path}"](query)
        except UserError as error:
            return refusal(HTTPStatus.NOT_FOUND, str(error))
        except (LookupError, ValueError):
            return refusal(HTTPStatus.NOT_FOUND, "The monitor has nothing at this address.")
