import json
import re
import shutil
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from pairsight import InputError, PairsightError
from pairsight.backbones.image_tower import PIXELS, BackboneSettings, ImageTower
from pairsight.backbones.weights import find_weights
from pairsight.core.devices import Workers
from pairsight.data import verification
from pairsight.data.dataset import Dataset
from pairsight.data.verification import add_digests
from pairsight.features import extraction, verified_data
from pairsight.features.cache import FeatureStore
from pairsight.features.images import ImageSet

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def decoded(monkeypatch):
    """Lists the files that extraction decodes, in batches of 4."""
    paths, original = [], extraction.decode
    monkeypatch.setattr(
        extraction,
        "decode",
        lambda p, batch, *more: paths.extend(batch) or original(p, batch, *more),
    )
    monkeypatch.setattr(extraction, "pixel_batch_size", lambda *_: 4)
    return paths


def tower_of(folder, **settings):
    return ImageTower(find_weights(folder), BackboneSettings(**settings)).eval()


def features(tower, records):
    records = add_digests(Dataset("", records)).records
    return torch.cat([f.pooled for f in ImageSet(records, tower, Workers("cpu")).features()])


@pytest.mark.parametrize(
    "settings", [{}, {"pooled_blocks": 3, "tune": "weights", "tuned_blocks": 1}]
)
def test_cached_features_equal_live_ones(models, toy_records, settings):
    tower, records = tower_of(models["dinov2"], **settings), toy_records[::25]
    live = tower({PIXELS: extraction.decode(tower.preprocessing, [r.path for r in records])})
    torch.testing.assert_close(features(tower, records), live.pooled, atol=5e-3, rtol=0)


def test_only_changed_and_added_images_cost_anything(models, toy_records, decoded, tmp_path):
    tower = tower_of(models["dinov2"])
    features(tower, toy_records[:10])
    moved = [replace(r, path=shutil.copy(r.path, tmp_path)) for r in toy_records[:11]]
    Image.new("RGB", (9, 9), "red").save(moved[3].path)
    decoded.clear()
    features(tower, moved)
    assert decoded == [moved[3].path, moved[10].path]


@pytest.fixture
def photo(toy_records, tmp_path):
    """A record of a file that can be replaced, and a function that replaces it."""
    record = replace(toy_records[0], path=shutil.copy(toy_records[0].path, tmp_path))
    return record, lambda: shutil.copy(toy_records[-1].path, record.path)


def test_a_photo_replaced_before_extraction_spoils_nothing(models, toy_records, photo):
    tower, (record, swap) = tower_of(models["dinov2"]), photo
    hashed = add_digests(Dataset("", [record])).records
    swap()
    with pytest.raises(InputError, match=f"{re.escape(record.path)}: changed while"):
        ImageSet(hashed, tower, Workers("cpu"))
    live = tower({PIXELS: extraction.decode(tower.preprocessing, [toy_records[0].path])})
    torch.testing.assert_close(features(tower, toy_records[:1]), live.pooled)


def test_the_bytes_that_were_checked_are_the_ones_decoded(models, toy_records, photo, monkeypatch):
    tower, (record, swap) = tower_of(models["dinov2"]), photo

    def read_then_swap(*arguments):
        content = verification.read_unchanged(*arguments)
        swap()
        return content

    monkeypatch.setattr(extraction, "read_unchanged", read_then_swap)
    live = tower({PIXELS: extraction.decode(tower.preprocessing, [toy_records[0].path])})
    torch.testing.assert_close(features(tower, [record]), live.pooled)


def test_a_photo_replaced_before_it_is_sketched_spoils_nothing(toy_records, photo, monkeypatch):
    record, swap = photo
    with monkeypatch.context() as patch:
        patch.setattr(verified_data, "add_digests", lambda data: (add_digests(data), swap())[0])
        with pytest.raises(InputError, match="changed while"):
            verified_data.verify_once(Dataset("", [record]))
    original = Dataset("", toy_records[:1])
    np.testing.assert_equal(
        verified_data.verify_once(original)[1], verification.verify(original)[1]
    )


def test_other_weights_or_preprocessing_get_their_own_features(models, toy_records, decoded):
    for name, settings in (("dinov2", {}), ("vit", {}), ("dinov2", {"fit": "stretch"})):
        features(tower_of(models[name], **settings), toy_records[:2])
    assert len(decoded) == 6


def test_an_interrupted_extraction_goes_on(models, toy_records, decoded, monkeypatch):
    tower, append = tower_of(models["dinov2"]), FeatureStore.append

    def append_then_stop(*arguments):
        append(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(FeatureStore, "append", append_then_stop)
        with pytest.raises(KeyboardInterrupt):
            features(tower, toy_records[:10])
    decoded.clear()
    features(tower, toy_records[:10])
    assert sorted(decoded) == sorted(record.path for record in toy_records[4:10])


@pytest.mark.parametrize("name", ["values", "index"])
@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2 + 1], lambda b: b[:30] + bytes(40) + b[70:], lambda b: b""]
)
def test_a_damaged_cache_is_rebuilt(models, toy_records, empty_cache, name, damage):
    tower = tower_of(models["dinov2"])
    expected = features(tower, toy_records[:10])
    (file,) = empty_cache.glob(f"*/{name}")
    file.write_bytes(damage(file.read_bytes()))
    torch.testing.assert_close(features(tower, toy_records[:10]), expected)


def test_several_writers_share_a_store():
    def write(number):
        FeatureStore("m", {}, (3,), "float32").append([b"%16d" % number], np.full((1, 3), number))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(40)))
    store = FeatureStore("m", {}, (3,), "float32")
    assert store.values()[store.find([b"%16d" % n for n in range(40)]), 0].tolist() == list(
        range(40)
    )


def test_free_disk_is_checked_first(models, toy_records, decoded, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(150e6))
    with pytest.raises(PairsightError, match=r"reserve of 200 MB, but only 150\.0 MB is free"):
        features(tower_of(models["dinov2"]), toy_records[:4])
    assert not decoded


def test_info_and_prune(models, toy_records, command):
    features(tower_of(models["dinov2"]), toy_records[:5])

    def counts():
        return [s["images"] for s in json.loads(command("cache", "info", "--json")[1])["stores"]]

    command("cache", "prune")
    assert counts() == [5]
    command("cache", "prune", "--all")
    assert counts() == []
