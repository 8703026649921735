"""A stand-in on loopback for a rollout server on GPUs, which only says what it is."""

import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from mindgames.swift.about import ABOUT_ROUTE, AboutServer

USUAL = {"model": "model", "gpus": list("0123"), "lora_rank": 8, "context": 4096, "thinking": False, "prompt_flags": {}}


@contextmanager
def described(**changes):
    about = AboutServer(**USUAL | {"nccl": {}, "machine": socket.gethostname()} | changes).model_dump_json().encode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == ABOUT_ROUTE else 404)
            self.end_headers()
            self.wfile.write(about)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield str(server.server_port)
        finally:
            server.shutdown()
