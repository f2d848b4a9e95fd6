"""An in-process Hugging Face hub with one repository, behind huggingface_hub's real client."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
from huggingface_hub import constants

MODEL_ID = "owner/model"
COMMIT = "1" * 40


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self._send_headers())

    def do_HEAD(self):
        self._send_headers()

    def log_message(self, *_):
        pass

    def _send_headers(self):
        self.server.requested_paths.append(self.path)
        status, error_code, body = self._build_response()
        self.send_response(status)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("X-Error-Code", error_code)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", len(body))
        self.end_headers()
        return body

    def _build_response(self):
        files = self.server.files
        if MODEL_ID not in self.path:
            return HTTPStatus.UNAUTHORIZED, "RepoNotFound", b""
        if match := re.fullmatch(f"/{MODEL_ID}/resolve/[^/]+/(.+)", self.path):
            if self.server.is_gated:
                return HTTPStatus.UNAUTHORIZED, "GatedRepo", b""
            if match[1] not in files:
                return HTTPStatus.NOT_FOUND, "EntryNotFound", b""
            return HTTPStatus.OK, "", files[match[1]]
        if "/tree/" in self.path:
            listing = [
                {
                    "type": "file",
                    "path": name,
                    "size": len(data),
                    "oid": hashlib.sha1(data).hexdigest(),
                }
                for name, data in files.items()
            ]
        else:
            siblings = [{"rfilename": name} for name in files]
            listing = {"id": MODEL_ID, "sha": COMMIT, "siblings": siblings}
        return HTTPStatus.OK, "", json.dumps(listing).encode()


@contextmanager
def serve_repository(monkeypatch, cache_directory, files):
    """Serve files, a mapping of name to bytes, on the loopback interface, and yield the server."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _RequestHandler) as server:
        server.files, server.is_gated, server.requested_paths = files, False, []
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache_directory / "hub"))
        monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(cache_directory / "assets"))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
