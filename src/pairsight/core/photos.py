"""Opening photos as cameras and editors save them.

This file needs only Pillow and NumPy, because an ONNX export carries a copy of it.
"""

import io
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin, UnidentifiedImageError

Photo = str | os.PathLike[str] | bytes | Image.Image

MAX_PIXELS = 150_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF", "PPM")
_ORIENTATION_TAG = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ORIENTATION_HOLDERS = ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp")
_TILE = 1024
_HUGE_PIXELS = 30_000_000
_ONE_HUGE_PHOTO = threading.Lock()
_TEXT_LIMIT_LOCK = threading.Lock()
_hosts_text_limit: list[int] = []
"""Pillow's limit on one block of a PNG's text, once for each call that has it lifted."""
LFS_START = b"version https://git-lfs"
LFS_CAUSE = "is a Git LFS pointer, whose content has not been fetched. Run `git lfs pull`."


class UnreadablePhotoError(ValueError):
    """A photo cannot be decoded. The message gives the cause and the remedy."""


@cache
def _available_formats() -> list[str]:
    try:
        import pillow_heif

        pillow_heif.register_heif_opener()
    except ImportError:
        pass  # Possible only beside an export, where HEIC is then refused as an unknown format.
    Image.init()
    return [name for name in FORMATS if name in Image.OPEN]


@contextmanager
def _without_size_warning() -> Iterator[None]:
    """Hide Pillow's warning at 89 megapixels, since MAX_PIXELS is enforced here."""
    # `catch_warnings` puts back a whole list, which would undo other threads' changes.
    filters: Any = warnings.filters
    entry = ("ignore", None, Image.DecompressionBombWarning, re.compile(r"PIL\."), 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):  # The host may have reset its filters meanwhile.
            filters.remove(entry)


@contextmanager
def _with_large_text() -> Iterator[None]:
    """Let one block, such as an editor's XMP history, take all that Pillow allows a PNG's text."""
    with _TEXT_LIMIT_LOCK:
        _hosts_text_limit.append((_hosts_text_limit or [PngImagePlugin.MAX_TEXT_CHUNK])[0])
        PngImagePlugin.MAX_TEXT_CHUNK = max(_hosts_text_limit[0], PngImagePlugin.MAX_TEXT_MEMORY)
    try:
        yield
    finally:
        with _TEXT_LIMIT_LOCK:
            usual = _hosts_text_limit.pop()
            if not _hosts_text_limit:
                PngImagePlugin.MAX_TEXT_CHUNK = usual


def _why_no_image(photo: str | os.PathLike[str] | bytes) -> str:
    with io.BytesIO(photo) if isinstance(photo, bytes) else open(photo, "rb") as file:
        start = file.read(100)
    if start.startswith(LFS_START):
        return LFS_CAUSE
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "is a web page that was saved in place of the image. Download it again."
    return "empty, or not an image in a known format. Save it as JPEG, PNG, WebP, HEIC or TIFF."


@_without_size_warning()
@_with_large_text()
def open_header(photo: str | os.PathLike[str] | bytes) -> Image.Image:
    """Open a photo without decoding it, refusing unknown formats and too many pixels."""
    too_large = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down."
    try:
        source = io.BytesIO(photo) if isinstance(photo, bytes) else photo
        image = Image.open(source, formats=_available_formats())
    except FileNotFoundError:
        raise UnreadablePhotoError("no such file. Check the path.") from None
    except Image.DecompressionBombError:
        raise UnreadablePhotoError(too_large) from None
    except UnidentifiedImageError:
        raise UnreadablePhotoError(_why_no_image(photo)) from None
    except Exception as error:  # Pillow's plugins raise many types for damaged headers.
        raise UnreadablePhotoError(f"cannot be opened ({error}). Replace the file.") from None
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise UnreadablePhotoError(too_large)
    return image


def _tiles(image: Image.Image) -> Iterator[tuple[int, int, int, int]]:
    for top in range(0, image.height, _TILE):
        for left in range(0, image.width, _TILE):
            yield left, top, min(left + _TILE, image.width), min(top + _TILE, image.height)


def _values(image: Image.Image) -> NDArray[np.float32]:
    return np.nan_to_num(np.asarray(image, dtype=np.float32))


def _white(image: Image.Image) -> int | None:
    """Return the value of white in a photo with more than 8 bits a pixel."""
    if not image.mode.startswith(("I", "F")):
        return None
    if image.mode.startswith("I;16"):
        return 65535
    peak = max(float(_values(image.crop(box)).max()) for box in _tiles(image))
    return 65535 if peak > 255 else 255 if peak > 1 else 1


def _convert(image: Image.Image, white: int | None) -> Image.Image:
    if white:
        # Pillow's own conversion clips at 255, which turns a 16-bit photo white.
        values = (_values(image) * (255 / white)).round().clip(0, 255)
        image = Image.fromarray(values.astype(np.uint8))
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image.convert("RGB")


