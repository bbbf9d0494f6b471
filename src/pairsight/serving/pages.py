"""What the server shows a browser: the page to drop photos on, and the API's documentation."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html, get_swagger_ui_oauth2_redirect_html
from fastapi_offline import FastAPIOffline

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


async def _docs(request: Request) -> Response:
    """FastAPI's own page loads its script from the internet, and not through a proxy's prefix."""
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title="pairsight API",
        swagger_js_url="swagger/swagger-ui-bundle.js",
        swagger_css_url="swagger/swagger-ui.css",
        swagger_favicon_url="data:,",
    )


def app_with_pages() -> FastAPI:
    """Return an application that has only its pages."""
    app: FastAPI = FastAPIOffline(
        title="pairsight",
        version=__version__,
        servers=[{"url": "."}],
        docs_url=None,
        redoc_url=None,
        static_url="/swagger",
    )
    pages = {path: _sending(*file) for path, file in _FILES.items()} | {"/docs": _docs}
    for path, page in pages.items():
        app.add_route(path, page, include_in_schema=False)
    app.add_route(
        "/docs/oauth2-redirect",
        lambda request: get_swagger_ui_oauth2_redirect_html(),
        include_in_schema=False,
    )
    return app
