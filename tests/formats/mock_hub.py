"""A local server that answers as the hub does, and fails in the ways that it can."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REPO = "owner/model"


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.commit = "a" * 40
        self.revisions = {}
        """The commit of each branch and tag other than main."""
        self.gated = False
        self.cut = set()
        """The files whose downloads break off half way."""
        self.n_requests = 0
        self.downloaded = []
        self.n_range_bytes = 0

    def publish(self, folder):
        paths = (path for path in folder.rglob("*") if path.is_file())
        self.files |= {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def disconnect(hub):
    hub.shutdown()
    hub.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.n_requests += 1
        commits = [hub.commit, *hub.revisions.values()]
        file = re.fullmatch(rf"/{REPO}/resolve/(?:{'|'.join(commits)})/(.+)", path)
        if info := re.fullmatch(f"/api/models/{REPO}(?:/revision/(.+))?", path):
            commit = hub.revisions.get(info[1], info[1] or hub.commit)
            siblings = [{"rfilename": name} for name in hub.files]
            if commit in commits:
                self._send(200, json.dumps({"id": REPO, "sha": commit, "siblings": siblings}))
            else:
                self._send(404, "{}", {"X-Error-Code": "RevisionNotFound"})
        elif not file:
            self._send(401, "{}", {"X-Error-Code": "RepoNotFound"})
        elif hub.gated:
            self._send(401, "{}", {"X-Error-Code": "GatedRepo"})
        elif file[1] not in hub.files:
            self._send(404, "{}", {"X-Error-Code": "EntryNotFound"})
        else:
            self._send_file(file[1], path.split("/")[4])

    do_HEAD = do_GET

    def _send_file(self, name, commit):
        hub, data = self.server, self.server.files[name]
        if start := re.fullmatch(r"bytes=0-(\d+)", self.headers.get("Range", "")):
            data = data[: int(start[1]) + 1]
            hub.n_range_bytes += len(data)
            self._send(206, data)
            return
        if self.command == "GET":
            hub.downloaded.append(name)
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(data).hexdigest()}
        self._send(200, data, headers, len(data) // 2 if name in hub.cut else None)

    def _send(self, status, body, headers=(), n_bytes=None):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:n_bytes])

    def log_message(self, *arguments):
        """The server keeps quiet, so that tests see only what the client prints."""
