"""Serves the page and its data on loopback. It answers GET alone."""

import secrets
import socketserver
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from nexus_temporal.errors import InputError
from nexus_temporal.jsondata import dumps
from nexus_temporal.results.database import open_for_reading
from nexus_temporal.results.reading.snapshot import snapshot
from nexus_temporal.results.view.api import ROUTES

_SETTLING_SECONDS = 3
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class ViewServer(socketserver.ThreadingTCPServer):
    """Not http.server's own, which looks its name up in DNS as it starts."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, path: Path, port: int = 0) -> None:
        self.path = path
        self.assets = {f"/{asset.name}": asset for asset in (files(__package__) / "static").iterdir()}
        open_for_reading(path).close()
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(f"Port {port} cannot be used: {error.strerror}. Give --port another.") from None
        # Any user of this machine can reach the port, so the address itself is the password.
        self.prefix = f"/{secrets.token_urlsafe(12)}"
        self.url = f"http://127.0.0.1:{self.server_address[1]}{self.prefix}/"

    def version(self) -> str:
        """Changes whenever the batch does.

        It holds no connection, which would stop the batch folding its log into results.db as it ends.
        """
        written = self.path.stat().st_mtime
        with suppress(FileNotFoundError):
            log = Path(f"{self.path.resolve()}-wal").stat()
            written = max(written, log.st_mtime) if log.st_size else written
        # A commit is written before it can be read, so a recent one is asked for again.
        return str(min(time.time(), written + _SETTLING_SECONDS))


class _Handler(BaseHTTPRequestHandler):
    server: ViewServer

    def do_GET(self) -> None:
        prefix, path = self.path[: len(self.server.prefix)], self.path[len(self.server.prefix) :]
        route, _, query = path.partition("?")
        # Any other name is a web page that has pointed its own domain here. A tunnel may change the port.
        is_ours = self.headers.get("Host", "").partition(":")[0].lower() in ("127.0.0.1", "localhost")
        if not (is_ours and secrets.compare_digest(prefix.encode(), self.server.prefix.encode())):
            self._json(HTTPStatus.FORBIDDEN, {"error": "Open the address that `nexus view` printed."})
        elif asset := self.server.assets.get("/index.html" if route == "/" else route):
            self._send(HTTPStatus.OK, _TYPES[asset.name.rpartition(".")[2]], asset.read_bytes())
        else:
            self._json(*self._answer(route, dict(parse_qsl(query))))

    def _answer(self, route: str, query: dict[str, str]) -> tuple[HTTPStatus, Any]:
        try:
            if route == "/api/version":
                return HTTPStatus.OK, self.server.version()
            if route not in ROUTES:
                return HTTPStatus.NOT_FOUND, {"error": "No such page."}
            with snapshot(self.server.path) as db:
                return HTTPStatus.OK, ROUTES[route](db, self.server.path, query)
        except (InputError, OSError, ValueError, OverflowError) as error:
            return HTTPStatus.BAD_REQUEST, {"error": str(error)}

    def _json(self, status: HTTPStatus, value: Any) -> None:
        self._send(status, "application/json", dumps(value))

    def _send(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        with suppress(ConnectionError):  # the page has moved on
            self.send_response(status)
            self.send_header("Content-Type", f"{content_type}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            for name, value in _HEADERS.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The page polls, so a line for each request would bury the address."""
