"""Receiving a request's photos, within limits of size, number and time."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, cast

from fastapi import HTTPException, Request
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException as FormError
from starlette.formparsers import MultiPartParser
from starlette.requests import ClientDisconnect
from starlette.types import Message

from pairsight.core.errors import InputError

_MAX_FIELDS = 100
_MAX_BYTES_IN_MEMORY = 2**20


@dataclass(frozen=True)
class Limits:
    """What one request may bring."""

    photos: int
    size: int
    seconds: float


@dataclass
class Upload:
    """A request's photos by name, in order, and the texts of its form's field `pairs`."""

    photos: list[tuple[str, BinaryIO]] = field(default_factory=list)
    pairs: list[str] = field(default_factory=list)


def _counted(request: Request, limits: Limits) -> Request:
    remedy = "Scale the photo down" if limits.photos == 1 else "Send fewer photos at a time"
    too_large = f"The upload is larger than {limits.size / 10**6:g} MB. {remedy}."
    if int(request.headers.get("content-length", 0)) > limits.size:
        raise HTTPException(413, too_large)
    received = 0

    async def receive() -> Message:
        # A chunked upload declares no length, so it is counted as it arrives.
        nonlocal received
        message = await request.receive()
        if (received := received + len(message.get("body", b""))) > limits.size:
            raise HTTPException(413, too_large)
        return message

    return Request(request.scope, receive)


async def _text(part: UploadFile) -> str:
    most = MultiPartParser.max_part_size
    if len(content := await part.read(most + 1)) > most:
        raise HTTPException(413, "The list of pairs is larger than 1 MB. List fewer.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(
            f"{part.filename}: is not UTF-8 text. Save it so, with one pair on each line."
        ) from None


async def _sorted_parts(form: FormData) -> Upload:
    upload, others = Upload(), []
    for name, part in form.multi_items():
        if name == "pairs":
            upload.pairs.append(await _text(part) if isinstance(part, UploadFile) else part)
        elif isinstance(part, UploadFile):
            upload.photos.append((part.filename or "upload", part.file))
        else:
            others.append(name)
    if not upload.photos:
        raise InputError("The form holds no file. Send the photo itself: curl -F file=@photo.jpg")
    if others:
        raise InputError(
            f"The form's field {others[0]!r} would not be used. A form holds photos and `pairs`. "
            "Other options go in the address, as in /predict?top_k=3."
        )
    return upload


async def _whole_body(request: Request, files: AsyncExitStack) -> BinaryIO:
    """Keep a large body on disk, as a form's files are."""
    spooled = files.enter_context(SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY))  # noqa: SIM115
    body = UploadFile(cast(BinaryIO, spooled))
    async for chunk in request.stream():
        await body.write(chunk)
    return body.file


async def _read(request: Request, limits: Limits, files: AsyncExitStack) -> Upload:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return Upload([("upload", await _whole_body(request, files))])
    too_many = InputError(
        "This route takes one photo. Send several to /predict/batch."
        if limits.photos == 1
        else f"A batch holds at most {limits.photos} photos. Send the rest in another."
    )
    try:
        # The one further file may be a list of pairs.
        parsing = request.form(max_files=limits.photos + 1, max_fields=_MAX_FIELDS)
        form = await files.enter_async_context(parsing)
    except FormError as error:
        if error.detail.startswith("Too many files"):
            raise too_many from None
        raise
    upload = await _sorted_parts(form)
    if len(upload.photos) > limits.photos:
        raise too_many
    return upload


@asynccontextmanager
async def received(request: Request, limits: Limits) -> AsyncIterator[Upload]:
    """Yield a form's files, or else the body as one photo. The files are closed afterwards."""
    async with AsyncExitStack() as files:
        try:
            async with asyncio.timeout(limits.seconds):
                upload = await _read(_counted(request, limits), limits, files)
        except (TimeoutError, ClientDisconnect):
            late = f"No whole upload came in {limits.seconds:g} s."
            raise HTTPException(408, late, {"Connection": "close"}) from None
        yield upload
