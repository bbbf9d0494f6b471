"""The blend's part that looks for both words in one patch."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn.functional import normalize
from toy_catalogue import OPTIONS, draw_catalogue, write_rows
from toy_data import draw_diagonal_set

import pairsight
from pairsight.backbones.image_tower import ImageTower
from pairsight.backbones.settings import BackboneSettings
from pairsight.backbones.weights import find_weights
from pairsight.core.batch import EncodedPrompts
from pairsight.data.dataset import DataSettings
from pairsight.data.sources import read_data
from pairsight.features import images
from pairsight.methods.blend import method as blend
from pairsight.methods.blend.patchwise import Patchwise, in_one_patch
from pairsight.model.pretrained import PretrainedModels
from pairsight.nn.pair_prompts import PairPrompts
from pairsight.recipes.resolving import load_recipe
from pairsight.scoring import spooling
from pairsight.training import settling
from pairsight.training.mixing import fit_mix

SMALL = {"budget.areas": [32 * 32], "hidden": 16, "folds": 2}
WORDS = 6


@given(st.integers(0, 999), st.tuples(*[st.integers(1, 5)] * 4), st.floats(-500, 500))
def test_the_product_of_matrices_is_the_plain_sum(seed, sizes, offset):
    torch.manual_seed(seed)
    attributes, objects = (5 * torch.randn(*sizes[:2], count) + offset for count in sizes[2:])
    plain = (attributes[..., None] + objects[:, :, None]).logsumexp(1)
    torch.testing.assert_close(in_one_patch(attributes, objects), plain, atol=1e-3, rtol=1e-5)


def test_words_that_never_meet_stay_finite():
    logits = torch.tensor([[[900.0], [-900.0]]], requires_grad=True)
    evidence = in_one_patch(logits, -logits)
    evidence.sum().backward()
    assert evidence.isfinite().all()
    assert logits.grad.isfinite().all()


def patch_of(attribute, object_):
    return torch.eye(2 * WORDS)[[attribute, WORDS + object_]].sum(0)


def started(label_of):
    """A part whose sample has one patch an image, in a space where each word is an axis."""
    every = torch.cartesian_prod(torch.arange(WORDS), torch.arange(WORDS))
    names = [[str(number)] for number in range(WORDS)]
    text = PairPrompts((names, names), ["{attribute} {object}"], 2 * WORDS, 100)
    tokens = torch.stack([patch_of(*pair) for pair in every.tolist()])
    text.remember(EncodedPrompts(normalize(tokens), 20.0, 0.0))
    part = Patchwise(2 * WORDS, (WORDS, WORDS))
    part.measure(tokens[:, None])
    part.start_from(text, lambda own: own, tokens[:, None], label_of(every))
    return part


def test_it_tells_which_attribute_goes_with_which_object():
    # The two photos have the same mean patch.
    photos = [[patch_of(0, 0), patch_of(1, 1)], [patch_of(0, 1), patch_of(1, 0)]]
    straight, crossed = started(lambda pairs: pairs)(torch.stack(list(map(torch.stack, photos))))
    assert min(straight[0, 0], straight[1, 1]) > max(straight[0, 1], straight[1, 0]) + 2
    assert min(crossed[0, 1], crossed[1, 0]) > max(crossed[0, 0], crossed[1, 1]) + 2


def test_a_half_whose_names_say_nothing_starts_at_zero():
    part = started(lambda pairs: (pairs + torch.tensor([1, 0])) % WORDS)
    assert not part.start[:WORDS].any()
    assert part.start[WORDS:].any(1).all()


def test_a_token_is_placed_where_siglips_attention_would_put_it(models):
    encoder = ImageTower(find_weights(models["dual-siglip2"]), BackboneSettings()).encoder
    head = encoder.model.head
    tokens = torch.randn(3, 1, head.probe.shape[2], generator=torch.Generator().manual_seed(0))
    found, bias = (
        head.attention(head.probe.expand(3, 1, -1), x, x)[0] for x in (tokens, 0 * tokens)
    )
    torch.testing.assert_close(encoder.place_tokens(tokens), found - bias)


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return draw_diagonal_set(tmp_path_factory.mktemp("diagonal") / "images")


@pytest.fixture(scope="module")
def model(models, rows, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return pairsight.train(rows, out, "best", backbone=models["dual-siglip2"], settings=SMALL)


def test_best_trains_it_and_it_learns_on_its_own(model):
    assert model.recipe.method["patchwise"] is True
    assert model.manifest.estimate.source == "cross-validation"
    opened = pairsight.load(model.folder.path)
    opened.network.set_mix({"patchwise": 1.0}, "The test")
    assert opened.evaluate("test", "open").best_seen > 40  # Chance is 1 in 30.


def test_an_extended_export_agrees_with_predict(model, rows, tmp_path, command, monkeypatch):
    import onnxruntime

    monkeypatch.setattr(spooling, "_FEW_VECTORS", WORDS - 1)  # As with a real vocabulary.
    wider = pairsight.extend(model.folder.path, tmp_path / "more", attributes=["teal"])
    assert command("export", wider.folder.path, "--out", tmp_path / "onnx")[0] == 0
    pixels = wider.deployed.tower.preprocessing(rows[9][0])[None]
    session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
    (found,) = session.run(None, {"pixels": pixels})[0]
    label = json.loads((tmp_path / "onnx/labels.json").read_text())[found.argmax()]
    best = wider.predict(rows[9][0])[0].best
    assert (label["attribute"], label["object"]) == (best.attribute, best.object)
    assert found.max() == pytest.approx(best.probability, abs=5e-3)


def test_old_pairs_keep_their_scores_as_words_are_added_twice(model, tmp_path):
    pairsight.extend(model.folder.path, tmp_path / "one", attributes=["teal"])
    wider = pairsight.extend(tmp_path / "one", tmp_path / "two", objects=["dots"])
    before, after = (own.assess(world="open") for own in (model, wider))
    names = map(model.vocabulary.names, before.bank.pairs)
    ((_, expected),), ((_, found),) = (own.bank.rows(own.images) for own in (before, after))
    old = wider.vocabulary.codes(wider.vocabulary.encode(names))
    torch.testing.assert_close(found[:, old], expected)


def test_adding_words_without_the_validation_photos_is_refused(models, rows, tmp_path):
    photos = shutil.copytree(Path(rows[0][0]).parent, tmp_path / "photos")
    copies = [(str(photos / Path(path).name), *rest) for path, *rest in rows]
    settings = SMALL | {"folds": 0, "epochs": 2}
    run = tmp_path / "run"
    pairsight.train(copies, run, "best", backbone=models["dual-siglip2"], settings=settings)
    shutil.rmtree(photos)
    with pytest.raises(pairsight.InputError, match=r"moved .* Put them back"):
        pairsight.extend(run, tmp_path / "more", attributes=["teal"])


@pytest.mark.parametrize(
    ("backbone", "changes", "most_concepts", "reason"),
    [
        ("dual-siglip2", {}, 12, None),
        ("dual-siglip2", {}, 11, "up to 11"),
        ("dual-siglip2", {"budget.patch_gigabytes": 1e-6}, 12, "budget.patch_gigabytes"),
        ("dual-siglip2", {"language": False}, 12, "SigLIP's words"),
        ("dual-siglip2", {"without": ["text"]}, 12, "SigLIP's words"),
        ("clip", {}, 12, "SigLIP's words"),
    ],
)
def test_auto_says_why_it_leaves_the_part_out(
    models, rows, monkeypatch, capsys, backbone, changes, most_concepts, reason
):
    monkeypatch.setattr(settling, "MOST_CONCEPTS", most_concepts)
    recipe = load_recipe("best", changes | {"backbone.name": models[backbone]})
    data = read_data(rows, DataSettings())
    settled = settling.settle_patchwise(recipe, PretrainedModels(), data, None)
    assert settled.method["patchwise"] is (reason is None)
    messages = capsys.readouterr().err
    assert reason in messages if reason else "left out" not in messages
    earlier = load_recipe(recipe, {"patchwise": reason is not None})
    assert settling.settle_patchwise(recipe, PretrainedModels(), data, earlier) == earlier


def test_too_many_words_are_refused(train_tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(blend, "MOST_CONCEPTS", 7)
    with pytest.raises(pairsight.InputError, match=r"up to 7 .* not 8"):
        train_tiny(tmp_path / "run", "blend", {"patchwise": True})


def test_it_can_be_asked_for_with_any_backbone_and_form_of_label(train_tiny, tmp_path):
    table = write_rows(draw_catalogue(tmp_path / "images", 150), tmp_path / "labels.csv")
    model = train_tiny(tmp_path / "run", "blend", {"patchwise": True}, table, **OPTIONS)
    assert all(method.patchwise.corrections.any() for method in model.network.methods)
    assert all(mix["patchwise"] for mix in model.manifest.mixes)


def test_patches_that_mislead_are_left_out_of_the_mix(model):
    opened = pairsight.load(model.folder.path)
    method = opened.network.method
    method.patchwise.usual.normal_(std=100, generator=torch.Generator().manual_seed(0))
    assessment, mixing = opened.assess("val"), method.mixing()
    mixing = replace(mixing, free=mixing.free & False, fallbacks={}, open_world=False)
    chosen = fit_mix(
        assessment.bank, opened.vocabulary, assessment.images, assessment.labels, mixing
    )
    assert mixing.start[mixing.terms.index("patchwise")] > 0 == chosen.weights["patchwise"]


def test_a_large_pool_gets_the_same_answers_without_the_cache(
    model, tmp_path, monkeypatch, empty_cache
):
    random, photos = np.random.default_rng(1), tmp_path / "pool"
    photos.mkdir()
    for number in range(6):
        Image.fromarray(random.integers(256, size=(32, 32, 3), dtype="uint8")).save(
            photos / f"{number}.png"
        )
    table = tmp_path / "pool.csv"
    table.write_text(
        "image,attribute,object\n" + "".join(f"pool/{n}.png,blue,\n" for n in range(6))
    )

    def answers():
        doubts = {own.image: own.doubt for own in pairsight.suggest(model, photos, 6).photos}
        size = sum(path.stat().st_size for path in empty_cache.rglob("*"))
        return doubts, [row["object"] for row in model.fill(table).rows], size

    with monkeypatch.context() as patch:
        patch.setattr(images, "MOST_ADDED_BYTES", 100)
        answers()
        doubts, filled, size = answers()
    cached = answers()
    assert doubts == pytest.approx(cached[0], abs=1e-2)
    assert filled == cached[1]
    assert size < cached[2]
