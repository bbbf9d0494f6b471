"""From a request's photos and options to its answers, on the one thread that runs the model."""

import asyncio
import base64
import io
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, BinaryIO, TypeVar

import numpy as np
from fastapi import HTTPException, Request
from numpy.typing import NDArray
from PIL import Image

from pairsight.core.parallel import chunks
from pairsight.core.photos import Preprocessing, UnreadablePhotoError, shrink_photo
from pairsight.features.extraction import pixel_batch_size
from pairsight.model.predictor import Predictor
from pairsight.model.results import ImageResult
from pairsight.model.stored_run import StoredRun
from pairsight.scoring.track_record import Promise
from pairsight.serving.narrowing import Narrower
from pairsight.serving.options import Options
from pairsight.serving.uploads import Upload

PHOTOS_PER_TURN = 8
PREVIEW_SIDE = 320

Json = dict[str, Any]
_T = TypeVar("_T")


@dataclass(frozen=True)
class _Decoded:
    pixels: NDArray[np.uint8]
    preview: str | None


def _preview(image: Image.Image) -> str:
    scale = min(PREVIEW_SIDE / max(image.size), 1)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    small = image.resize(size, reducing_gap=2)
    small.info.clear()  # The photo's own comments and tags are not sent back.
    small.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()


def _decode(content: bytes, preprocessing: Preprocessing, with_preview: bool) -> _Decoded:
    preview = None

    def resize(image: Image.Image) -> Image.Image:
        nonlocal preview
        preview = _preview(image) if with_preview else None
        return preprocessing.resize(image)

    pixels = np.asarray(shrink_photo(content, preprocessing.least_side, resize))
    return _Decoded(pixels, preview)


def _marked(result: ImageResult, promise: Promise | None, min_probability: float) -> ImageResult:
    if promise is not None:
        result = result.under(promise)
    return replace(result, unsure=bool(result.unsure) or result.best.probability < min_probability)


class Answerer:
    """Lets requests take turns at one model. One photo is decoded at a time, to bound memory."""

    def __init__(self, served: Predictor, run: StoredRun | None, max_photo_bytes: int) -> None:
        self._narrower, self._max_photo_bytes = Narrower(served, run), max_photo_bytes
        self._thread, self._turn = ThreadPoolExecutor(1), asyncio.Lock()
        tower = served.network.tower
        self._preprocessing = tower.preprocessing
        fastest = pixel_batch_size(tower.preprocessing, served.network.device, tower.kept_share)
        self._step = min(fastest, PHOTOS_PER_TURN)

    def _prepare(self, options: Options, pairs: list[str]) -> tuple[Predictor, Promise | None]:
        candidates = self._narrower.read(options.pairs + pairs, options.attribute, options.object)
        target = options.target_accuracy
        promise = None if target is None else self._narrower.promise(candidates, target)
        return self._narrower.predictor(candidates), promise

    def _open(self, file: BinaryIO, with_preview: bool) -> _Decoded | str:
        if file.seek(0, io.SEEK_END) > self._max_photo_bytes:
            return f"larger than {self._max_photo_bytes / 10**6:g} MB. Scale the photo down."
        file.seek(0)
        try:
            return _decode(file.read(), self._preprocessing, with_preview)
        except UnreadablePhotoError as error:
            return str(error)

    def _name(
        self,
        photos: Sequence[tuple[str, BinaryIO]],
        predictor: Predictor,
        promise: Promise | None,
        options: Options,
    ) -> list[Json]:
        opened = [(name, self._open(file, options.preview)) for name, file in photos]
        pixels = [photo.pixels for _, photo in opened if isinstance(photo, _Decoded)]
        results = iter(predictor.answer(np.stack(pixels), options.top_k) if pixels else ())
        answers = []
        for name, photo in opened:
            if isinstance(photo, str):
                answers.append(ImageResult(name, error=photo).to_dict())
                continue
            result = _marked(replace(next(results), image=name), promise, options.min_probability)
            answers.append(result.to_dict() | ({"preview": photo.preview} if photo.preview else {}))
        return answers

    async def _in_turn(self, request: Request, work: Callable[[], _T]) -> _T:
        async with self._turn:
            if await request.is_disconnected():
                raise HTTPException(408, "The client left before its turn.")
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def answer(
        self, request: Request, upload: Upload, options: Options
    ) -> tuple[list[Json], Promise | None]:
        """Return each photo's answer or error, and the promise that was asked for."""
        preparing = partial(self._prepare, options, upload.pairs)
        predictor, promise = await self._in_turn(request, preparing)
        answers: list[Json] = []
        # Other requests get in between the parts of a batch.
        for photos in chunks(upload.photos, self._step):
            naming = partial(self._name, photos, predictor, promise, options)
            answers += await self._in_turn(request, naming)
        return answers, promise
