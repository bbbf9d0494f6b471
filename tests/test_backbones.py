import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from gensim.models import FastText, KeyedVectors
from gensim.models.fasttext import save_facebook_model
from safetensors.torch import load_file, save_file
from tiny_models import IMAGE_MODELS

from pairsight import InputError
from pairsight.backbones.image_tower import PIXELS, BackboneSettings, ImageTower
from pairsight.backbones.text_tower import TextSettings, TextTower
from pairsight.backbones.weights import find_weights, trained_state
from pairsight.backbones.word_vectors import to_width, word_vectors

BYTES = torch.randint(256, (3, 32, 32, 3), generator=torch.Generator().manual_seed(0)).byte()


def image_tower(folder, tokens=False, **settings):
    return ImageTower(find_weights(folder), BackboneSettings(**settings), tokens).eval()


def text_tower(folder, **settings):
    return TextTower(find_weights(folder), TextSettings(**settings)).eval()


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_towers_equal_the_libraries_own_models(models, name):
    staged = name in ("clip", "dinov2", "siglip", "vit", "timm-vit")
    tower = image_tower(models[name], tune="adapters" if staged else "none")
    mean, std = torch.tensor(tower.preprocessing.mean), torch.tensor(tower.preprocessing.std)
    pixels = ((BYTES / 255 - mean) / std).permute(0, 3, 1, 2).contiguous()
    if name.startswith("timm"):
        model = timm.create_model(f"local-dir:{models[name]}", pretrained=True).eval()
        expected = model.forward_head(model.forward_features(pixels), pre_logits=True)
    else:
        model = transformers.AutoModel.from_pretrained(models[name])
        output = model.get_image_features(pixels) if name == "clip" else model(pixels)
        expected = output.last_hidden_state[:, 0] if name == "vit" else output.pooler_output
    torch.testing.assert_close(
        tower({PIXELS: BYTES}).pooled, expected.flatten(1), atol=1e-5, rtol=0
    )


def test_siglip_adds_its_own_feature_to_the_top_blocks_at_any_size(models):
    tower = image_tower(models["siglip"], size=(16, 32), top_blocks=2)
    pixels = (BYTES[:, :16] - tower.mean) / tower.std
    model = transformers.AutoModel.from_pretrained(models["siglip"])
    output = model(
        pixels.permute(0, 3, 1, 2), interpolate_pos_encoding=True, output_hidden_states=True
    )
    means = [model.post_layernorm(hidden).mean(1) for hidden in output.hidden_states[-2:]]
    expected = torch.cat([*means, output.pooler_output], 1)
    torch.testing.assert_close(tower({PIXELS: BYTES[:, :16]}).pooled, expected, atol=1e-5, rtol=0)


def test_top_blocks_join_the_spaced_ones_once(models):
    assert image_tower(models["timm-resnet"], pooled_blocks=2, top_blocks=2).summarised == [2, 3, 4]
    assert image_tower(models["dinov2"], top_blocks=9).summarised == [1, 2, 3]


def test_text_tower_equals_clip_on_names_of_several_words(models):
    texts = ["a photo of faux fur knee high boots", "a photo of old car", "a photo of new hat"]
    tower = text_tower(models["clip"])
    tower.add_adapters(["pair"])
    tokens = tower.encoder.tokenizer(texts, padding=True, return_tensors="pt")
    expected = transformers.CLIPModel.from_pretrained(models["clip"]).get_text_features(**tokens)
    found = tower.encode_texts(texts, "pair")
    torch.testing.assert_close(found, expected.pooler_output, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["clip", "gpt2", "bert"])
