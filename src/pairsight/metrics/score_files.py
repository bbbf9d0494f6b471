"""Evaluating an .npz file of scores, whichever code wrote it."""

import io
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from pairsight.core.errors import InputError, first_line
from pairsight.core.vocabulary import MAX_PAIRS
from pairsight.metrics.bootstrap import bootstrap_intervals
from pairsight.metrics.curves import Metrics
from pairsight.metrics.evaluator import StreamingEvaluator

MAX_SCORES = 2_000_000_000
MAX_IMAGES = 2_000_000
MAX_LEADERS = 20_000_000
"""Images times `top_k`, which decides the evaluator's memory."""
MAX_PAIR_BYTES = 1_000_000_000
_SCORES_PER_BLOCK = 2**22
_HEADER_BYTES = 2**16
_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
_REQUIRED = ("scores", "labels", "seen")
_MEANINGS = {
    "scores": "a row for each image and a column for each pair",
    "labels": "each image's true column, counted from 0",
    "seen": "a true or false for each column",
    "candidates": "a true or false for each column",
    "pairs": "each column's attribute and object",
    "images": "each image's name",
}
_REMEDY = "Write it with numpy.savez(file, scores=..., labels=..., seen=...)."
# A password gives a RuntimeError.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


@dataclass(frozen=True)
class FileMetrics(Metrics):
    """The protocol's figures for a file."""

    candidates: int = 0
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)


