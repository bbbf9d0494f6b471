"""Opening photos as cameras and editors save them.

This file needs only Pillow and NumPy, because an ONNX export carries a copy of it.
"""

import io
import os
import warnings
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

Photo = str | os.PathLike[str] | bytes | Image.Image

MAX_PIXELS = 150_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF", "PPM")
_RESAMPLING = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
_ORIENTATION_TAG = 0x0112

# MAX_PIXELS is enforced below, so Pillow's warning at 89 megapixels would only be noise.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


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


def _open_header(photo: str | os.PathLike[str] | bytes) -> Image.Image:
    too_large = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down."
    try:
        source = io.BytesIO(photo) if isinstance(photo, bytes) else photo
        image = Image.open(source, formats=_available_formats())
    except FileNotFoundError:
        raise UnreadablePhotoError("no such file. Check the path.") from None
    except Image.DecompressionBombError:
        raise UnreadablePhotoError(too_large) from None
    except UnidentifiedImageError:
        raise UnreadablePhotoError(
            "empty, or not an image in a known format. Save it as JPEG, PNG, WebP, HEIC or TIFF."
        ) from None
    except Exception as error:  # Pillow's plugins raise many types for damaged headers.
        raise UnreadablePhotoError(f"cannot be opened ({error}). Replace the file.") from None
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise UnreadablePhotoError(too_large)
    return image


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255, which turns a 16-bit photo white.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        peak = float(values.max())
        white = 65535 if image.mode.startswith("I;16") or peak > 255 else 255 if peak > 1 else 1
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image.convert("RGB")


def open_photo(photo: Photo, at_least: int | None = None) -> Image.Image:
    """Return an upright RGB image, with transparency laid on white.

    A JPEG is decoded at a reduced size, so long as both sides keep `at_least` pixels.
    """
    if isinstance(photo, Image.Image):
        return _decode(photo)
    with _open_header(photo) as image:
        if at_least:
            image.draft(None, (at_least, at_least))
        return _decode(image)


def _decode(image: Image.Image) -> Image.Image:
    try:
        return _to_rgb(ImageOps.exif_transpose(image))
    except Exception as error:  # As above, for damaged pixel data.
        raise UnreadablePhotoError(f"damaged or cut off ({error}). Replace the file.") from None


def upright_size(photo: str | os.PathLike[str]) -> tuple[int, int]:
    """Return (width, height) after EXIF rotation."""
    with _open_header(photo) as image:
        turned = image.getexif().get(_ORIENTATION_TAG) in (5, 6, 7, 8)
        return (image.height, image.width) if turned else image.size


@dataclass(frozen=True)
class Preprocessing:
    """How a photo becomes a model's input."""

    height: int
    width: int
    fit: Literal["crop", "stretch"]
    crop_fraction: float
    """With "crop", the part of the resized photo's tighter side that is kept."""
    interpolation: Literal["bilinear", "bicubic"]
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def open(self, photo: Photo) -> Image.Image:
        """Decode a photo at no less than the size that `resize` needs."""
        return open_photo(photo, round(max(self.height, self.width) / self.crop_fraction))

    def resize(self, image: Image.Image) -> Image.Image:
        """Bring an RGB image to the input size."""
        resampling = _RESAMPLING[self.interpolation]
        if self.fit == "stretch":
            return image.resize((self.width, self.height), resampling)
        scale = max(self.width / image.width, self.height / image.height) / self.crop_fraction
        # Truncating, with a guard against rounding error, gives torchvision's sizes.
        width, height = int(image.width * scale + 1e-6), int(image.height * scale + 1e-6)
        left, top = round((width - self.width) / 2), round((height - self.height) / 2)
        across, down = image.width / width, image.height / height
        # Resampling only the kept part spares a panorama's worth of memory.
        box = (left * across, top * down, (left + self.width) * across, (top + self.height) * down)
        box = (*box[:2], min(box[2], image.width), min(box[3], image.height))
        return image.resize((self.width, self.height), resampling, box)

    def __call__(self, photo: Photo) -> NDArray[np.uint8]:
        """Return (height, width, 3) bytes. The model itself applies `mean` and `std`."""
        return np.asarray(self.resize(self.open(photo)))