def _to_rgb(image: Image.Image) -> Image.Image:
    white = _white(image)
    if max(image.size) <= _TILE:
        return _convert(image, white)
    if image.mode == "RGB" and not image.has_transparency_data:
        return image
    # Converting makes several copies, so a large photo goes through it in pieces.
    whole = Image.new("RGB", image.size)
    for box in _tiles(image):
        whole.paste(_convert(image.crop(box), white), box)
    return whole


def _orientation(image: Image.Image) -> int:
    """A tag of the wrong type says nothing against the pixels, so it is no reason to refuse."""
    try:
        value = image.getexif().get(_ORIENTATION_TAG, 1)
        return value[0] if isinstance(value, bytes) else int(value)
    except Exception:
        return 1


def _load(image: Any) -> None:
    if not (name := getattr(image, "filename", "")):
        image.load()
        return
    # Given a name, Pillow maps an uncompressed file into memory, which scrambles a turned TIFF.
    image.filename = ""
    try:
        image.load()
    finally:
        image.filename = name


def _upright(image: Image.Image, ours: bool) -> Image.Image:
    """`ImageOps.exif_transpose` also writes every tag again, and fails on a mistyped one."""
    _load(image)  # This turns a TIFF, and removes its tag.
    if (turn := _TURNS.get(_orientation(image))) is None:
        return image if ours else image.copy()
    turned = image.transpose(turn)
    for key in _ORIENTATION_HOLDERS:
        turned.info.pop(key, None)
    if ours:
        image.close()
    return turned


@_without_size_warning()
@_with_large_text()
def _decode(image: Image.Image, ours: bool) -> Image.Image:
    try:
        return _to_rgb(_upright(image, ours))
    except Exception as error:  # As above, for damaged pixel data.
        raise UnreadablePhotoError(f"damaged or cut off ({error}). Replace the file.") from None


def shrink_photo(
    photo: Photo, at_least: int | None, shrink: Callable[[Image.Image], Image.Image]
) -> Image.Image:
    """Return `shrink(open_photo(photo, at_least))`. Threads take turns at huge photos."""
    if isinstance(photo, Image.Image):
        return shrink(_decode(photo, ours=False))
    with open_header(photo) as image:
        # For HEIC, a draft is the embedded thumbnail, which an editor may have left as it was.
        if at_least and image.format in ("JPEG", "MPO"):
            image.draft(None, (at_least, at_least))
        with _ONE_HUGE_PHOTO if image.width * image.height > _HUGE_PIXELS else nullcontext():
            return shrink(_decode(image, ours=True))


def open_photo(photo: Photo, at_least: int | None = None) -> Image.Image:
    """Return an upright RGB image, with transparency laid on white.

    A JPEG is decoded at a reduced size, so long as both sides keep `at_least` pixels.
    """
    return shrink_photo(photo, at_least, lambda image: image)


@_with_large_text()
def upright_size(photo: str | os.PathLike[str]) -> tuple[int, int]:
    """Return (width, height) after EXIF rotation."""
    with open_header(photo) as image:
        # Pillow gives a TIFF's size with its own tag applied.
        applied = getattr(image, "tag_v2", {}).get(_ORIENTATION_TAG) in (5, 6, 7, 8)
        turned = not applied and _orientation(image) in (5, 6, 7, 8)
        return (image.height, image.width) if turned else image.size


@dataclass(frozen=True)
class Preprocessing:
    """How a photo becomes a model's input."""

    height: int
    width: int
    fit: Literal["crop", "stretch", "squash"]
    """Cut out the middle, change the photo's shape, or change its shape and then cut."""
    crop_fraction: float
    """Unless stretching, the part of the resized photo's tighter side that is kept."""
    interpolation: Literal["bilinear", "bicubic", "nearest", "lanczos", "box", "hamming"]
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def least_side(self) -> int:
        """How small a photo may be decoded without harm to `resize`."""
        return round(max(self.height, self.width) / self.crop_fraction)

    def open(self, photo: Photo) -> Image.Image:
        """Decode a photo at no less than the size that `resize` needs."""
        return open_photo(photo, self.least_side)

    def resize(self, image: Image.Image) -> Image.Image:
        """Bring an RGB image to the input size."""
        resampling = Image.Resampling[self.interpolation.upper()]
        if self.fit == "stretch":
            return image.resize((self.width, self.height), resampling)
        scale = max(self.width / image.width, self.height / image.height) / self.crop_fraction
        # Truncating, with a guard against rounding error, gives torchvision's sizes.
        width, height = int(image.width * scale + 1e-6), int(image.height * scale + 1e-6)
        if self.fit == "squash":
            width, height = (int(s / self.crop_fraction + 1e-6) for s in (self.width, self.height))
        left, top = round((width - self.width) / 2), round((height - self.height) / 2)
        across, down = image.width / width, image.height / height
        # Resampling only the kept part spares a panorama's worth of memory.
        box = (left * across, top * down, (left + self.width) * across, (top + self.height) * down)
        box = (*box[:2], min(box[2], image.width), min(box[3], image.height))
        return image.resize((self.width, self.height), resampling, box)

    def __call__(self, photo: Photo) -> NDArray[np.uint8]:
        """Return (height, width, 3) bytes. The model itself applies `mean` and `std`."""
        return np.asarray(shrink_photo(photo, self.least_side, self.resize))
