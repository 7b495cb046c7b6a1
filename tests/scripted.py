"""A local HTTP server for the replies that no installable database gives."""

import contextlib
import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes
    parameters: dict

    @property
    def lines(self):
        return self.body.decode().splitlines()


class Scripted(ThreadingHTTPServer):
    """`answer(request)` gives (status, body, headers), a writer of raw bytes, or None for 204."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer = lambda request: None
        self.requests, self.accepted = [], []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        url = urlsplit(self.path)
        request = Request(
            self.command, url.path, dict(self.headers), body, dict(parse_qsl(url.query))
        )
        self.server.requests.append(request)
        answer = self.server.answer(request)
        if callable(answer):
            self.close_connection = True
            with contextlib.suppress(OSError):
                answer(self.wfile)
            return
        if answer is None:
            self.server.accepted += request.lines
        status, text, headers = answer or (204, "", {})
        data = (text if isinstance(text, str) else json.dumps(text)).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_PATCH = do_PUT = do_POST

    def log_message(self, *_):
        pass