class _StoredArray:
    """An array whose header alone is read at first, so that its size can be refused."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self.name, self._archive, self._member = name, archive, archive.getinfo(f"{name}.npy")
        # zipfile puts no bound on what the other methods unpack at once.
        if self._member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"`{name}` is not compressed in NumPy's way. {_REMEDY}")
        with archive.open(self._member) as file:
            header = io.BytesIO(file.read(_HEADER_BYTES))
        if (read_header := _HEADER_READERS.get(npy.read_magic(header))) is None:
            raise InputError(f"`{name}` is not a plain array. {_REMEDY}")
        self.shape, self.is_by_column, self.dtype = read_header(header)
        self._start = header.tell()
        self.size = math.prod(self.shape) * self.dtype.itemsize

    def require_shape(self, *shape: int) -> None:
        if self.shape != shape:
            raise InputError(
                f"`{self.name}` has the shape {self.shape}, where `scores` calls for {shape}. "
                f"It must hold {_MEANINGS[self.name]}, and `scores` {_MEANINGS['scores']}."
            )

    def require_values(self, or_text: bool = False) -> None:
        is_number = self.dtype.kind in "biuf" and self.dtype.itemsize <= 8
        if self.dtype.hasobject:
            raise InputError(
                f"`{self.name}` holds Python objects, which are not read because unpickling can "
                f"run code. Convert it with .astype({'str' if or_text else 'float'}) before saving."
            )
        if not is_number and not (or_text and self.dtype.kind in "SU"):
            raise InputError(
                f"`{self.name}` has the type {self.dtype}. It must hold {_MEANINGS[self.name]}, "
                f"as {'names or ' if or_text else ''}real numbers of up to 64 bits."
            )
        if self._start + self.size != self._member.file_size:
            raise ValueError(f"`{self.name}` is not as long as its header says")

    def read(self) -> NDArray[Any]:
        with self._archive.open(self._member) as file:
            values = npy.read_array(file, allow_pickle=False)
        # torch lacks other byte orders, and cannot compare most unsigned types.
        return values if self.name == "pairs" else values.astype(np.float64)

    def blocks(self) -> Iterator[tuple[NDArray[Any], int, int]]:
        """Yield a matrix in the order of its bytes, with each block's first row and column."""
        lines, length = reversed(self.shape) if self.is_by_column else self.shape
        step = max(_SCORES_PER_BLOCK // length, 1)
        with self._archive.open(self._member) as file:
            file.read(self._start)
            for first in range(0, lines, step):
                block = np.frombuffer(file.read(step * length * self.dtype.itemsize), self.dtype)
                block = block.astype(self.dtype.newbyteorder("=")).reshape(-1, length)
                yield (block.T, 0, first) if self.is_by_column else (block, first, 0)


def _checked_arrays(archive: zipfile.ZipFile, top_k: int) -> dict[str, _StoredArray]:
    members = archive.namelist()
    if missing := [name for name in _REQUIRED if f"{name}.npy" not in members]:
        raise InputError(
            f"has no array `{missing[0]}`, with {_MEANINGS[missing[0]]}. "
            f"It has {_listed(members) or 'nothing'}. {_REMEDY}"
        )
    arrays = {name: _StoredArray(archive, name) for name in _MEANINGS if f"{name}.npy" in members}
    if len(shape := arrays["scores"].shape) != 2 or min(shape) < 1:
        raise InputError(f"`scores` has the shape {shape}. It must hold {_MEANINGS['scores']}.")
    images, pairs = shape
    pair_bytes = arrays["pairs"].size if "pairs" in arrays else 0
    for count, limit, what, remedy in (
        (images, MAX_IMAGES, "images", "Save a sample of them"),
        (pairs, MAX_PAIRS, "pairs", "Save only the candidates"),
        (images * pairs, MAX_SCORES, "scores", "Use pairsight.metrics.StreamingEvaluator"),
        (images * top_k, MAX_LEADERS, "images x top-k", "Lower top-k"),
        (pair_bytes, MAX_PAIR_BYTES, "bytes of `pairs`", "Save numbers in place of names"),
    ):
        if count > limit:
            raise InputError(f"{count:,} {what} is over the limit of {limit:,}. {remedy}.")
    shapes = {"scores": shape, "labels": (images,), "images": (images,), "pairs": (pairs, 2)}
    for name, array in arrays.items():
        array.require_shape(*shapes.get(name, (pairs,)))
    arrays.pop("images", None)  # No figure depends on the names.
    for name, array in arrays.items():
        array.require_values(or_text=name == "pairs")
    return arrays


def _listed(members: list[str]) -> str:
    names = [repr(member.removesuffix(".npy")[:40]) for member in members[:8]]
    return ", ".join(names) + (" and more" if len(members) > len(names) else "")


def _evaluate(archive: zipfile.ZipFile, top_k: int, intervals: bool) -> FileMetrics:
    arrays = _checked_arrays(archive, top_k)
    scores = arrays.pop("scores")
    given = {name: array.read() for name, array in arrays.items()}
    evaluator = StreamingEvaluator(**given, top_k=top_k)
    labels, allowed = given["labels"].astype(np.int64), np.ones(scores.shape[1], dtype=bool)
    if "candidates" in given and not (allowed := given["candidates"] == 1).any():
        raise InputError("`candidates` allows no pair. Leave it out to allow them all.")
    for block in scores.blocks():
        evaluator.update(*block, overwrite=True)
    metrics = evaluator.result()
    figures = {entry.name: getattr(metrics, entry.name) for entry in fields(metrics)}
    if unread := [m for m in archive.namelist() if m not in (f"{n}.npy" for n in _MEANINGS)]:
        figures["notes"] += (f"Not read: {_listed(unread)}. The keys are {', '.join(_MEANINGS)}.",)
    if barred := int((~allowed[labels]).sum()):
        figures["notes"] += (f"{barred:,} images count as wrong: their pair is no candidate.",)
    if intervals and metrics.outcomes is not None:
        figures["intervals"] = bootstrap_intervals(metrics.outcomes, labels)
    return FileMetrics(**figures, candidates=int(allowed.sum()))


def score(file: str | os.PathLike[str], top_k: int = 1, intervals: bool = False) -> FileMetrics:
    """Evaluate saved scores by the standard protocol. They are read in blocks, never unpickled.

    Args:
        file: An .npz file with `scores`, `labels` and `seen`, and optionally `candidates`, `pairs`
            and `images`, which are the arguments of `evaluate_scores`.
        top_k: An image is right when its pair is among this many best.
        intervals: Add 95% bootstrap intervals over pairs.
    """
    path = Path(file).expanduser()
    if not path.is_file():
        cause = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"{path}: {cause}. Give an .npz file, such as --save-scores writes.")
    try:
        with zipfile.ZipFile(path) as archive:
            return _evaluate(archive, top_k, intervals)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except _DAMAGE as error:
        raise InputError(
            f"{path}: is damaged, or is not an .npz file ({first_line(error)}). {_REMEDY}"
        ) from error
