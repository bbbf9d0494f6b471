"""Each family of image models, against its own processor and forward pass."""

import json
import shutil
from dataclasses import astuple
from functools import partial

import numpy as np
import pytest
import timm
import tiny_image_models as tiny
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file
from test_migrations import as_format_1

import pairsight
from pairsight import InputError
from pairsight.backbones.image_encoders import load_image_encoder
from pairsight.backbones.image_tower import PIXELS, BackboneSettings, ImageTower
from pairsight.backbones.weights import find_weights
from pairsight.core.devices import Workers
from pairsight.features.extraction import open_stores

NOISE = np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8)
# Every crop of this shape is centred exactly, so that no library's rounding shows.
PHOTO = Image.fromarray(NOISE).resize((240, 120), Image.Resampling.NEAREST)


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return partial(tiny.saved, tmp_path_factory.mktemp("families"))


def tower_of(folder, **settings):
    return ImageTower(find_weights(str(folder)), BackboneSettings(**settings)).eval()


def bytes_of(tower):
    return torch.tensor(tower.preprocessing(PHOTO))[None]


def normalised(tower, pixels):
    return ((pixels - tower.mean) / tower.std).permute(0, 3, 1, 2).contiguous()


def gap(found, expected):
    return (found - expected.flatten(1)).norm() / expected.norm()


def their_pixels(name, folder):
    if name in tiny.TIMM:
        config = json.loads((folder / "config.json").read_text())["pretrained_cfg"]
        return timm.data.create_transform(**timm.data.resolve_data_config(None, config))(PHOTO)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    return processor(PHOTO, return_tensors="pt")["pixel_values"][0]


def their_feature(name, folder, pixels):
    if name in tiny.TIMM:
        options = {"dynamic_img_size": True} if name == "timm-hybrid" else {}
        model = timm.create_model(f"local-dir:{folder}", pretrained=True, **options).eval()
        return model.forward_head(model.forward_features(pixels), pre_logits=True)
    if name == "mae":
        model = transformers.AutoModel.from_pretrained(folder, mask_ratio=0.0)
        return model(pixels, interpolate_pos_encoding=True).last_hidden_state[:, 0]
    output = transformers.AutoModel.from_pretrained(folder)(pixels)
    return output.last_hidden_state.mean((2, 3)) if name == "poolformer" else output.pooler_output


@pytest.mark.parametrize("name", [n for n in tiny.TRANSFORMERS | tiny.TIMM if "naflex" not in n])
def test_a_photo_gives_the_libraries_own_pixels_and_feature(folder_of, name):
    tower = tower_of(folder := folder_of(name))
    pixels = bytes_of(tower)
    ours = normalised(tower, pixels).flip([1] if name == "mobilevit" else [])
    levels = (ours[0] - their_pixels(name, folder)).abs() * tower.std[:, None, None]
    assert levels.max() < 2.5
    found, expected = tower({PIXELS: pixels}).pooled, their_feature(name, folder, ours)
    assert gap(found, expected) < 1e-4
    assert gap(tower({PIXELS: pixels.flip(3)}).pooled, expected) > 1e-3


@pytest.mark.parametrize(
    ("name", "size", "shape"), [("naflex", "model", (90, 90)), ("naflex-dual", (24, 40), (150, 90))]
)
def test_naflex_equals_the_library_on_photos_of_its_shape(folder_of, name, size, shape):
    tower, photo = tower_of(folder := folder_of(name), size=size), PHOTO.resize(shape)
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(photo, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(folder)
    expected = getattr(model, "vision_model", model)(**inputs).pooler_output
    found = tower({PIXELS: torch.tensor(tower.preprocessing(photo))[None]}).pooled
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "tune", "size"),
    [
        ("dinov3", "adapters", (40, 16)),
        ("dinov3", "weights", (24, 56)),
        ("mae", "adapters", (24, 56)),
        ("timm-hybrid", "adapters", (32, 96)),
        ("convnext", "weights", (32, 96)),
        ("dinov3-convnext", "weights", (32, 96)),
    ],
)
def test_the_top_block_is_tuned_at_any_size_from_cached_taps(folder_of, name, tune, size):
    settings = {"size": size, "tune": tune, "tuned_blocks": 1}
    tower = tower_of(folder := folder_of(name), **settings)
    pixels = bytes_of(tower)
    taps = tower_of(folder, **settings).frozen(pixels, tower.taps)
    found = tower.train()(taps).pooled
    assert taps
    assert found.requires_grad
    expected = their_feature(name, folder, normalised(tower, pixels))
    assert gap(found, expected) < 1e-4


def test_a_hybrids_patches_span_its_convolutions(folder_of):
    with pytest.raises(InputError, match="at least 32"):
        tower_of(folder_of("timm-hybrid"), size=(16, 16))


def test_a_hybrid_on_a_resnet_needs_no_download(tmp_path):
    tiny.save_timm(tmp_path, "vit_base_resnet26d_224", tiny.TIMM_VIT, {})
    stored = load_file(tmp_path / "model.safetensors")
    loaded = tower_of(tmp_path).encoder.model.state_dict()
    assert all(value.equal(stored[key]) for key, value in loaded.items())


