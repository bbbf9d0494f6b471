"""From a request's photos and options to its answers, at a model that all requests share."""

import asyncio
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, BinaryIO

from pairsight.core.parallel import usable_cores
from pairsight.core.photos import UnreadablePhotoError
from pairsight.features.extraction import pixel_batch_size
from pairsight.model.predictor import Predictor
from pairsight.model.results import ImageResult
from pairsight.model.stored_run import StoredRun
from pairsight.scoring.track_record import Promise
from pairsight.serving.batching import Batcher
from pairsight.serving.decoding import decode_upload
from pairsight.serving.naming import Question, name_together
from pairsight.serving.narrowing import PREDICTORS_KEPT, Narrower
from pairsight.serving.options import Options
from pairsight.serving.uploads import Upload

PHOTOS_PER_PASS = 16
MAX_DECODERS = 4

Json = dict[str, Any]
_Terms = tuple[Predictor, Promise | None]
_Named = tuple[ImageResult, str | None]


@dataclass(frozen=True)
class _Photo(Question):
    preview: str | None


async def _reply(
    name: str, naming: asyncio.Future[_Named], promise: Promise | None, min_probability: float
) -> Json:
    try:
        result, preview = await naming
    except UnreadablePhotoError as error:
        return ImageResult(name, error=str(error)).to_dict()
    if promise is not None:
        result = result.under(promise)
    unsure = bool(result.unsure) or result.best.probability < min_probability
    answer = replace(result, image=name, unsure=unsure).to_dict()
    return answer | ({"preview": preview} if preview else {})


class Answerer:
    """Decodes photos while the model runs, and names those that are ready in one pass."""

    def __init__(self, served: Predictor, run: StoredRun | None, max_photo_bytes: int) -> None:
        self._narrower, self._max_photo_bytes = Narrower(served, run), max_photo_bytes
        self._network, tower = served.network, served.network.tower
        fastest = pixel_batch_size(tower.preprocessing, served.network.device, tower.kept_share)
        size = min(fastest, PHOTOS_PER_PASS)
        self._batcher = Batcher(self._name, size, min(usable_cores(), MAX_DECODERS))
        # All batches share this: one pass to run and one to decode. It is all that they can put
        # ahead of a single photo.
        self._room_for_batches = asyncio.Semaphore(2 * size)
        self._latest_terms: dict[bytes, _Terms] = {}

    def _narrow(self, options: Options, pairs: list[str]) -> _Terms:
        candidates = self._narrower.read(pairs, options.attribute, options.object)
        target = options.target_accuracy
        promise = None if target is None else self._narrower.promise(candidates, target)
        return self._narrower.predictor(candidates), promise

    async def _terms(self, options: Options, pairs: list[str]) -> _Terms:
        """Options that were seen lately are not read again, and need no turn at the model."""
        asked = json.dumps([pairs, options.attribute, options.object, options.target_accuracy])
        key, latest = hashlib.sha256(asked.encode()).digest(), self._latest_terms
        if (terms := latest.pop(key, None)) is None:
            terms = await self._batcher.between_passes(partial(self._narrow, options, pairs))
        latest[key] = terms
        if len(latest) > PREDICTORS_KEPT:
            del latest[next(iter(latest))]
        return terms

    def _open(self, file: BinaryIO, predictor: Predictor, options: Options) -> _Photo:
        preprocessing = self._network.tower.preprocessing
        decoded = decode_upload(file, preprocessing, self._max_photo_bytes, options.preview)
        return _Photo(decoded.pixels, predictor, options.top_k, decoded.preview)

    def _name(self, photos: Sequence[_Photo]) -> list[_Named]:
        results = name_together(self._network, photos)
        return [(result, photo.preview) for result, photo in zip(results, photos, strict=True)]

    async def answer(self, upload: Upload, options: Options) -> tuple[list[Json], Promise | None]:
        """Return each photo's answer or error, and the promise that was asked for."""
        predictor, promise = await self._terms(options, options.pairs + upload.pairs)
        is_batch, room = len(upload.photos) > 1, self._room_for_batches
        namings: list[asyncio.Future[_Named]] = []
        try:
            for _, file in upload.photos:
                if is_batch:
                    await room.acquire()
                namings.append(self._batcher.submit(partial(self._open, file, predictor, options)))
                if is_batch:
                    namings[-1].add_done_callback(lambda _: room.release())
            answers = [
                await _reply(name, naming, promise, options.min_probability)
                for (name, _), naming in zip(upload.photos, namings, strict=True)
            ]
        finally:
            for naming in namings:
                naming.cancel()
        return answers, promise
