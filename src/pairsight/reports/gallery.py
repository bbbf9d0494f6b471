"""Captioned thumbnails, and the names under them."""

import base64
import io
import os
from collections.abc import Iterable
from dataclasses import dataclass

from pairsight.core.photos import UnreadablePhotoError, open_photo
from pairsight.data.dataset import Record

_SIDE = 160


@dataclass(frozen=True)
class Thumbnail:
    """A small copy of a photo, as a data address. One that cannot be shown has no address."""

    address: str
    name: str
    """The photo's whole path, which the page shortens."""
    caption: str
    matches: bool | None = None


@dataclass(frozen=True)
class Strip:
    """A titled row of thumbnails."""

    title: str
    thumbnails: list[Thumbnail]


def thumbnail(record: Record, caption: str | None = None, matches: bool | None = None) -> Thumbnail:
    """Shrink a record's photo. The caption is its label unless another is given."""
    caption = caption or " ".join(record.pair)
    try:
        image = open_photo(record.path, at_least=_SIDE)
    except UnreadablePhotoError:
        return Thumbnail("", record.path, caption, matches)
    image.thumbnail((_SIDE, _SIDE))
    image.info.clear()  # A report is passed around, so it carries none of the photo's metadata.
    image.save(buffer := io.BytesIO(), "JPEG", quality=80)
    address = "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
    return Thumbnail(address, record.path, caption, matches)


def common_folder(photos: Iterable[str], source: str) -> str:
    """Return where the photos' names start: at their table if it lies above them all, as in it.

    The folder ends in a separator, or is empty if the photos share none.
    """
    try:
        shared = os.path.join(os.path.commonpath({os.path.dirname(path) for path in photos}), "")
    except ValueError:  # They are on different drives.
        return ""
    beside = os.path.join(source if os.path.isdir(source) else os.path.dirname(source), "")
    return beside if beside and shared.startswith(beside) else shared