@pytest.mark.parametrize(
    ("processor", "settings", "cause"),
    [
        ("ViT", {"do_resize": False}, "their own size"),
        ("Bit", {"size": {"shortest_edge": 64}, "do_center_crop": False}, "size of its own"),
        ("Bit", {"size": {"shortest_edge": 64}, "crop_size": 96}, "pads"),
        ("Donut", {"size": 64}, "pads"),
    ],
)
def test_a_processor_that_we_cannot_follow_is_refused(tmp_path, processor, settings, cause):
    tiny.save_transformers(tmp_path, "resnet", tiny.RESNET, processor, settings)
    with pytest.raises(InputError, match=f"this resnet model.*{cause}.*handling=generic"):
        tower_of(tmp_path)
    assert tower_of(tmp_path, handling="generic").width == 16


def test_generic_handling_is_not_offered_where_it_has_no_size_to_read(tmp_path):
    tiny.save_transformers(tmp_path, "resnet", tiny.RESNET, "Sam", {})
    with pytest.raises(InputError, match=r"no one input size.*dinov2-small\.$"):
        tower_of(tmp_path)


@pytest.mark.parametrize("settings", [{"crop_mode": "border"}, {"crop_pct": 1.15}])
def test_timms_borders_are_refused(tmp_path, settings):
    tiny.save_timm(tmp_path, "test_resnet", {}, settings)
    with pytest.raises(InputError, match=r"this test_resnet model.*border"):
        tower_of(tmp_path)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("siglip_vision_model", {"vision_use_head": False}),
        ("vit", {"num_channels": 1}),
        ("videomae", {"num_frames": 2}),
        ("deit", {"image_size": 64}),
    ],
)
def test_a_model_that_takes_other_inputs_is_refused(tmp_path, kind, options):
    tiny.save_transformers(tmp_path, kind, tiny.VIT | options, "ViT", {"size": 32})
    with pytest.raises(InputError, match=f"this {kind} model cannot be a backbone"):
        tower_of(tmp_path)


def test_a_model_that_draws_at_random_is_refused(folder_of, monkeypatch):
    monkeypatch.setattr("pairsight.backbones.transformers_encoders._STAGED_UNLESS_GENERIC", {})
    with pytest.raises(InputError, match="another one each time"):
        tower_of(folder_of("mae"))


HALF = (0.5, 0.5, 0.5)
RELEASED = {
    "convnext-384": (384, 384, "crop", 0.875, "bicubic", HALF, HALF),
    "efficientnet": (48, 48, "stretch", 1.0, "bicubic", HALF, HALF),
    "deit": (32, 32, "crop", 0.8, "bicubic", HALF, HALF),
    "mobilevit": (64, 64, "crop", 64 / 72, "bicubic", (0, 0, 0), (1, 1, 1)),
    "dinov3": (32, 32, "stretch", 1, "bilinear", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "timm-squash": (64, 64, "stretch", 0.8, "bilinear", HALF, HALF),
}


def store_of(tower):
    return open_stores(tower, ["pooled"], Workers("cpu"))["pooled"].folder


@pytest.mark.parametrize("name", RELEASED)
def test_generic_handling_is_that_of_the_first_release(folder_of, name):
    tower = tower_of(folder := folder_of(name), handling="generic")
    assert astuple(tower.preprocessing) == RELEASED[name]
    assert tower.depth == (4 if name == "timm-squash" else 1)
    expected = their_feature(name, folder, normalised(tower, pixels := bytes_of(tower)))
    assert gap(tower({PIXELS: pixels}).pooled, expected) < 1e-4
    assert store_of(tower) != store_of(tower_of(folder))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dinov2", {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 256}}),
        ("siglip", {"image_processor_type": "SiglipImageProcessor", "resample": 2}),
        ("clip", {"image_processor_type": "CLIPImageProcessor"}),
        ("convnet", {"image_processor_type": "ConvNextImageProcessor", "size": 224}),
    ],
)
def test_the_usual_models_keep_their_cached_features(models, tmp_path, name, settings):
    folder = shutil.copytree(models[name], tmp_path / name)
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    encoder, published = load_image_encoder(weights := find_weights(str(folder)))
    assert encoder.variant is None
    assert repr(published) == repr(load_image_encoder(weights, "generic")[1])


def test_a_run_of_format_1_keeps_the_preprocessing_that_it_learned(folder_of, train_tiny, tmp_path):
    changes = {"backbone.name": str(folder_of("deit")), "backbone.handling": "generic"}
    model = train_tiny(tmp_path / "run", "linear", changes | {"backbone.fit": "model"}, epochs=1)
    old = as_format_1(model.folder.path, tmp_path / "old")
    for file, line in (
        ("recipe.toml", 'handling = "generic"'),
        ("run.json", '"handling": "generic",'),
    ):
        text = (old / file).read_text()
        assert line in text
        (old / file).write_text(text.replace(line, ""))
    reopened = pairsight.load(old)
    assert reopened.network.tower.preprocessing.fit == "crop"
    assert reopened.predict(PHOTO) == model.predict(PHOTO)
