import io
import runpy
import struct
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin
from torchvision import transforms

from pairsight.core import photos
from pairsight.core.photos import Preprocessing, UnreadablePhotoError, open_photo, upright_size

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


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P", "I;16", "I", "F", "CMYK", "1"])
def test_converting_in_pieces_changes_no_pixel(mode, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    if mode[0] in "IF":
        # Only the far corner is bright enough to tell the photo's range.
        image = Image.fromarray(GREY.astype(np.int32) + 50).convert(mode)
    else:
        noise = np.random.default_rng(0).integers(256, size=(48, 64, 4), dtype=np.uint8)
        image = Image.fromarray(noise).convert(mode)
    content = encoded(image, "TIFF" if mode in ("I", "F", "CMYK") else "PNG", exif=exif)
    whole = open_photo(content)
    monkeypatch.setattr(photos, "_TILE", 20)
    assert whole.size == (48, 64)
    np.testing.assert_array_equal(open_photo(content), whole)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["L", "I;16", "CMYK", "RGBA"])
def test_a_turned_tiff_is_upright_however_it_is_given(mode, orientation, compression, tmp_path):
    deep = Image.fromarray(GREY.astype(np.uint16) * 257)
    stored = np.asarray(deep if mode == "I;16" else PICTURE.convert(mode))
    stored = stored[:: -1 if orientation in (3, 4, 7, 8) else 1]
    stored = stored[:, :: -1 if orientation in (2, 3, 6, 7) else 1]
    stored = stored.swapaxes(0, 1) if orientation > 4 else stored
    image = Image.frombytes(mode, stored.shape[1::-1], stored.tobytes())
    image.save(path := tmp_path / "a.tif", tiffinfo={0x0112: orientation}, compression=compression)
    with Image.open(path) as opened:
        found = [open_photo(photo) for photo in (path, path.read_bytes(), opened)]
    np.testing.assert_array_equal(found, [PICTURE] * 3)
    assert upright_size(path) == PICTURE.size


def exif_with(tag, kind, value):
    entries = {0x0112: (3, 1, b"\6\0\0\0"), 0x0128: (3, 1, b"\2\0\0\0")}
    entries[tag] = (kind, 4 // {3: 2, 4: 4, 11: 4}.get(kind, 1), value)
    packed = b"".join(struct.pack("<HHI4s", key, *entries[key]) for key in sorted(entries))
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + packed + bytes(4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "tag",
    [
        (0x011A, 2, b"72x\0"),  # A resolution as text.
        (0x010F, 11, struct.pack("<f", 1.5)),  # A maker as a number.
        (0x8769, 2, b"abc\0"),  # The place of more tags, as text.
        (0x0112, 2, b"6  \0"),  # The orientation itself.
    ],
)
def test_a_mistyped_exif_tag_does_not_spoil_a_photo(kind, tag, tmp_path):
    content = encoded(PICTURE.rotate(90, expand=True), kind, exif=exif_with(*tag))
    (path := tmp_path / "photo").write_bytes(content)
    assert np.abs(np.asarray(open_photo(path), dtype=float) - np.asarray(PICTURE)).mean() < 2
    assert upright_size(path) == open_photo(open_photo(path)).size == PICTURE.size


def test_a_large_xmp_block_is_read_and_the_hosts_limit_stays():
    text, usual = PngImagePlugin.PngInfo(), PngImagePlugin.MAX_TEXT_CHUNK
    text.add_itxt("XML:com.adobe.xmp", " " * 2 * usual + 'tiff:Orientation="6"', zip=True)
    content = encoded(PICTURE.rotate(90, expand=True), "PNG", pnginfo=text)
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(open_photo, [content] * 6)), [PICTURE] * 6)
    assert usual == PngImagePlugin.MAX_TEXT_CHUNK


def test_a_heic_is_never_read_from_its_thumbnail():
    heif = pillow_heif.from_pillow(PICTURE.resize((256, 192)))
    heif.info["thumbnails"] = [64]
    heif.save(buffer := io.BytesIO())
    assert pillow_heif.open_heif(buffer).info["thumbnails"] == [64]
    np.testing.assert_array_equal(open_photo(buffer.getvalue(), 16), open_photo(buffer.getvalue()))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(photos.LFS_START + b".example/v1\n", "git lfs pull"), (b"\n<!DOCTYPE html>", "web page")],
)
def test_a_stand_in_for_a_photo_is_named(content, cause):
    with pytest.raises(UnreadablePhotoError, match=cause):
        open_photo(content)


def test_a_callers_image_is_left_as_it_was():
    image = Image.open(io.BytesIO(turned()))
    assert (open_photo(image).size, image.size) == ((64, 48), (48, 64))


MEASURE = """
import runpy, sys
from concurrent.futures import ThreadPoolExecutor
def peak():
    return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
photos = runpy.run_path(sys.argv[1])
before = peak()
resize = photos["Preprocessing"](32, 32, "crop", 1, "bilinear", (), ())
list(ThreadPoolExecutor(2).map(resize, [sys.argv[2]] * 2))
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_huge_transparent_photos_take_two_copies_however_many_threads(tmp_path):
    Image.new("LA", (5600, 5600)).save(tmp_path / "huge.png", compress_level=1)
    arguments = [sys.executable, "-c", MEASURE, photos.__file__, tmp_path / "huge.png"]
    assert int(subprocess.check_output(arguments)) < 2.7 * 4 * 5600**2


def test_importing_leaves_the_warning_filters():
    before = list(warnings.filters)
    runpy.run_path(photos.__file__)
    assert warnings.filters == before


@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
def test_pillows_size_warning_is_hidden_only_while_we_decode(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2000)
    content, before = encoded(PICTURE, "TIFF"), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(open_photo, [content] * 100))
    assert warnings.filters == before
    with pytest.raises(Image.DecompressionBombWarning):
        Image.open(io.BytesIO(content))


def test_large_jpegs_are_decoded_small():
    assert open_photo(encoded(PICTURE.resize((1600, 1200)), "JPEG"), at_least=140).size == (
        200,
        150,
    )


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
