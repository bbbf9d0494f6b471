import numpy as np
import pytest
from PIL import Image

from pairsight.data.dataset import Dataset, Record
from pairsight.data.near_duplicates import copy_pairs, originals
from pairsight.data.synthetic import SHAPES, draw
from pairsight.data.verification import stacked, verify


def sketches(folder, images, suffix, **options):
    records = [Record(str(folder / f"{n}{suffix}"), "a", "o") for n in range(len(images))]
    for record, image in zip(records, images, strict=True):
        image.save(record.path, **options)
    data, found = verify(Dataset("", records))
    return stacked(found, [record.digest for record in data.records])


@pytest.fixture(scope="module")
def photos():
    random = np.random.default_rng(0)
    return [draw("striped", shape, 130, random) for shape in [*SHAPES] * 4]


@pytest.mark.parametrize(
    ("size", "quality"), [((130, 130), 60), ((77, 77), 85), ((400, 400), 75), ((224, 160), 75)]
)
def test_copies_are_found_and_other_photos_are_not(photos, tmp_path, size, quality):
    known = sketches(tmp_path, photos[:10], ".png")
    resized = [photo.resize(size, Image.Resampling.BICUBIC) for photo in photos]
    found = originals(sketches(tmp_path, resized, ".jpg", quality=quality), known)
    assert found.tolist() == [*range(10), *[-1] * 10]
    assert not len(copy_pairs(known))
