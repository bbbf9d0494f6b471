"""Photos' features, with their names, for use elsewhere."""

import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pairsight.core.errors import InputError
from pairsight.core.files import replacing
from pairsight.core.outputs import Output, PathLike, check_output
from pairsight.core.photos import Photo
from pairsight.data.table_files import TableFile
from pairsight.features.photo_stream import PhotoStream, Unreadable
from pairsight.model.stored_run import StoredRun

MOST_NUMBERS = 1_000_000_000
_TABLE = TableFile("table of features", lambda header: header[:2] == ["image", "feature_0"])


def _holds_features(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return sorted(archive.namelist()) == ["features.npy", "images.npy"]


def check_features_file(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse a path that `Embedded.save` would not write."""
    if (suffix := Path(path).suffix.lower()) == ".csv":
        return _TABLE.check(path, inputs)
    check_output(path, Output("file of features", "--out", _holds_features), inputs)
    if suffix != ".npz":
        raise InputError(f"{path}: give --out a name that ends in .npz or .csv.")


@dataclass(frozen=True)
class Embedded:
    """A row of features for each readable photo, and a message for each of the others."""

    images: list[str]
    features: NDArray[np.float32]
    errors: list[str]

    def save(self, path: PathLike) -> None:
        """Write an .npz file with the arrays `images` and `features`, or a .csv file."""
        check_features_file(path)
        if Path(path).suffix.lower() == ".csv":
            header = ["image", *(f"feature_{i}" for i in range(self.features.shape[1]))]
            rows = zip(self.images, self.features, strict=True)
            return _TABLE.write(path, header, ([name, *row.tolist()] for name, row in rows))
        with replacing(Path(path)) as partial, partial.open("wb") as file:
            np.savez(file, images=np.array(self.images, dtype=str), features=self.features)


def embed(run: StoredRun, photos: Iterable[Photo]) -> Embedded:
    """Return the features that the deployed model's method is given."""
    tower, images, rows, errors = run.deployed.tower, [], [], []
    stream = PhotoStream(tower, run.workers)
    for name, row in stream.map(lambda batch: list(batch.pooled.float().cpu().numpy()), photos):
        if isinstance(row, Unreadable):
            errors.append(f"{name}: {row.cause}")
            continue
        images.append(name)
        rows.append(row)
        if len(rows) * tower.width > MOST_NUMBERS:
            raise InputError(
                f"More than {len(rows) - 1:,} photos are over the limit of {MOST_NUMBERS:,} "
                "numbers. Embed them in parts: the features so far are cached."
            )
    return Embedded(images, np.array(rows, dtype=np.float32).reshape(-1, tower.width), errors)
