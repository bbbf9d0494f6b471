"""The cache of frozen features: one store per weights, preprocessing and tap, one row per image.

A store is two append-only files. `index` has an image digest and a checksum for each row of
`values`, and is written second, so a kill or a full disk leaves at most a tail that is ignored.
A row that fails its checksum counts as missing, and is computed again.
"""

import hashlib
import json
import os
import shutil
import threading
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from filelock import FileLock
from numpy.typing import NDArray

from pairsight.core.console import size_text
from pairsight.core.errors import PairsightError
from pairsight.core.files import DIGEST_BYTES, write_json

_FORMAT = 1
_ENTRY_BYTES = DIGEST_BYTES + 4
_DISK_RESERVE = 200_000_000


def cache_folder() -> Path:
    """Return where features are kept. `PAIRSIGHT_CACHE` overrides the platform's usual place."""
    root = os.environ.get("PAIRSIGHT_CACHE") or platformdirs.user_cache_dir("pairsight")
    return Path(root).expanduser() / "features"


def _unwritable(folder: Path, cause: str) -> PairsightError:
    return PairsightError(
        f"{folder}: the feature cache cannot be written ({cause}). What it holds is intact. Free "
        "some disk space, run `pairsight cache prune`, or set PAIRSIGHT_CACHE to another folder."
    )


def require_space(size: int) -> None:
    """Refuse to start an extraction that would fill the disk."""
    folder = cache_folder()
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if size and size + _DISK_RESERVE > free:
        raise _unwritable(
            folder,
            f"it needs {size_text(size)} and leaves a reserve of {_DISK_RESERVE // 10**6} MB, "
            f"but only {size_text(free)} is free",
        )


def _checksum(digest: bytes, row: NDArray[Any]) -> bytes:
    return zlib.crc32(row.data, zlib.crc32(digest)).to_bytes(4, "little")


class FeatureStore:
    """Rows of one shape, looked up by image digest. Several processes can share a store."""

    def __init__(self, model: str, key: dict[str, Any], shape: Sequence[int], dtype: str) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.row_bytes = int(np.prod(shape)) * self.dtype.itemsize
        identity = {**key, "shape": self.shape, "dtype": dtype, "format": _FORMAT}
        name = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:24]
        self.folder = cache_folder() / name
        self._about = {"model": model, **identity}
        self._values, self._index = self.folder / "values", self.folder / "index"
        self._entries, self._reading = bytearray(), threading.Lock()
        self._latest: dict[bytes, int] = {}

    def values(self) -> NDArray[Any]:
        """Map the rows that exist now."""
        count = self._values.stat().st_size // self.row_bytes if self._values.exists() else 0
        if not count:
            return np.empty((0, *self.shape), self.dtype)
        return np.asarray(np.memmap(self._values, self.dtype, "r", shape=(count, *self.shape)))

    def _catch_up(self, rows: int) -> None:
        """Read the entries that were added since the last look."""
        size = self._index.stat().st_size if self._index.exists() else 0
        known, count = len(self._entries) // _ENTRY_BYTES, min(size // _ENTRY_BYTES, rows)
        if count < known:
            known, self._entries, self._latest = 0, bytearray(), {}
        if count > known:
            with self._index.open("rb") as file:
                file.seek(known * _ENTRY_BYTES)
                added = file.read((count - known) * _ENTRY_BYTES)
            starts = range(0, len(added), _ENTRY_BYTES)
            self._latest |= {added[i : i + DIGEST_BYTES]: known + i // _ENTRY_BYTES for i in starts}
            self._entries += added

    def find(self, digests: Sequence[bytes]) -> NDArray[np.int64]:
        """Return each image's row, or -1 where it is missing or damaged."""
        rows = np.full(len(digests), -1, dtype=np.int64)
        with self._reading:
            values = self.values()
            self._catch_up(len(values))
            for position, digest in enumerate(digests):
                if (row := self._latest.get(digest)) is not None:
                    end = (row + 1) * _ENTRY_BYTES
                    if self._entries[end - 4 : end] == _checksum(digest, values[row]):
                        rows[position] = row
        if self._entries and os.access(self.folder, os.W_OK):
            os.utime(self.folder)  # The time of last use, for pruning.
        return rows

    def append(self, digests: Sequence[bytes], rows: NDArray[Any]) -> None:
        """Store one row per digest."""
        rows = np.ascontiguousarray(rows, dtype=self.dtype)
        entries = b"".join(d + _checksum(d, row) for d, row in zip(digests, rows, strict=True))
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "lock"):
                if not (self.folder / "about.json").exists():
                    write_json(self.folder / "about.json", self._about)
                self._values.touch()
                self._index.touch()
                count = self._index.stat().st_size // _ENTRY_BYTES
                with self._values.open("r+b") as file:
                    file.seek(count * self.row_bytes)
                    file.write(rows.data)
                with self._index.open("r+b") as file:
                    file.seek(count * _ENTRY_BYTES)
                    file.write(entries)
        except OSError as error:
            raise _unwritable(self.folder, error.strerror or str(error)) from error


@dataclass(frozen=True)
class StoreSummary:
    """One line of `pairsight cache info`."""

    folder: Path
    model: str
    tap: str
    images: int
    size: int
    idle_days: float

    def remove(self) -> None:
        """Delete the store. Its features are computed again when they are next needed."""
        with FileLock(self.folder / "lock"):
            for name in ("index", "values"):
                (self.folder / name).unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)


def list_stores() -> list[StoreSummary]:
    """Describe every store, the most recently used first."""
    stores = []
    for index in cache_folder().glob("*/index"):
        folder = index.parent
        try:
            about = json.loads((folder / "about.json").read_text(encoding="utf-8"))
            model, tap = str(about["model"]), str(about["tap"])
        except (OSError, ValueError, KeyError, TypeError):
            model = tap = "(unknown)"
        size = sum(file.stat().st_size for file in folder.iterdir())
        idle = max(time.time() - folder.stat().st_mtime, 0) / 86400
        images = index.stat().st_size // _ENTRY_BYTES
        stores.append(StoreSummary(folder, model, tap, images, size, idle))
    return sorted(stores, key=lambda store: store.idle_days)
