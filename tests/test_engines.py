"""The engines and the merging of patches, against plain PyTorch."""

import gc
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity

import pairsight
from pairsight.backbones import frozen_blocks
from pairsight.backbones.engines import choice
from pairsight.backbones.image_tower import PIXELS, BackboneSettings, ImageTower
from pairsight.backbones.merging import Tokens, merge_steps
from pairsight.backbones.weights import find_weights
from pairsight.core.devices import Workers
from pairsight.core.errors import InputError
from pairsight.features.extraction import open_stores
from pairsight.model.pretrained import PretrainedModels
from pairsight.recipes.resolving import built_in_recipes, load_recipe
from pairsight.training.budget import allowed_operations, settle_merging
from pairsight.training.signals import stop_requests

HERE = choice.available_engines()
needs_openvino = pytest.mark.skipif(HERE == ("exact",), reason="this processor has only PyTorch")
PIXEL_BATCH = torch.from_numpy(np.random.default_rng(0).integers(256, size=(5, 32, 40, 3))).byte()


@pytest.fixture
def machine(monkeypatch):
    """Gives the machine these engines, and lets "auto" use them for tiny models too."""
    monkeypatch.setattr(frozen_blocks, "_LEAST_WEIGHTS", 1)
    monkeypatch.setattr("pairsight.training.budget._PATCHES_TO_MERGE", 16)
    return lambda *engines: monkeypatch.setattr(choice, "available_engines", lambda: engines)


def _tower(models, name, **settings):
    settings = BackboneSettings(size=(32, 40), top_blocks=2, spread=True, **settings)
    tower = ImageTower(find_weights(models[name]), settings).eval()
    # A new model's biases are 0 and its gains 1, which would hide their loss.
    random = torch.Generator().manual_seed(0)
    for parameter in tower.encoder.parameters():
        parameter.data += 0.1 * torch.randn(parameter.shape, generator=random)
    return tower


@needs_openvino
@pytest.mark.parametrize("name", ["siglip", "clip", "dinov2", "vit"])
@pytest.mark.parametrize(("engine", "error"), [("float32", 1e-4), ("int8", 0.1), ("bf16", 0.1)])
def test_an_engine_gives_the_features_of_pytorch(models, machine, name, engine, error):
    machine(engine, "exact")
    tower = _tower(models, name, engine=engine)
    fast, plain = (tower({PIXELS: PIXEL_BATCH}, plainly).pooled for plainly in (False, True))
    assert 0 < (fast - plain).norm() < error * (plain - plain.mean(0)).norm()


@needs_openvino
def test_a_compiled_engine_merges_as_pytorch_does_at_any_batch_size_and_on_threads(models):
    tower = _tower(models, "siglip", engine="float32", merge=True)
    plain = tower({PIXELS: PIXEL_BATCH}, plainly=True).pooled
    with ThreadPoolExecutor(3) as pool:
        parts = pool.map(lambda own: tower({PIXELS: own}).pooled, PIXEL_BATCH.split([1, 3, 1]))
    torch.testing.assert_close(torch.cat(list(parts)), plain, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        deepcopy(tower)({PIXELS: PIXEL_BATCH}).pooled, plain, atol=1e-4, rtol=0
    )
    assert not torch.allclose(_tower(models, "siglip")({PIXELS: PIXEL_BATCH}).pooled, plain)


@needs_openvino
def test_ctrl_c_is_handled_after_engines_have_come_and_gone(models):
    tower = _tower(models, "siglip", engine="float32", merge=True)
    tower({PIXELS: PIXEL_BATCH})
    del tower
    gc.collect()
    with stop_requests() as stop:
        signal.raise_signal(signal.SIGINT)
    assert stop.is_set()


def _merged_by_loop(values, groups):
    """Return each kept token's patches."""
    count = len(values)
    likeness = cosine_similarity(values[:, None], values[None], dim=2)
    to_earlier = [max(likeness[i, :i].tolist(), default=-2) for i in range(count)]
    kept = sorted(range(count), key=to_earlier.__getitem__)[: round(0.7 * count)]
    owners = [max(kept, key=lambda k: likeness[i, k]) for i in range(count)]
    return [[p for i in range(count) if owners[i] == k for p in groups[i]] for k in kept]


def test_merging_twice_equals_a_loop_over_groups_of_patches():
    patches = torch.randn(2, 20, 6, generator=torch.Generator().manual_seed(0))
    merged = Tokens(patches).merged(torch.nn.Identity(), 0.7).merged(torch.nn.Identity(), 0.7)
    for own, unmerged, sizes in zip(patches, merged.unmerged(), merged.sizes, strict=True):
        groups = [[patch] for patch in range(20)]
        for _ in range(2):
            groups = _merged_by_loop(torch.stack([own[group].mean(0) for group in groups]), groups)
        assert sizes.tolist() == list(map(len, groups))
        for group in groups:
            torch.testing.assert_close(unmerged[group], own[group].mean(0).expand(len(group), -1))


def test_merging_equal_patches_changes_nothing(models):
    distinct = torch.randn(2, 5, 32, generator=torch.Generator().manual_seed(0))
    hidden = distinct.repeat_interleave(torch.tensor([1, 9, 2, 1, 7]), 1)
    merged, whole = (
        dict(_tower(models, "siglip", merge=merge).frozen_blocks.outputs(hidden, [2, 3]))
        for merge in (True, False)
    )
    torch.testing.assert_close(merged, whole, atol=1e-4, rtol=0)


