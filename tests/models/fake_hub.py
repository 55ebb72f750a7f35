"""A stand-in for the Hugging Face hub on the loopback interface. It serves one folder as `owner/model`."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" + "0" * 34


class FakeHub(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.fetched, self.refused = folder, [], set()
        self.url = f"http://127.0.0.1:{self.server_port}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        info = re.fullmatch(r"/api/models/owner/(model|gated)(?:/revision/(\w+))?", path)
        file = re.fullmatch(r"/owner/(model|gated)/resolve/(\w+)/(.+)", path)
        found = info or file
        if not found:
            self.answer(404, error="RepoNotFound")
        elif found[2] not in (None, "main", COMMIT):
            self.answer(404, error="RevisionNotFound")
        elif info:
            paths = (path for path in self.server.folder.rglob("*") if path.is_file())
            names = [{"rfilename": str(path.relative_to(self.server.folder))} for path in paths]
            self.answer(200, json.dumps({"id": "owner/model", "sha": COMMIT, "siblings": names}).encode())
        elif file[1] == "gated":
            self.answer(401, error="GatedRepo")
        elif file[3] in self.server.refused:
            self.answer(400)
        else:
            self.server.fetched += [file[3]] * (self.command == "GET")
            self.answer(200, (self.server.folder / file[3]).read_bytes())

    do_HEAD = do_GET

    def answer(self, status, body=b"", error=None):
        self.send_response(status)
        headers = {
            "Content-Length": len(body),
            "ETag": hashlib.sha256(body).hexdigest(),
            "X-Repo-Commit": COMMIT,
        }
        for name, value in (headers | ({"X-Error-Code": error} if error else {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
