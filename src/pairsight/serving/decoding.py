"""From an uploaded file to the model's pixels, and to a preview for the page."""

import base64
import io
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pairsight.core.photos import Preprocessing, UnreadablePhotoError, shrink_photo

PREVIEW_SIDE = 320


@dataclass(frozen=True)
class Decoded:
    """A photo at the model's size, and its preview as a data address if one was asked for."""

    pixels: NDArray[np.uint8]
    preview: str | None


def _preview(image: Image.Image) -> str:
    scale = min(PREVIEW_SIDE / max(image.size), 1)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    small = image.resize(size, reducing_gap=2)
    small.info.clear()  # The photo's own comments and tags are not sent back.
    small.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()


def decode_upload(
    file: BinaryIO, preprocessing: Preprocessing, max_bytes: int, with_preview: bool
) -> Decoded:
    """Decode a file, or raise `UnreadablePhotoError`."""
    if file.seek(0, io.SEEK_END) > max_bytes:
        raise UnreadablePhotoError(f"larger than {max_bytes / 10**6:g} MB. Scale the photo down.")
    file.seek(0)
    preview = None

    def resize(image: Image.Image) -> Image.Image:
        nonlocal preview
        preview = _preview(image) if with_preview else None
        return preprocessing.resize(image)

    try:
        pixels = np.asarray(shrink_photo(file.read(), preprocessing.least_side, resize))
        return Decoded(pixels, preview)
    except UnreadablePhotoError as error:
        cause = str(error)
    # The first error's traceback holds the photo, which a future would keep until a collection.
    raise UnreadablePhotoError(cause)