def test_only_siglip_merges(models):
    with pytest.raises(InputError, match=r"cannot merge patches.*backbone\.merge=false"):
        _tower(models, "dinov2", merge=True)


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        (["avx2", "avx512_vnni", "avx512_bf16"], ("bf16", "int8", "float32", "exact")),
        (["avx2", "avx_vnni"], ("int8", "float32", "exact")),
        (["avx2"], ("float32", "exact")),
        (["neon"], ("exact",)),
    ],
)
def test_a_processors_engines(monkeypatch, features, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features, True))
    monkeypatch.setattr(choice, "find_spec", lambda name: object())
    monkeypatch.setattr(choice, "import_openvino", lambda: None)
    assert choice.available_engines.__wrapped__() == expected
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "avx2")
    assert choice.available_engines.__wrapped__() == expected[-2:]
    monkeypatch.setattr(choice, "find_spec", lambda name: None)
    assert choice.available_engines.__wrapped__() == ("exact",)


@pytest.mark.parametrize(
    ("best", "name", "asked", "device", "expected"),
    [
        ("bf16", "siglip", "auto", "cpu", ("bf16", False)),
        ("int8", "siglip", "auto", "cpu", ("int8", False)),
        ("int8", "dinov2", "auto", "cpu", ("float32", False)),
        ("int8", "dinov2", "int8", "cpu", ("int8", False)),
        ("float32", "siglip", "auto", "cpu", ("float32", True)),
        ("float32", "siglip", "exact", "cpu", ("exact", False)),
        ("float32", "siglip", "auto", "cuda", ("exact", False)),
        ("float32", "dinov2", "auto", "cpu", ("float32", False)),
        ("bf16", "timm-resnet", "auto", "cpu", ("exact", False)),
    ],
)
def test_the_choice_of_engine_and_merging(models, machine, best, name, asked, device, expected):
    machine(best, "float32", "exact")
    recipe = load_recipe("blend", {"backbone.name": models[name], "backbone.engine": asked})
    backbone = settle_merging(recipe, PretrainedModels(), device).backbone
    engine = ImageTower(find_weights(models[name]), backbone).frozen_blocks.engine(device)
    assert (engine, backbone.merge) == expected


@pytest.mark.parametrize(("side", "merges"), [(24, False), (32, True)])
def test_few_patches_are_not_merged(models, machine, side, merges):
    machine("float32", "exact")
    recipe = load_recipe("blend", {"backbone.name": models["siglip"], "size": [side, side]})
    assert settle_merging(recipe, PretrainedModels(), "cpu").backbone.merge is merges


def test_siglip_merges_only_in_its_upper_half():
    assert min(merge_steps(12)) >= 6


def test_an_openvino_that_fails_to_load_is_named_and_left_out(monkeypatch, capsys):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})
    monkeypatch.setattr(choice, "find_spec", lambda name: object())
    monkeypatch.setattr(choice, "import_openvino", Mock(side_effect=ImportError("no library")))
    assert choice.available_engines.__wrapped__() == ("exact",)
    assert "without OpenVINO, which fails to load (no library)" in capsys.readouterr().err


def test_a_faster_engine_earns_more_operations(machine):
    machine("bf16", "exact")
    budget = load_recipe("default").budget
    assert allowed_operations(budget, "cpu", "auto") > 2 * allowed_operations(budget, "cpu")
    assert allowed_operations(budget, "cuda", "auto") == allowed_operations(budget, "cuda")


def test_only_our_own_recipes_leave_the_exact_engine():
    fast = {name for name in built_in_recipes() if load_recipe(name).backbone.engine != "exact"}
    assert fast == {"best", "blend", "default", "fast", "linear", "zero-shot"}


def test_the_cache_keeps_apart_what_changes_the_features(models, machine):
    machine("bf16", "int8", "float32", "exact")

    def store(**settings):
        return open_stores(_tower(models, "siglip", **settings), ["pooled"], Workers("cpu"))[
            "pooled"
        ].folder

    assert store(engine="auto") == store(engine="bf16")
    stores = {store(engine=engine) for engine in ("exact", "float32", "bf16", "int8")}
    assert len(stores | {store(merge=True)}) == 5


@needs_openvino
def test_a_run_moves_to_a_machine_with_another_engine(
    models, machine, train_tiny, toy_records, tmp_path, command
):
    machine("int8", "float32", "exact")
    changes = {"backbone.name": models["siglip"], "backbone.engine": "int8"}
    model = train_tiny(tmp_path / "run", "blend", changes)
    photos = [record.path for record in toy_records[::20]]
    before = [result.best.probability for result in model.predict(photos)]
    machine("exact")
    status, _, messages = command("predict", tmp_path / "run", photos[0])
    assert status == 0
    assert messages.count("the exact engine (PyTorch), as this machine has no int8 one") == 1
    after = [result.best.probability for result in pairsight.load(tmp_path / "run").predict(photos)]
    assert after != before
    assert after == pytest.approx(before, abs=0.1)


@needs_openvino
def test_a_run_keeps_its_merging_anywhere_and_in_its_export(
    models, machine, train_tiny, toy_records, tmp_path, command, empty_cache
):
    machine("float32", "exact")
    model = train_tiny(tmp_path / "run", "blend", {"backbone.name": models["siglip"]})
    photos = [record.path for record in toy_records[::20]]
    before = model.embed(photos).features
    machine("exact")
    shutil.rmtree(empty_cache)
    moved = pairsight.load(tmp_path / "run")
    assert moved.recipe.backbone.merge is True
    np.testing.assert_allclose(moved.embed(photos).features, before, atol=1e-3)
    machine("float32", "exact")
    assert command("export", tmp_path / "run", "--out", tmp_path / "export")[0] == 0


@needs_openvino
def test_openvino_is_imported_without_its_telemetry():
    script = (
        "import sys\n"
        "from pairsight.backbones.engines.runtime import import_openvino\n"
        "assert 'CPU' in import_openvino().Core().available_devices\n"
        "print([name for name in sys.modules if 'telemetry' in name or '.ovc' in name])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
