"""An HTTP server for one model. A request brings a photo's bytes, never a path or an address."""

from collections.abc import Iterable
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse

from pairsight.core.errors import InputError
from pairsight.model.predictor import Predictor
from pairsight.model.stored_run import StoredRun
from pairsight.serving.admission import Gate
from pairsight.serving.answering import Answerer, Json
from pairsight.serving.departures import while_connected
from pairsight.serving.description import describe_labels, describe_model, model_version
from pairsight.serving.listening import listen
from pairsight.serving.options import MAX_TOP_K as MAX_TOP_K
from pairsight.serving.options import Options, check_query
from pairsight.serving.origins import as_origin
from pairsight.serving.pages import app_with_pages
from pairsight.serving.responses import Answer as Answer
from pairsight.serving.responses import Batch, Failure, Labels, ModelFacts
from pairsight.serving.uploads import Limits, received

MAX_UPLOAD_BYTES = 40_000_000
MAX_REQUESTS = 32
UPLOAD_SECONDS = 60.0
BATCH = Limits(photos=64, size=200_000_000, seconds=300.0)
MAX_BATCHES = 4
MAX_WAITING = 128
WAIT_SECONDS = 10.0

_BINARY = {"type": "string", "format": "binary"}
_FAILURES: dict[int | str, dict[str, Any]] = {
    400: {"model": Failure, "description": "A photo, a name or a parameter cannot be used"},
    408: {"model": Failure, "description": "The upload was too slow"},
    413: {"model": Failure, "description": "The upload is too large"},
    503: {"model": Failure, "description": "The queue is full, or the wait was too long"},
}


def _body(file: Json, others: Json) -> Json:
    form = {"type": "object", "properties": {"file": file}, "required": ["file"]}
    content = {"multipart/form-data": {"schema": form}, **others}
    return {"requestBody": {"required": True, "content": content}}


async def _refuse(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400)


def _add_descriptions(app: FastAPI, labels: Labels, facts: ModelFacts) -> None:
    @app.get("/health")
    async def health(request: Request) -> dict[str, str | int | list[str]]:
        """Say that the model is loaded, and among how many pairs it chooses."""
        # Monitors add a parameter to get past caches, and a refusal would read as an outage.
        ignored = {"ignored": list(request.query_params)} if request.query_params else {}
        return {
            "status": "ok",
            "pairs": labels.pairs,
            "max_upload_bytes": MAX_UPLOAD_BYTES,
            "model_version": facts.model_version,
            **ignored,
        }

    @app.get("/labels")
    async def list_labels(request: Request) -> Labels:
        """List the objects and attributes that the model knows."""
        check_query(request)
        return labels

    @app.get("/model")
    async def model(request: Request) -> ModelFacts:
        """Say which model answers, and how accurate it is expected to be."""
        check_query(request)
        return facts


def _add_predictions(app: FastAPI, answerer: Answerer, version: str) -> None:
    # Each route has its own places, so that batches cannot keep single photos out.
    singles = Gate(MAX_REQUESTS, MAX_WAITING, WAIT_SECONDS)
    batches = Gate(MAX_BATCHES, MAX_WAITING, WAIT_SECONDS)

    async def answer(
        request: Request, options: Options, gate: Gate, limits: Limits
    ) -> tuple[list[Json], Json]:
        check_query(request, Options)
        async with gate, received(request, limits) as upload, while_connected(request):
            results, promise = await answerer.answer(upload, options)
        terms = {} if promise is None else {"promise": promise.describe()}
        return results, {"model_version": version, **terms}

    one = _body(_BINARY, {"application/octet-stream": {"schema": _BINARY}})
    several = _body({"type": "array", "items": _BINARY}, {})

    @app.post("/predict", openapi_extra=one, responses=_FAILURES, response_model=Answer)
    async def predict(request: Request, options: Annotated[Options, Query()]) -> JSONResponse:
        """Name the attribute and the object in one photo, sent as a form's file or as the body."""
        limits = Limits(photos=1, size=MAX_UPLOAD_BYTES, seconds=UPLOAD_SECONDS)
        (result,), terms = await answer(request, options, singles, limits)
        if "error" in result:
            raise InputError(f"{result['image']}: {result['error']}")
        return JSONResponse(result | terms)

    @app.post("/predict/batch", openapi_extra=several, responses=_FAILURES, response_model=Batch)
    async def predict_batch(request: Request, options: Annotated[Options, Query()]) -> JSONResponse:
        """Name each of a form's files. One that cannot be read has an `error` in its place."""
        results, terms = await answer(request, options, batches, BATCH)
        return JSONResponse({"results": results} | terms)


def create_app(
    predictor: Predictor, *, run: StoredRun | None = None, allow_origins: Iterable[str] = ()
) -> FastAPI:
    """Return the application, for any ASGI server.

    Args:
        predictor: The model, with the widest candidates that a request may have.
        run: The run that gave the predictor. With it, a request's own candidates get their own
            calibration, and `/model` has the run's name and estimate.
        allow_origins: The other sites whose pages may read the answers.
    """
    app, version = app_with_pages(), model_version(predictor, run)
    app.add_exception_handler(InputError, _refuse)
    if origins := [as_origin(address) for address in allow_origins]:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After"],
        )
    labels, facts = describe_labels(predictor, version), describe_model(predictor, run, version)
    _add_descriptions(app, labels, facts)
    _add_predictions(app, Answerer(predictor, run, MAX_UPLOAD_BYTES), version)
    return app


def serve(
    predictor: Predictor,
    host: str,
    port: int,
    *,
    run: StoredRun | None = None,
    allow_origins: Iterable[str] = (),
) -> None:
    """Listen until interrupted. The keywords are `create_app`'s."""
    listen(create_app(predictor, run=run, allow_origins=allow_origins), host, port)
