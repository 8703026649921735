"""A Hugging Face Hub on loopback, with the routes that the real client uses to publish and to download."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import yaml

USER = "tester"
WRITE_TOKEN = "hf_" + "w" * 34
READ_TOKEN = "hf_" + "r" * 34
_API = re.compile(r"/api/((?:models|datasets)/[^/]+/[^/]+)(?:/([^/]+)(?:/(.*))?)?")
_FILE = re.compile(r"/(datasets/)?([^/]+/[^/]+)/resolve/[^/]+/(.+)")


@dataclass
class Repo:
    private: bool
    files: dict = field(default_factory=dict)
    commits: int = 0

    @property
    def sha(self):
        return hashlib.sha1(str(self.commits).encode()).hexdigest()


@dataclass
class Hub:
    url: str = ""
    repos: dict = field(default_factory=dict)  # by `models/USER/NAME` or `datasets/USER/NAME`
    fail_commits: int = 0  # this many commits answer 503
    blobs: dict = field(default_factory=dict)

    def environment(self, home):
        """The variables that send a process's client here, and nowhere else."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_TOKEN": WRITE_TOKEN,
            "HF_HOME": str(home / "hf-home"),
            "HF_HUB_CACHE": str(home / "hf-home" / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
        }


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def refuse(self, status, message, code=None):
        self.answer(status, {"error": message}, {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {}))

    def route(self):
        hub, path = self.server.hub, unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if path.startswith("/blobs/"):
            hub.blobs[path.removeprefix("/blobs/")] = body
            self.answer(200, {})
        elif self.token not in (WRITE_TOKEN, READ_TOKEN):
            self.refuse(401, "Invalid credentials in Authorization header")
        elif path == "/api/whoami-v2":
            self.answer(200, {"type": "user", "name": USER, "orgs": []})
        elif path == "/api/validate-yaml":
            yaml.safe_load(json.loads(body)["content"].split("---\n")[1])
            self.answer(200, {})
        elif path == "/api/repos/create":
            self.create(hub, json.loads(body))
        elif path.endswith(".git/info/lfs/objects/batch"):
            wanted = json.loads(body)["objects"]
            slots = [o | {"actions": {"upload": {"href": f"{hub.url}/blobs/{o['oid']}"}}} for o in wanted]
            self.answer(200, {"transfer": "basic", "objects": slots})
        elif (match := _API.fullmatch(path)) and match[1] in hub.repos:
            self.repo_route(hub, *match.groups(), body)
        elif (match := _FILE.fullmatch(path)) and (repo := hub.repos.get(f"{match[1] or 'models/'}{match[2]}")):
            self.download(repo, match[3])
        else:
            self.refuse(404, "Repository not found", "RepoNotFound")

    do_GET = do_HEAD = do_POST = do_PUT = route

    def may_write(self, key):
        return self.token == WRITE_TOKEN and key.split("/")[1] == USER

    def create(self, hub, asked):
        kind, name = asked.get("type", "model"), f"{asked['organization'] or USER}/{asked['name']}"
        key, url = f"{kind}s/{name}", f"{hub.url}/{'datasets/' if kind == 'dataset' else ''}{name}"
        if not self.may_write(key):
            self.refuse(403, f"You don't have the rights to create a {kind} under this namespace")
        elif key in hub.repos:
            self.answer(409, {"error": "You already created this repo", "url": url})
        else:
            hub.repos[key] = Repo(private=bool(asked.get("private")) or asked.get("visibility") == "private")
            self.answer(200, {"url": url})

    def repo_route(self, hub, key, verb, rest, body):
        repo = hub.repos[key]
        if (verb in ("preupload", "commit") or rest == "write") and not self.may_write(key):
            self.refuse(403, "This token may not write here")
        elif verb == "preupload":
            modes = [
                {"path": f["path"], "uploadMode": "lfs" if f["path"].endswith("tensors") else "regular"}
                for f in json.loads(body)["files"]
            ]
            self.answer(200, {"files": [mode | {"shouldIgnore": False} for mode in modes]})
        elif verb == "commit":
            self.commit(hub, key, body)
        elif verb == "tree" and "/" in rest:
            self.refuse(404, "No such folder", "EntryNotFound")
        elif verb == "tree":
            self.answer(200, [{"type": "file", "path": n, "size": len(d), "oid": "0"} for n, d in repo.files.items()])
        else:
            siblings = [{"rfilename": name} for name in repo.files]
            self.answer(
                200, {"id": key.split("/", 1)[1], "private": repo.private, "sha": repo.sha, "siblings": siblings}
            )

    def commit(self, hub, key, body):
        if hub.fail_commits:
            hub.fail_commits -= 1
            self.refuse(503, "Service unavailable")
            return
        repo = hub.repos[key]
        for line in map(json.loads, body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "file":
                repo.files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                repo.files[value["path"]] = hub.blobs[value["oid"]]
            elif kind == "deletedFile":
                del repo.files[value["path"]]
        repo.commits += 1
        url = f"{hub.url}/{key.removeprefix('models/')}/commit/{repo.sha}"
        self.answer(200, {"commitUrl": url, "commitOid": repo.sha})

    def download(self, repo, name):
        if name not in repo.files:
            self.refuse(404, "Entry not found", "EntryNotFound")
            return
        data = repo.files[name]
        self.answer(200, data, {"ETag": f'"{hashlib.sha256(data).hexdigest()}"', "X-Repo-Commit": repo.sha})


@contextmanager
def serve_hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.hub = Hub(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.hub
        finally:
            server.shutdown()
