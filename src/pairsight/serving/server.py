"""An HTTP server for one model. A request brings a photo's bytes, never a path or an address."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from pairsight.core.console import say
from pairsight.core.errors import InputError
from pairsight.core.photos import UnreadablePhotoError
from pairsight.core.version import __version__
from pairsight.model.predictor import Predictor
from pairsight.model.results import Choice, ImageResult, Prediction

MAX_UPLOAD_BYTES = 40_000_000
MAX_REQUESTS = 16
MAX_TOP_K = 100
UPLOAD_SECONDS = 60.0

_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _BINARY}, "required": ["file"]}
_BODY = {"multipart/form-data": {"schema": _FORM}, "application/octet-stream": {"schema": _BINARY}}
_FAILURES: dict[int | str, dict[str, Any]] = {
    400: {"description": "No photo, or one that cannot be read"},
    408: {"description": "The upload was too slow"},
    413: {"description": "The upload is too large"},
    503: {"description": "Too many requests at once"},
}


class Answer(BaseModel):
    """A photo's likeliest pairs, its object, and each column's likeliest values, best first."""

    image: str
    predictions: list[Prediction]
    unsure: bool
    object: Choice
    attributes: dict[str, list[Choice]]


async def _read_photo(request: Request) -> tuple[str, bytes]:
    too_large = HTTPException(
        413, f"The upload is larger than {MAX_UPLOAD_BYTES // 10**6} MB. Scale the photo down."
    )
    if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
        raise too_large
    received = 0

    async def receive() -> Message:
        # A chunked upload declares no length, so it is counted as it arrives.
        nonlocal received
        message = await request.receive()
        if (received := received + len(message.get("body", b""))) > MAX_UPLOAD_BYTES:
            raise too_large
        return message

    counted = Request(request.scope, receive)
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return "upload", await counted.body()
    async with counted.form(max_files=1, max_fields=10) as form:
        for part in form.values():
            if isinstance(part, UploadFile):
                return part.filename or "upload", await part.read()
    raise HTTPException(
        400, "The form holds no file. Send the photo itself: curl -F file=@photo.jpg"
    )


def create_app(predictor: Predictor) -> FastAPI:
    """Return the application, for any ASGI server."""
    app = FastAPI(title="pairsight", version=__version__, redoc_url=None)
    page = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    # One photo is decoded and scored at a time. That uses every core, and bounds memory.
    worker = ThreadPoolExecutor(1)
    slots = asyncio.Semaphore(MAX_REQUESTS)

    def rank(content: bytes, top_k: int) -> ImageResult | str:
        try:
            pixels = predictor.network.tower.preprocessing(content)
        except UnreadablePhotoError as error:
            return str(error)
        return predictor.answer(pixels[None], top_k)[0]

    @app.get("/", response_class=HTMLResponse, include_in_schema=False)
    async def home() -> str:
        return page

    @app.get("/health")
    async def health() -> dict[str, str | int]:
        """Say that the model is loaded, and among how many pairs it chooses."""
        pairs = int(predictor.allowed.sum())
        return {"status": "ok", "pairs": pairs, "max_upload_bytes": MAX_UPLOAD_BYTES}

    body = {"requestBody": {"required": True, "content": _BODY}}

    @app.post("/predict", openapi_extra=body, responses=_FAILURES, response_model_exclude_none=True)
    async def predict(
        request: Request,
        top_k: Annotated[int, Query(ge=1, le=MAX_TOP_K)] = 5,
        min_probability: Annotated[float, Query(ge=0, le=1)] = 0,
    ) -> Answer:
        """Name the attribute and the object in one photo, sent as a form's file or as the body."""
        if slots.locked():
            raise HTTPException(503, "The server is busy. Try again shortly.", {"Retry-After": "1"})
        async with slots:
            try:
                async with asyncio.timeout(UPLOAD_SECONDS):
                    name, content = await _read_photo(request)
            except (TimeoutError, ClientDisconnect):
                raise HTTPException(408, f"No whole upload came in {UPLOAD_SECONDS:g} s.") from None
            best = await asyncio.get_running_loop().run_in_executor(worker, rank, content, top_k)
        del content  # An exception's traceback would otherwise keep it until garbage collection.
        if isinstance(best, str):
            raise HTTPException(400, f"{name}: {best}")
        unsure = best.best.probability < min_probability
        return Answer.model_validate(best.to_dict() | {"image": name, "unsure": unsure})

    return app


def serve(predictor: Predictor, host: str, port: int) -> None:
    """Listen until interrupted."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port} ({error.strerror}). Change --host or --port."
        ) from error
    with listener:
        shown = f"[{host}]" if ":" in host else host
        say(f"Serving on http://{shown}:{listener.getsockname()[1]}/ until Ctrl-C.")
        uvicorn.Server(uvicorn.Config(create_app(predictor), log_level="warning")).run([listener])
