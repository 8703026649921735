"""The server of `view --watch`. It listens on loopback, and has only the page, its index and its replays."""

import re
import secrets
import threading
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

from mindgames.core import InputError
from mindgames.reports.viewer.page import pack, render
from mindgames.reports.viewer.watch import Watch

_LOOPBACK = "127.0.0.1"
# A site whose name has been pointed at loopback sends that name. A tunnel may have any port at its other end.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_NEWS = re.compile(r"/news\?edition=(\w*)&rows=(\d{1,12})&points=(\d{1,12})")
_REPLAY = re.compile(r"/replay\?id=([\w-]+)")
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"}


class PageServer(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, paths: Sequence[Path], port: int = 0) -> None:
        """Port 0 is any that is free."""
        self.watch, self.page, self.lock = Watch(paths), "".join(render(paths)), threading.Lock()
        self.root = f"/{secrets.token_urlsafe(18)}"  # other users of the machine can reach loopback too
        try:
            super().__init__((_LOOPBACK, port), _Handler)
        except OSError as error:
            raise InputError(f"--port {port}: {error.strerror}; name another, or leave it out") from None

    @property
    def url(self) -> str:
        return f"http://{_LOOPBACK}:{self.server_address[1]}{self.root}/"


class _Handler(BaseHTTPRequestHandler):
    server: PageServer

    def handle(self) -> None:
        with suppress(ConnectionError):  # the tab was closed
            super().handle()

    def do_GET(self) -> None:
        root, path = self.path[: len(self.server.root)], self.path[len(self.server.root) :]
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            self._send(HTTPStatus.FORBIDDEN, f"Open this page at {_LOOPBACK} or localhost.")
        elif not secrets.compare_digest(root.encode(), self.server.root.encode()):
            self._send(HTTPStatus.FORBIDDEN, "Open the whole address that the command printed.")
        elif path.partition("?")[0] == "/":
            self._send(HTTPStatus.OK, self.server.page, "text/html")
        elif data := self._data(path):
            self._send(HTTPStatus.OK, data)
        else:
            self._send(HTTPStatus.NOT_FOUND, "There is nothing here.")

    def _data(self, path: str) -> str | None:
        with self.server.lock:
            if asked := _NEWS.fullmatch(path):
                return pack(self.server.watch.news(asked[1], int(asked[2]), int(asked[3])))
            if asked := _REPLAY.fullmatch(path):
                return pack({"replay": self.server.watch.replay(asked[1])})
        return None

    def _send(self, status: HTTPStatus, text: str, kind: str = "text/plain") -> None:
        body = text.encode(errors="replace")
        self.send_response(status)
        for name, value in {**_HEADERS, "Content-Type": f"{kind}; charset=utf-8", "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *values: object) -> None:
        """The page asks every second, which would fill the terminal."""
