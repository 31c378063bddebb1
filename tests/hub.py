"""A stand-in for the Hugging Face Hub, on loopback."""

import hashlib
import http.server
import json
import threading
from contextlib import contextmanager
from urllib.parse import parse_qs, unquote, urlsplit

import pytest


class HubHandler(http.server.BaseHTTPRequestHandler):
    """As much of the Hub's API as reading takes. Its one data set, team/rows, is the server's `folder`."""

    def do_GET(self):
        url = urlsplit(self.path)
        path, folder = unquote(url.path), self.server.folder
        if path in ("/api/datasets/team/rows", "/api/datasets/team/rows/revision/main"):
            return self.answer(200, {"id": "team/rows"})
        if (inner := path.partition("/api/datasets/team/rows/tree/main"))[1]:
            if not (listed := folder / inner[2].lstrip("/")).is_dir():
                return self.answer(404, {}, {"X-Error-Code": "EntryNotFound"})
            is_deep = parse_qs(url.query).get("recursive", [""])[0].lower() == "true"
            return self.answer(200, list(map(self.entry, listed.glob("**/*" if is_deep else "*"))))
        if name := path.partition("/datasets/team/rows/resolve/main/")[2]:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            return self.answer(206, (folder / name).read_bytes()[first : last + 1])
        return self.answer(404, {}, {"X-Error-Code": "RepoNotFound"})

    def do_POST(self):
        names = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
        paths = [self.server.folder / name for name in names]
        self.answer(200, [self.entry(path) for path in paths if path.exists()])

    def entry(self, path):
        content = path.read_bytes() if path.is_file() else b""
        return {
            "type": "file" if path.is_file() else "directory",
            "path": path.relative_to(self.server.folder).as_posix(),
            "size": len(content),
            "oid": hashlib.sha1(content).hexdigest(),
        }

    def answer(self, status, body, headers=()):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextmanager
def hub_serving(folder):
    """Gives the storage options under which hf://datasets/team/rows is `folder`."""
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        server.folder, endpoint = folder, f"http://127.0.0.1:{server.server_port}"
        # The `endpoint` option redirects every request but those of telemetry.
        patch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield {"endpoint": endpoint, "token": False}
        server.shutdown()
