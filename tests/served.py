"""A served model whose labels are awkward text, and a stand-in for a proxy in front of it.

PYTEST_DONT_REWRITE, as test modules import it before they register it as a plugin.
"""

import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import pytest
from PIL import Image

from pairsight.serving import listening, server

AWKWARD = {"blue": "<script>", "yellow": 'a,"b', "bars": "<img src=x>"}
LIMIT = 200_000
PREFIX = "/shop"


def rounded(value):
    """Let nested answers differ by rounding."""
    if isinstance(value, dict):
        return {key: rounded(own) for key, own in value.items()}
    if isinstance(value, list):
        return [rounded(own) for own in value]
    return pytest.approx(value, abs=1e-4) if isinstance(value, float) else value


def assert_same(reply, result):
    expected = result.to_dict()
    del expected["image"]
    assert {key: reply[key] for key in expected} == rounded(expected), (reply, expected)


@contextmanager
def running(app):
    """Serve as `pairsight serve` does, and yield the address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        own = listening.Server(app)
        thread = threading.Thread(target=own.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            own.should_exit = True
            thread.join()


@contextmanager
def client_of(app):
    with running(app) as address, httpx.Client(base_url=address, trust_env=False) as client:
        client.timeout = 60
        yield client


@pytest.fixture(scope="session")
def served_model(train_tiny, toy_records, tmp_path_factory):
    records = [(r.path, *(AWKWARD.get(name, name) for name in r.pair)) for r in toy_records]
    # One label in nine is wrong, so that not every target can be met.
    records = [(p, a, "day" if i % 9 == 4 else o) for i, (p, a, o) in enumerate(records)]
    return train_tiny(tmp_path_factory.mktemp("served") / "shop", "linear", data=records)


@pytest.fixture(scope="module")
def served_address(served_model):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server, "MAX_UPLOAD_BYTES", LIMIT)
        with running(server.create_app(served_model.predictor(), run=served_model)) as address:
            yield address


@pytest.fixture(scope="session")
def strange_photo(tmp_path_factory):
    path = tmp_path_factory.mktemp("strange") / "static.png"
    Image.fromarray(np.random.default_rng(0).choice(np.uint8([0, 255]), (32, 32, 3))).save(path)
    return path


class _Forwarding(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy = self.server
        if (self.command == "POST" and proxy.replies) or proxy.is_down(self.path):
            status, content, headers = proxy.replies.pop(0) if proxy.replies else (502, b"", {})
        elif self.path.startswith(PREFIX + "/"):
            kind = {"Content-Type": self.headers.get("Content-Type", "")}
            path = self.path.removeprefix(PREFIX)
            reply = proxy.client.request(self.command, path, content=body, headers=kind)
            status, content = reply.status_code, reply.content
            headers = {"Content-Type": reply.headers["Content-Type"]}
        else:
            status, content, headers = 200, b"<!doctype html><title>Another site</title>", {}
        if status == "stall":
            proxy.stalled.set()
            proxy.closing.wait()
        elif status != "hang up":
            self.send_response(status)
            for name, value in ({"Content-Type": "text/html"} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


class Proxy(ThreadingHTTPServer):
    """Forwards what is under `PREFIX`, except that uploads first use up `replies`."""

    def __init__(self, client):
        super().__init__(("127.0.0.1", 0), _Forwarding)
        self.client, self.replies, self.is_down = client, [], lambda path: False
        self.stalled, self.closing = threading.Event(), threading.Event()
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.address = f"{self.origin}{PREFIX}/"

    def reply_with(self, status, content=b"<html><h1>nginx</h1></html>", **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        self.replies.append((status, content, named))


@pytest.fixture
def proxy(served_address):
    client = httpx.Client(base_url=served_address, trust_env=False, timeout=60)
    with client, Proxy(client) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        yield proxy
        proxy.closing.set()
        proxy.shutdown()
