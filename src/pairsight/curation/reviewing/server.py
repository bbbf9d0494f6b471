"""The review's HTTP server, for one person on this machine. A request never names a path."""

import io
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from PIL import Image
from pydantic import ValidationError

from pairsight.core.errors import InputError, PairsightError
from pairsight.core.photos import UnreadablePhotoError, shrink_photo
from pairsight.curation.reviewing.desk import Batch, Desk
from pairsight.curation.reviewing.finding import Query

MAX_BODY_BYTES = 10_000_000
_PHOTO_SIDES = {"small": 400, "large": 1200}
_PHOTOS_AT_ONCE = threading.BoundedSemaphore(4)
_PAGE = Path(__file__).with_name("page")
_MEDIA = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
# Any port, so that a tunnel works. Another name would let a site point its own at this machine.
_LOOPBACK = re.compile(r"(?i)(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_LISTED = re.compile(r"/([0-9a-f]{16})/(cards|decisions|(small|large)/([0-9]{1,9}))")
_GUARDS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
Reply = tuple[str, bytes]
"""A media type, and the content."""


class _RefusalError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _json(value: Any) -> Reply:
    return "application/json", json.dumps(value).encode()


def _jpeg(path: str, side: int) -> Reply:
    def shrink(image: Image.Image) -> Image.Image:
        scale = min(side / max(image.size), 1)
        size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
        return image.resize(size, reducing_gap=2)

    content = io.BytesIO()
    with _PHOTOS_AT_ONCE:
        try:
            shrink_photo(path, side, shrink).save(content, "JPEG", quality=85)
        except UnreadablePhotoError as error:
            raise _RefusalError(404, f"{path}: {error}") from error
    return "image/jpeg", content.getvalue()


class _Handler(BaseHTTPRequestHandler):
    server: "ReviewServer"
    timeout = 30

    def log_message(self, format: str, *args: Any) -> None:
        """The page shows what goes wrong, and the terminal keeps the address in view."""

    def _batch(self) -> Batch:
        own = f"http://{self.headers['Host']}"
        site = self.headers.get("Sec-Fetch-Site", "same-origin")
        if self.headers.get("Origin", own) != own or site != "same-origin":
            raise _RefusalError(403, "Only the review's own page can decide.")
        # Another site's page cannot send this type without a leave that is never given.
        if self.headers.get_content_type() != "application/json":
            raise _RefusalError(415, "Decisions must be sent as application/json.")
        if not re.fullmatch(r"[0-9]{1,18}", length := self.headers.get("Content-Length", "")):
            raise _RefusalError(411, "Decisions must be sent with their Content-Length.")
        if int(length) > MAX_BODY_BYTES:
            raise _RefusalError(413, f"Send at most {MAX_BODY_BYTES // 10**6} MB at once.")
        return Batch.model_validate_json(self.rfile.read(int(length)))

    def _reply(self) -> Reply:
        if not _LOOPBACK.fullmatch(self.headers.get("Host", "")):
            raise _RefusalError(403, f"The review answers only at {self.server.address}.")
        desk, (path, _, query) = self.server.desk, self.path.partition("?")
        listed = _LISTED.fullmatch(path)
        if listed and listed[1] != desk.listing:
            raise _RefusalError(
                409, "The server now has another review. Start this one again, or reload the page."
            )
        if self.command == "POST":
            if listed and listed[2] == "decisions":
                return _json(desk.decide(self._batch()))
        elif path in self.server.files:
            return self.server.files[path]
        elif path == "/overview":
            return _json(desk.overview())
        elif listed and listed[2] == "cards":
            return _json(desk.page(Query.model_validate(dict(parse_qsl(query)))))
        elif listed and listed[3] and int(listed[4]) < len(desk.proposals):
            return _jpeg(desk.proposals[int(listed[4])].path, _PHOTO_SIDES[listed[3]])
        raise _RefusalError(404, "The review has nothing at this address.")

    def do_GET(self) -> None:
        try:
            status, (media, content) = 200, self._reply()
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "The request"
            status, (media, content) = 400, _json({"error": f"{place}: {first['msg']}."})
        except _RefusalError as error:
            status, (media, content) = error.status, _json({"error": str(error)})
        except PairsightError as error:
            status = 400 if isinstance(error, InputError) else 500
            media, content = _json({"error": str(error)})
        self.send_response(status)
        keeping = "private, max-age=600" if media == "image/jpeg" else "no-store"
        headers = {"Content-Type": media, "Content-Length": len(content), "Cache-Control": keeping}
        for name, value in (_GUARDS | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def do_POST(self) -> None:
        self.do_GET()


class ReviewServer(ThreadingHTTPServer):
    """Takes its port at once, so that a busy one is known before the photos are scored."""

    desk: Desk
    """To be set before it serves."""
    request_queue_size = 64
    # On Windows this option would let two servers share a port.
    allow_reuse_address = sys.platform != "win32"

    def __init__(self, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            cause = getattr(error, "strerror", None) or "no such port"
            raise InputError(f"Cannot listen on port {port} ({cause}). Change --port.") from error
        self.address = f"http://127.0.0.1:{self.server_port}/"
        self.files: dict[str, Reply] = {
            f"/{file.name}": (f"{_MEDIA[file.suffix]}; charset=utf-8", file.read_bytes())
            for file in _PAGE.iterdir()
            if file.suffix in _MEDIA
        }
        self.files["/"] = self.files.pop("/index.html")

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser hangs up on the photos of a page that it has left."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)
