import io

import numpy as np
import pytest
from PIL import Image
from torchvision import transforms

from pairsight.core import photos
from pairsight.core.photos import Preprocessing, UnreadablePhotoError, open_photo

GREY = np.add.outer(np.arange(48), 2 * np.arange(64)).astype(np.uint8) + 30
PICTURE = Image.fromarray(GREY).convert("RGB")


def encoded(image, kind, **options):
    assert kind in photos._available_formats()
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(PICTURE.rotate(90, expand=True), "JPEG", exif=exif)


@pytest.mark.parametrize(
    "save",
    [
        turned,
        lambda: encoded(PICTURE.convert("CMYK"), "JPEG"),
        lambda: encoded(PICTURE.convert("L"), "PNG"),
        lambda: encoded(PICTURE.convert("LA"), "PNG"),
        lambda: encoded(PICTURE.quantize(256), "GIF"),
        lambda: encoded(Image.fromarray(GREY.astype(np.uint16) * 257), "PNG"),
        lambda: encoded(Image.fromarray(GREY.astype(np.uint16) * 257), "TIFF"),
        lambda: encoded(PICTURE, "WEBP"),
        lambda: encoded(PICTURE, "HEIF"),
    ],
)
def test_photos_as_cameras_save_them(save):
    assert np.abs(np.asarray(open_photo(save()), dtype=float) - np.asarray(PICTURE)).mean() < 2


def test_transparency_lies_on_white():
    assert open_photo(encoded(Image.new("RGBA", (4, 4)), "PNG")).getpixel((0, 0)) == (255, 255, 255)


def test_large_jpegs_are_decoded_small():
    assert open_photo(encoded(PICTURE.resize((1600, 1200)), "JPEG"), at_least=140).size == (
        200,
        150,
    )


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_oversized_image_is_refused_from_its_header():
    header = b"P6 13000 13000 255 "
    with pytest.raises(UnreadablePhotoError, match="150 megapixels"):
        open_photo(header)


@pytest.mark.parametrize("content", [b"", b"<html>", encoded(PICTURE, "JPEG")[:-200]])
def test_damaged_photos(content):
    with pytest.raises(UnreadablePhotoError):
        open_photo(content)


@pytest.mark.parametrize("size", [(136, 102), (300, 701), (256, 256)])
def test_cropping_equals_torchvision(size):
    noise = np.random.default_rng(0).integers(256, size=(size[1], size[0], 3), dtype=np.uint8)
    image = Image.fromarray(noise)
    expected = transforms.CenterCrop(224)(transforms.Resize(256)(image))
    ours = Preprocessing(224, 224, "crop", 0.875, "bilinear", (), ())(image)
    assert np.abs(ours.astype(int) - np.asarray(expected)).max() <= 2
