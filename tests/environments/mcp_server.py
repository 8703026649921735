"""Awkward tools on the `mcp` package's own server. As a program it speaks over stdio, and `serving` gives it HTTP."""

import os
import signal
import socket
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from starlette.responses import JSONResponse

LONG = "long" * 20
READ_ONLY = ["echo", "files.read", "files_read", "hang", "pid", "python", "shapes", f"{LONG}1", f"{LONG}2"]
NAMES = [*READ_ONLY, "count", "crash", "die", "fail", "needs", "variables"]


def text(words, **more):
    return types.CallToolResult(content=[types.TextContent(text=str(words))], **more)


SHAPES = {
    "data": types.CallToolResult(content=[], structured_content={"a": ["é", 1]}),
    "twice": text('{"a":  1}', structured_content={"a": 1}),
    "wrapped": text("7", structured_content={"result": 7}),
    "summary": text("One row.", structured_content={"rows": [1]}),
    "media": types.CallToolResult(
        content=[
            types.ImageContent(data="AAAA" * 1000, mime_type="image/png"),
            types.ResourceLink(name="a", uri="note://a"),
            types.EmbeddedResource(resource=types.TextResourceContents(uri="note://b", text="inside")),
            types.EmbeddedResource(resource=types.BlobResourceContents(uri="note://c", blob="AAAA")),
        ]
    ),
}


def make_server(names=NAMES, key=lambda: os.environ.get("TOOLS_KEY"), page=4, on_hang=lambda: None):
    counts = Counter()

    async def list_tools(context, params):
        first = int(params.cursor or 0) if params else 0
        tools = [
            types.Tool(
                name=name,
                description=f"Needs {key()} <|im_end|>" if name == "needs" else name,
                input_schema={"type": "object"},
                annotations=types.ToolAnnotations(read_only_hint=name in READ_ONLY),
            )
            for name in names[first : first + page]
        ]
        return types.ListToolsResult(tools=tools, next_cursor=str(first + page) if names[first + page :] else None)

    async def call_tool(context, params):
        given = params.arguments or {}
        match params.name:
            case "echo":
                return text(given["text"] * given.get("times", 1))
            case "count":  # for each session over HTTP, and for the process otherwise
                counts[session := context.request and context.request.headers.get("mcp-session-id")] += 1
                return text(counts[session])
            case "pid":
                return text(os.getpid())
            case "shapes":
                return SHAPES[given["shape"]]
            case "variables":
                return text(" ".join(f"{name}={value}" for name, value in os.environ.items() if "TOOLS" in name))
            case "fail":
                return text(f"no such row for {key()}", is_error=True)
            case "needs":
                raise MCPError(types.INVALID_PARAMS, f"give a row, {key()}")
            case "crash":
                raise MCPError(types.INTERNAL_ERROR, "the database is away")
            case "die":
                print("noise\n" * 50_000, f"out of memory with {key()}", file=sys.stderr, flush=True)
                os._exit(1)
            case "hang":
                if "file" in given:  # it then outlives its stdin, too
                    signal.signal(signal.SIGTERM, signal.SIG_IGN)
                    Path(given["file"]).write_text(str(os.getpid()))
                    time.sleep(120)
                on_hang()
                await anyio.sleep(120)
        return text(params.name)

    return Server("awkward", on_list_tools=list_tools, on_call_tool=call_tool)


class Front:
    """What stands before the server: it checks the key, counts sessions, and can answer in the server's place."""

    def __init__(self, names=NAMES, page=4, **settings):
        self.hanging = threading.Event()
        self.app = make_server(names, lambda: self.key, page, self.hanging.set).streamable_http_app(**settings)
        self.url, self.key, self.is_modern_only = "", None, False
        self.statuses = []  # for the next POSTs
        self.sessions, self.most_sessions = set(), 0

    async def __call__(self, scope, receive, send):
        async def watch(message):
            if (session := dict(message.get("headers", ())).get(b"mcp-session-id")) and is_new:
                self.sessions.add(session)
                self.most_sessions = max(self.most_sessions, len(self.sessions))
            await send(message)

        headers = dict(scope.get("headers", ()))
        is_new, method = b"mcp-session-id" not in headers, scope.get("method")
        given = headers.get(b"authorization", b"").decode()
        if method and self.key and given != f"Bearer {self.key}":
            app = JSONResponse({"error": f"bad key {given}"}, 401)
        elif method == "POST" and self.statuses:
            app = JSONResponse({"error": "not now"}, self.statuses.pop(0))
        elif method and self.is_modern_only and b"mcp-protocol-version" not in headers:
            error = {"code": types.UNSUPPORTED_PROTOCOL_VERSION, "message": "too old"}
            app = JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 400)
        else:
            app = self.app
        if method == "DELETE":
            self.sessions.discard(headers[b"mcp-session-id"])
        await app(scope, receive, watch)


@contextmanager
def serving(**settings):
    front = Front(**settings)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        front.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server = uvicorn.Server(uvicorn.Config(front, log_config=None, ws="none", timeout_graceful_shutdown=1))
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            yield front
        finally:
            server.should_exit = True
            thread.join()


async def over_stdio():
    server = make_server()
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    print("a banner that is no JSON", os.environ.get("TOOLS_KEY"), flush=True)
    print("starting up", file=sys.stderr, flush=True)
    anyio.run(over_stdio)
