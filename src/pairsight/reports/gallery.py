"""Captioned thumbnails."""

import base64
import io
import os
from dataclasses import dataclass

from pairsight.core.photos import open_photo
from pairsight.data.dataset import Record

_SIDE = 160


@dataclass(frozen=True)
class Thumbnail:
    """A small copy of a photo, as a data address."""

    address: str
    name: str
    caption: str
    matches: bool | None = None


@dataclass(frozen=True)
class Strip:
    """A titled row of thumbnails."""

    title: str
    thumbnails: list[Thumbnail]


def thumbnail(record: Record, caption: str | None = None, matches: bool | None = None) -> Thumbnail:
    """Shrink a record's photo. The caption is its label unless another is given."""
    image = open_photo(record.path, at_least=_SIDE)
    image.thumbnail((_SIDE, _SIDE))
    image.info.clear()  # A report is passed around, so it carries none of the photo's metadata.
    image.save(buffer := io.BytesIO(), "JPEG", quality=80)
    address = "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
    return Thumbnail(
        address, os.path.basename(record.path), caption or " ".join(record.pair), matches
    )
