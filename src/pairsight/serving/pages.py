"""What the server shows a browser: the page to drop photos on, and the API's documentation."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import FastAPI, Request, Response

from pairsight.core.version import __version__

_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    **{
        f"/{name}.js": (f"{name}.js", "text/javascript")
        for name in ("page", "api", "drops", "view")
    },
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:",
    "Cache-Control": "no-cache",
}


def _sending(name: str, media_type: str) -> Callable[[Request], Awaitable[Response]]:
    content = (Path(__file__).with_name("static") / name).read_bytes()

    async def send(request: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=media_type)

    return send


def app_with_pages() -> FastAPI:
    """Return an application that has only its pages."""
    app = FastAPI(title="pairsight", version=__version__, redoc_url=None)
    for path, file in _FILES.items():
        app.add_route(path, _sending(*file), include_in_schema=False)
    return app
