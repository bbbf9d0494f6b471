"""Reading the image files themselves: what is missing, damaged, identical or nearly so."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pairsight.core.console import progress
from pairsight.core.errors import InputError
from pairsight.core.files import DIGEST_BYTES, file_digest
from pairsight.core.parallel import chunks, map_ahead
from pairsight.core.photos import UnreadablePhotoError, open_header, shrink_photo
from pairsight.data.dataset import SPLITS, Dataset, Problem, Record
from pairsight.data.image_files import dead_link
from pairsight.data.near_duplicates import Sketches, originals

SKETCH_SHAPE = (12, 12, 3)
_FILES_PER_TASK = 64
_LARGE_FILE = 100_000_000
Sketch = NDArray[np.uint8]
"""A photo shrunk to `SKETCH_SHAPE`. Having one proves that the photo decodes."""
Verified = tuple[Dataset, dict[bytes, Sketch]]


def _with_digest(record: Record) -> Record | Problem:
    if "://" in record.path:
        message = (
            f"{record.place}: is a web address, and nothing is fetched. Download the image under "
            "the same name, and pass --images FOLDER."
        )
        return Problem("missing image", message)
    if not os.path.isfile(record.path):
        if cause := dead_link(record.path):
            return Problem("dead link", f"{record.place}: {cause}")
        message = f"{record.place}: no such file. Correct the path, or pass --images FOLDER."
        return Problem("missing image", message)
    try:
        return replace(record, digest=file_digest(record.path))
    except OSError as error:
        message = f"{record.place}: cannot be read ({error.strerror}). Check its permissions."
        return Problem("unreadable image", message)


def _identical_files(records: list[Record]) -> list[Problem]:
    copies: dict[bytes, list[Record]] = defaultdict(list)
    for record in records:
        copies[record.digest].append(record)
    problems = []
    for same in (same for same in copies.values() if len(same) > 1):
        paths = " and ".join(record.path for record in same[:3])
        if len(splits := sorted({r.split for r in same if r.split in SPLITS})) > 1:
            message = f"{paths}: the same image is in {' and '.join(splits)}. Keep it in one."
            problems.append(Problem("image in two splits", message, unusable=0))
        elif len({(record.values, record.object) for record in same}) > 1:
            message = f"{paths}: the same image has different labels. Check which is right."
            problems.append(Problem("conflicting labels", message, unusable=0))
    return problems


def add_digests(data: Dataset) -> Dataset:
    """Identify each file by its content, and set aside those that are not there."""
    results: list[Record | Problem] = []
    tasks = chunks(data.records, _FILES_PER_TASK)
    with progress("Reading files", len(data.records)) as advance:
        for done in map_ahead(lambda task: [_with_digest(record) for record in task], tasks):
            results += done
            advance(len(done))
    records = [result for result in results if isinstance(result, Record)]
    problems = [result for result in results if isinstance(result, Problem)]
    if len(problems) > 1 and not records and all(p.kind == "missing image" for p in problems):
        message = f"All {len(problems):,} images are missing. The first is {problems[0].message}"
        problems = [Problem("missing image", message, len(problems))]
    problems = data.problems + problems + _identical_files(records)
    return replace(data, records=records, problems=problems)


def read_unchanged(path: str, digest: bytes) -> bytes:
    """Return a photo's bytes. Only what is decoded from these may be stored under `digest`."""
    try:
        if os.path.getsize(path) > _LARGE_FILE:
            open_header(path).close()  # A stray video is refused before it fills the memory.
        with open(path, "rb") as file:
            content = file.read()
    except OSError as error:
        raise UnreadablePhotoError(
            f"can no longer be read ({error.strerror}). Put it back, or run again."
        ) from error
    if hashlib.sha256(content).digest()[:DIGEST_BYTES] != digest:
        raise InputError(
            f"{path}: changed while pairsight was reading the photos. "
            "Run again once nothing is writing to them."
        )
    return content


def _sketch(path: str, digest: bytes) -> Sketch | str:
    def shrink(image: Image.Image) -> Image.Image:
        # Pillow's box filter takes whole pixels, so its result changes with the photo's size.
        return image.resize(SKETCH_SHAPE[:2], Image.Resampling.BILINEAR)

    try:
        return np.asarray(shrink_photo(read_unchanged(path, digest), 16 * SKETCH_SHAPE[0], shrink))
    except UnreadablePhotoError as error:
        return str(error)


def decode_all(data: Dataset, sketches: dict[bytes, Sketch]) -> Dataset:
    """Decode each image that `sketches` lacks, adding to it, and set aside those that fail."""
    paths = {record.digest: record.path for record in data.records if record.digest not in sketches}
    faults: dict[bytes, str] = {}
    tasks = chunks(paths, _FILES_PER_TASK)
    with progress("Checking images", len(paths)) as advance:
        for done in map_ahead(lambda task: [(d, _sketch(paths[d], d)) for d in task], tasks):
            for digest, result in done:
                if isinstance(result, str):
                    faults[digest] = result
                else:
                    sketches[digest] = result
            advance(len(done))
    return data.set_aside("unreadable image", lambda record: faults.get(record.digest))


def verify(data: Dataset) -> Verified:
    """Set aside missing and unreadable images, and return a sketch of each of the others."""
    sketches: dict[bytes, Sketch] = {}
    return decode_all(add_digests(data), sketches), sketches


def stacked(sketches: Mapping[bytes, Sketch], digests: Iterable[bytes]) -> Sketches:
    """Return some photos' sketches as one array."""
    return np.array([sketches[d] for d in digests], dtype=np.uint8).reshape(-1, *SKETCH_SHAPE)


def crossing_duplicates(data: Dataset, sketches: dict[bytes, Sketch]) -> list[Problem]:
    """Warn of each held-out image that is almost the same as a training image."""
    held_out, training = data.part("val") + data.part("test"), data.part("train")
    places = originals(
        *(stacked(sketches, (r.digest for r in own)) for own in (held_out, training))
    )
    copies = [(r, training[place]) for r, place in zip(held_out, places, strict=True) if place >= 0]
    return [
        Problem("near-duplicate", f"{copy.path} ({copy.split}) looks like {kept.path} (train).", 0)
        for copy, kept in copies
        if copy.digest != kept.digest
    ]
