"""The default recipe: the blend with text evidence, and its way back to `fast`."""

import json
import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize
from toy_data import draw_diagonal_set

import pairsight
from pairsight.backbones.image_tower import PIXELS, ImageTower
from pairsight.backbones.settings import BackboneSettings
from pairsight.backbones.text_tower import TextTower
from pairsight.backbones.weights import UnreachableModelError, find_weights
from pairsight.core.batch import EncodedPrompts
from pairsight.core.vocabulary import Vocabulary
from pairsight.features.prompts import PromptCache
from pairsight.methods.blend.language import TEXT_TERMS, Language, names_fit
from pairsight.model.pretrained import PretrainedModels
from pairsight.nn.pair_prompts import PairPrompts
from pairsight.recipes.resolving import fallen_back, load_recipe
from pairsight.training import earlier_recipes
from pairsight.training.fallback import choose_backbone
from pairsight.training.mixing import fit_mix

SIGLIP = "google/siglip2-base-patch16-224"
SMALL = {"budget.areas": [32 * 32], "hidden": 16, "epochs": 2}
SMALL |= {"templates": ["{attribute}|{object}"]}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return draw_diagonal_set(tmp_path_factory.mktemp("diagonal") / "images")


@pytest.fixture(scope="module")
def train(models, rows, tmp_path_factory):
    """Trains with a stand-in text tower, whose vector for a pair is its photos' mean feature."""
    tower, features = ImageTower(find_weights(models["dual-siglip2"]), BackboneSettings()), {}
    for path, attribute, object_, _ in rows:
        feature = tower({PIXELS: torch.tensor(tower.preprocessing(path))[None]}).pooled
        features.setdefault(f"{attribute}|{object_}", []).append(normalize(feature))

    def encode(_cache, prompts, _device):
        means = torch.stack([torch.cat(features[prompt]).mean(0) for prompt in prompts])
        return EncodedPrompts(normalize(means), 100.0, -10.0)

    def run(recipe="default", settings=SMALL, **arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(PromptCache, "encode", encode)
            out, backbone = tmp_path_factory.mktemp("run"), models["dual-siglip2"]
            return pairsight.train(
                rows, out, recipe, backbone=backbone, settings=settings, **arguments
            )

    return run


@pytest.fixture(scope="module")
def model(train):
    return train(refit=True)


def test_it_is_no_worse_on_validation_than_its_parts(train, model):
    assert model.manifest.mix["text attribute"] > 0
    plain = train(settings=SMALL | {"language": False})
    zero_shot = train("zero-shot", {"templates": SMALL["templates"]})
    floors = [run.evaluate("val").auc for run in (plain, zero_shot)]
    assert model.evaluate("val").auc >= max(floors)

    method, assessment = model.network.method, model.assess("val", "open")
    mix = method.mix.clone()
    method.mix.copy_(method.mixing().fallbacks["zero-shot alone"])
    ((_, found),) = assessment.bank.rows(assessment.images)
    method.mix.copy_(mix)
    own = zero_shot.assess("val", "open")
    torch.testing.assert_close(found - 10, next(own.bank.rows(own.images))[1], atol=1e-3, rtol=0)


def test_a_text_term_that_misleads_is_turned_down(model):
    opened = pairsight.load(model.folder.path)
    method, assessment = opened.network.method, opened.assess("val")
    method.language.tables[1] = 30 * torch.randn(6, 6, generator=torch.Generator().manual_seed(0))
    mixing, fitted_on = method.mixing(), (opened.vocabulary, assessment.images, assessment.labels)
    mixing = replace(mixing, free=mixing.free & False, fallbacks={})
    spoiled = fit_mix(assessment.bank, *fitted_on, replace(mixing, simpler={}))
    plain = fit_mix(assessment.bank, *fitted_on, mixing.simpler["the mix without text"])
    chosen = fit_mix(assessment.bank, *fitted_on, mixing)
    assert "the mix without text" in chosen.name
    assert assessment.metrics().auc == chosen.metrics.auc >= plain.metrics.auc > spoiled.metrics.auc


@pytest.mark.parametrize(("copies", "kept"), [(1, "the fitted mix"), (4, "the mix without text")])
def test_words_that_only_tie_on_many_images_are_left_out(model, copies, kept):
    opened = pairsight.load(model.folder.path)
    assessment = opened.assess("val")
    mixing = opened.network.method.mixing()
    plain = replace(mixing.simpler["the mix without text"], free=mixing.free & False)
    tied = replace(plain, fallbacks={}, simpler={"the mix without text": plain}, open_world=True)
    images = {name: torch.cat([own] * copies) for name, own in assessment.images.items()}
    labels = np.tile(assessment.labels, (copies, 1))
    assert fit_mix(assessment.bank, opened.vocabulary, images, labels, tied).name == kept


def test_names_that_say_nothing_change_nothing(train, rows):
    # Each label is read as the next one.
    sides = [sorted({row[k] for row in rows}) for k in (1, 2)]
    aliases = {name: side[i - 1] for side in sides for i, name in enumerate(side)}
    coded = train(settings=SMALL | {"text.aliases": aliases})
    plain = train(settings=SMALL | {"language": False})
    assert coded.manifest.mix == pytest.approx(plain.manifest.mix | dict.fromkeys(TEXT_TERMS, 0))


def test_prediction_and_export_need_no_text_tower(
    model, rows, tmp_path, command, monkeypatch, empty_cache
):
    import onnxruntime

    monkeypatch.setattr(TextTower, "__init__", None)
    opened = pairsight.load(model.folder.path)
    assert opened.deployed.method.language.trust.any()
    best = opened.predict(rows[0][0])[0].best
    assert command("export", model.folder.path, "--out", tmp_path / "onnx")[0] == 0
    pixels = opened.deployed.tower.preprocessing(rows[0][0])[None]
    session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
    (found,) = session.run(None, {"pixels": pixels})[0]
    label = json.loads((tmp_path / "onnx/labels.json").read_text())[found.argmax()]
    assert (label["attribute"], label["object"]) == (best.attribute, best.object) == rows[0][1:3]
    assert found.max() == pytest.approx(best.probability, abs=1e-3)


def test_random_names_seldom_pass_for_words():
    random, labels = torch.Generator().manual_seed(0), torch.arange(12).repeat(50)
    draws = [torch.randn(12, 12, generator=random) for _ in range(200)]
    assert np.mean([names_fit(means[labels], labels) for means in draws]) < 0.03
    assert np.mean([names_fit((m + 2 * torch.eye(12))[labels], labels) for m in draws]) > 0.97


def test_a_pair_makes_sense_if_similar_words_were_seen_in_it():
    kinds = ("furry", "wild"), ("dog", "cat", "rat"), ("rusty", "fast"), ("car", "van", "jet")
    pairs = [("furry", "rat"), ("rusty", "jet"), ("rusty", "rat"), ("furry", "jet")]
    vocabulary = Vocabulary.from_pairs({*product(*kinds[:2]), *product(*kinds[2:])} - {*pairs})
    random = torch.Generator().manual_seed(0)
    words = {
        w: torch.randn(32, generator=random) for w in vocabulary.attributes + vocabulary.objects
    }
    for kind in kinds:
        shared = torch.randn(32, generator=random)
        words |= {word: words[word] + shared for word in kind}
    names = tuple([[name] for name in side] for side in (vocabulary.attributes, vocabulary.objects))
    text = PairPrompts(names, ["{attribute} {object}"], 32, 100)
    vectors = torch.stack([sum(map(words.get, prompt.split())) for prompt in text.prompts()])
    text.remember(EncodedPrompts(normalize(vectors), 20.0, 0.0))
    language, seen = Language(text), torch.from_numpy(vocabulary.seen_pairs)
    language.solve(vectors[vocabulary.codes(vocabulary.seen_pairs)], seen, seen, torch.arange(10))
    sense = language.tables[1][tuple(vocabulary.encode(pairs).T)]
    assert sense[:2].min() > sense[2:].max() + 0.5
    assert not language.tables[1][tuple(seen.T)].any()


def test_the_fallback_is_fast_with_the_users_changes(tmp_path):
    def tables(recipe):
        return recipe.to_tables() | {"description": ""}

    assert tables(fallen_back(load_recipe("default"))) == tables(load_recipe("fast"))
    changes = {"top_blocks": 2, "budget.minutes": 1, "method.name": "linear"}
    assert tables(fallen_back(load_recipe("default", changes))) == tables(
        load_recipe("fast", changes)
    )
    (tmp_path / "own.toml").write_text('extends = "default"\n[backbone]\ntop_blocks = 2')
    assert fallen_back(load_recipe(tmp_path / "own.toml")).backbone.top_blocks == 2


@pytest.mark.parametrize(
    ("images", "device", "changes", "is_online", "reason"),
    [
        (10_000, "cpu", {}, True, None),
        (11_000, "cpu", {}, True, "too many"),
        (11_000, "cpu", {"budget.minutes": 30}, True, None),
        (100_000, "cuda", {}, True, None),
        (100, "cpu", {}, False, "cannot be reached"),
        (100, "cpu", {"patches": 40}, True, "patches"),
    ],
)
def test_the_choice_of_backbone(
    models, monkeypatch, capsys, images, device, changes, is_online, reason
):
    asked = []

    def weights(_models, name):
        asked.append(name)
        if not is_online:
            raise UnreachableModelError(name)
        return find_weights(models["dual-siglip2"])

    monkeypatch.setattr(PretrainedModels, "weights", weights)
    recipe = load_recipe("default", changes | {"backbone.engine": "exact"})
    chosen = choose_backbone(recipe, PretrainedModels(), images, device)
    assert chosen.backbone.name == ("facebook/dinov2-small" if reason else SIGLIP)
    assert (reason or "also reads") in capsys.readouterr().err
    assert bool(asked) == (reason is None or not is_online)


def test_best_of_the_first_release_resumes_as_it_began():
    begun = load_recipe("fast", {"description": earlier_recipes._FIRST_BEST})
    assert earlier_recipes.as_named_then("best", begun) == begun
    assert earlier_recipes.as_named_then("best", load_recipe("fast")) == "best"


@pytest.mark.parametrize("name", ["deca", "deca/ut-zappos", "compcos"])
def test_a_run_begun_on_the_first_releases_resnet_resumes_on_it(name):
    begun = load_recipe(name, {"backbone.name": "timm/resnet18.a1_in1k"})
    assert begun != load_recipe(name)
    assert earlier_recipes.as_named_then(name, begun) == begun
    assert earlier_recipes.as_named_then("fast", begun) == "fast"


def test_a_backbone_without_a_text_tower_trains_as_fast_does(models, rows, tmp_path, capsys):
    checksums = []
    for recipe in ("default", "fast"):
        out, backbone = tmp_path / recipe, models["dinov2"]
        run = pairsight.train(rows, out, recipe, backbone=backbone, settings=SMALL)
        checksums.append(run.manifest.checksums["weights.safetensors"])
    assert checksums[0] == checksums[1]
    assert capsys.readouterr().err.count("has no text tower") == 1


def test_a_dual_encoder_without_its_tokenizer_falls_back(models, tmp_path, capsys):
    folder = shutil.copytree(
        models["dual-siglip2"], tmp_path / "model", ignore=shutil.ignore_patterns("tokenizer*")
    )
    recipe = load_recipe("default", {"backbone.name": folder})
    assert not choose_backbone(recipe, PretrainedModels(), 100, "cpu").method["language"]
    assert "lacks its tokenizer" in capsys.readouterr().err


def test_a_backbone_written_into_the_printed_recipe_is_kept(models, tmp_path, command):
    printed = command("recipes", "default")[1]
    (tmp_path / "own.toml").write_text(printed.replace(SIGLIP, models["dinov2"]))
    chosen = choose_backbone(load_recipe(tmp_path / "own.toml"), PretrainedModels(), 100, "cpu")
    assert (chosen.backbone.name, chosen.method["language"]) == (models["dinov2"], False)


def test_a_table_names_the_backbone_that_its_runs_had(models, toy_table, tmp_path, command):
    fallback = f'[fallback]\n"backbone.name" = {json.dumps(models["dinov2"])}'
    (tmp_path / "own.toml").write_text(f'extends = "default"\n{fallback}')
    (tmp_path / "grid.toml").write_text('title = "t"\n[[rows]]\nlabel = "a"\nrecipe = "own.toml"')
    options = ["--seeds", 1, "--set", "least_gflop=1e6", "--set", "area=1024", "--set", "epochs=1"]
    _, table, _ = command(
        "reproduce", tmp_path / "grid.toml", toy_table, "--out", tmp_path, *options
    )
    assert f"Backbone: {models['dinov2']}." in table.replace("\\", "")


@pytest.mark.parametrize(
    ("recipe", "changes", "advice"),
    [
        ("default", {"text.layers": 1}, "text.layers"),
        ("i2cd/ut-zappos-siglip", {"accumulate": 3}, "multiple of"),
    ],
)
def test_what_cannot_work_on_siglip_is_refused(models, rows, tmp_path, recipe, changes, advice):
    with pytest.raises(pairsight.InputError, match=advice):
        pairsight.train(rows, tmp_path, recipe, backbone=models["dual-siglip2"], settings=changes)