def test_a_prompt_of_one_token_names_equals_its_text(models, name):
    tower = text_tower(models[name])
    tables = [tower.name_vectors(["x", "y"]), tower.name_vectors(["z"])]
    if name == "gpt2":  # Its tiny tokenizer makes the leading space a token of its own.
        tables = [tower.token_vectors("y").flip(0), tower.token_vectors("y").flip(0)]
    found = tower.encode_prompts(tower.token_vectors("a photo of"), tables, torch.tensor([[1, 0]]))
    expected = tower.encode_texts(["a photo of y" if name == "gpt2" else "a photo of y z"])
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["clip", "gpt2"])
@pytest.mark.parametrize("slots", [1, 2])
def test_shared_prefix_in_blocks_equals_plain_encoding_with_gradients(models, name, slots):
    results = []
    for settings in ({"shared_prefix": False}, {"block_size": 4}):
        tower = text_tower(models[name], **settings).double()
        torch.manual_seed(0)
        tower.add_adapters(["other", "pair"])
        adapters = list(tower.double().adapters.sets["pair"].parameters())
        for parameter in adapters:
            torch.nn.init.normal_(parameter, std=0.2)
        prefix, *tables = (
            torch.randn(n, 32).double().requires_grad_() for n in (3, 4, 5)[: slots + 1]
        )
        encoded = tower.encode_prompts(prefix, tables, torch.randint(4, (11, slots)), "pair")
        loss = (encoded * torch.randn_like(encoded)).sum()
        results.append([encoded, *torch.autograd.grad(loss, [prefix, *tables, *adapters])])
    torch.testing.assert_close(results[0], results[1], atol=1e-8, rtol=1e-6)


@pytest.mark.parametrize(("name", "tune"), [("dinov2", "adapters"), ("timm-resnet", "weights")])
def test_only_the_top_blocks_are_trained_and_stored(models, name, tune):
    settings = {"pooled_blocks": 3, "recompute": True, "token_fraction": 0.5}
    tower = image_tower(models[name], tokens=True, tune=tune, tuned_blocks=1, **settings)
    before = {key: value.clone() for key, value in tower.state_dict().items()}
    tower.train()({PIXELS: BYTES}).pooled.square().sum().backward()
    torch.optim.SGD([p for p in tower.parameters() if p.requires_grad], 0.1).step()
    changed = {key for key, value in tower.state_dict().items() if not value.equal(before[key])}
    stored = set(trained_state(tower))
    assert changed
    assert changed <= stored
    assert all(key.startswith(("feature_", "adapters.", "encoder.model.layer4.")) for key in stored)


def test_missing_weights_are_an_error_not_random(models, tmp_path):
    folder = Path(shutil.copytree(models["dinov2"], tmp_path / "model"))
    weights = load_file(folder / "model.safetensors")
    save_file({k: v for k, v in weights.items() if "mlp" not in k}, tmp_path / "fewer")
    (tmp_path / "fewer").replace(folder / "model.safetensors")
    with pytest.raises(InputError, match="tensors are missing"):
        image_tower(str(folder))


def test_word_vector_files_alone_and_joined(tmp_path, models):
    table = KeyedVectors(2)
    table.add_vectors(
        ["Leather", "faux", "fur", "ice_cream"], np.array([[1, 2], [2, 0], [0, 4], [7, 7.0]])
    )
    table.save_word2vec_format(tmp_path / "word2vec.bin.gz", binary=True)
    table.save_word2vec_format(tmp_path / "fasttext.vec")
    table.save_word2vec_format(tmp_path / "glove.txt", write_header=False)
    files = [str(path) for path in tmp_path.iterdir()]
    found = word_vectors([*files, models["bert"]], ["leather", "faux fur", "ice cream"])
    assert found[:, :6].tolist() == [[1, 2] * 3, [1, 2] * 3, [7, 7] * 3]
    assert found.shape == (3, 38)
    with pytest.raises(InputError, match="no vector for 'faux nubuck'"):
        word_vectors(files, ["faux nubuck"])


def test_fasttext_models_cover_unknown_words(tmp_path):
    model = FastText([["faux", "fur"]], vector_size=4, min_count=1, bucket=50, workers=1)
    save_facebook_model(model, str(tmp_path / "model.bin"))
    found = word_vectors([str(tmp_path / "model.bin")], ["faux furs"])
    np.testing.assert_allclose(found[0], (model.wv["faux"] + model.wv["furs"]) / 2, atol=1e-6)


@pytest.mark.parametrize("width", [8, 40])
def test_changing_width_keeps_the_geometry(width):
    vectors = torch.randn(6, 20, generator=torch.Generator().manual_seed(0))
    moved = to_width(vectors, width)
    assert moved.shape == (6, width)
    torch.testing.assert_close(moved @ moved.T, vectors @ vectors.T, atol=1e-4, rtol=0)
