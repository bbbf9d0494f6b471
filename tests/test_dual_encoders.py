"""SigLIP's text tower, and the shortcuts through it, against their plain forms."""

import pytest
import torch
from torch import nn
from torch.nn.functional import normalize

from pairsight.backbones.image_tower import PIXELS, ImageTower
from pairsight.backbones.settings import BackboneSettings, TextSettings
from pairsight.backbones.text_tower import TextTower
from pairsight.backbones.weights import find_weights
from pairsight.core.batch import EncodedPrompts
from pairsight.features.prompts import PromptCache
from pairsight.nn.concepts import sum_by_pair
from pairsight.nn.held import Held
from pairsight.nn.pair_prompts import PairPrompts
from pairsight.nn.prompts import LearnedPrompts, PromptEconomy

SIGLIPS = ["dual-siglip", "dual-siglip2"]
CPU = torch.device("cpu")


def plain_features(folder, texts, model=None):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    options = {"padding": "max_length", "max_length": 64, "truncation": True}
    ids = tokenizer([text.lower() for text in texts], return_tensors="pt", **options)["input_ids"]
    model = model or transformers.AutoModel.from_pretrained(folder).text_model
    return model(input_ids=ids).pooler_output


def with_busy_adapters(tower):
    for parameter in tower.adapters.parameters():
        nn.init.normal_(parameter, std=0.2)
    return tower


@pytest.mark.parametrize("name", SIGLIPS)
def test_the_text_tower_equals_transformers(models, name):
    texts = ["A Photo of an old hat.", "wet", "far too long " * 30]
    tower = TextTower(find_weights(models[name]), TextSettings())
    torch.testing.assert_close(tower.encode_texts(texts), plain_features(models[name], texts))


@pytest.mark.parametrize("top_layers", [0, 2])
def test_the_last_position_alone_gives_the_whole_layers_gradients(models, top_layers):
    tower = TextTower(find_weights(models["dual-siglip2"]), TextSettings())
    tower.add_adapters(["pair"], top_layers)
    parameters = list(with_busy_adapters(tower).adapters.parameters())
    short = tower.encode_texts(["old hat"], "pair")
    with tower.adapters.using("pair"):
        plain = plain_features(models["dual-siglip2"], ["old hat"], tower.encoder.model)
    torch.testing.assert_close(short, plain)
    gradients = [torch.autograd.grad(f.square().sum(), parameters) for f in (short, plain)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", SIGLIPS)
def test_deep_prompts_equal_a_whole_pass_with_their_shifts(models, name):
    tower = TextTower(find_weights(models[name]), TextSettings())
    economy = PromptEconomy(prompt_layers=2)
    prompts = LearnedPrompts(tower, ["old", "torn up"], ["hat"], ["pair"], "a", True, economy)
    pair, text = torch.tensor([[1, 0]]), ["a torn up hat"]
    torch.testing.assert_close(prompts.pairs(pair), plain_features(models[name], text))

    with_busy_adapters(tower)
    for parameter in (prompts.prefixes["pair"], prompts.attributes, prompts.objects):
        nn.init.normal_(parameter, std=0.3)
    kept = prompts.pairs(pair)
    ends = [len(tower.encoder.token_ids(part)) for part in ("a", "a torn up", "a torn up hat")]
    first, shifts = len(tower.encoder.opening), torch.zeros(64, 32)
    shifts[first : first + ends[0]] = prompts.prefixes["pair"]
    shifts[first + ends[0] : first + ends[1]] = prompts.attributes[1]
    shifts[first + ends[1] : first + ends[2]] = prompts.objects[0]
    tower.encoder.layers()[0].register_forward_hook(
        lambda _layer, _inputs, h: h + shifts * h.square().mean(2, True).sqrt()
    )
    with tower.adapters.using("pair"):
        torch.testing.assert_close(kept, plain_features(models[name], text, tower.encoder.model))


def test_a_held_result_gets_the_sum_of_the_plain_gradients():
    weight, calls = nn.Parameter(torch.randn(3, 2)), []
    held, batches = Held((3, 2), period=4), torch.randn(8, 3, 2)

    def compute():
        calls.append(torch.is_grad_enabled())
        return weight.tanh()

    for period in batches.split(4):
        (expected,) = torch.autograd.grad((weight.tanh() * period).sin().sum(), weight)
        for batch in period:
            assert weight.grad is None
            (held(compute) * batch).sin().sum().backward()
        torch.testing.assert_close(weight.grad, expected)
        weight.data -= weight.grad
        weight.grad = None
    assert calls == [False, True] * 2


@pytest.mark.parametrize("name", ["clip", "dual-siglip2"])
def test_the_own_feature_is_found_among_pooled_blocks(models, name):
    weights = find_weights(models[name])
    pixels = {PIXELS: torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)}
    joined = BackboneSettings(top_blocks=2, spread=True, colour_bins=2, standardise=True)
    tower = ImageTower(weights, joined)
    tower.feature_mean.normal_()
    tower.feature_std.uniform_(0.5, 2)
    plain = ImageTower(weights, BackboneSettings())(pixels).pooled
    torch.testing.assert_close(tower.own_feature(tower(pixels).pooled), plain)


def test_a_prompt_is_read_once(models, empty_cache, monkeypatch):
    cache = PromptCache(find_weights(models["dual-siglip2"]), 32)
    first = cache.encode(["old hat", "new bag", "old hat"], CPU)
    expected = normalize(plain_features(models["dual-siglip2"], ["old hat", "new bag", "old hat"]))
    torch.testing.assert_close(first.vectors, expected)
    assert (first.scale, first.bias) == pytest.approx((54.598, -9), abs=1e-3)
    assert cache.missing(["wet hat", "new bag"]) == ["wet hat"]
    monkeypatch.setattr(TextTower, "__init__", None)
    assert cache.encode(["new bag"], CPU).vectors.equal(first.vectors[1:2])


def nearly_additive(attributes, objects, most_prompts, wanted=None):
    """Return prompts that have read a made-up tower, their logits, and the tower's own."""
    random = torch.Generator().manual_seed(0)
    parts = [(attributes, 1, 16), (1, objects, 16), (attributes, objects, 16), (5, 16)]
    a, o, rest, images = (torch.randn(shape, generator=random) for shape in parts)
    vectors = normalize(a + o + 0.3 * rest + 1, dim=2)
    names = [[str(n)] for n in range(attributes)], [[str(n)] for n in range(objects)]
    text = PairPrompts(names, ["{attribute} {object}"], 16, most_prompts, wanted)
    read = [vectors[tuple(map(int, prompt.split()))] for prompt in text.prompts()]
    text.remember(EncodedPrompts(torch.stack(read), 10.0, 0.0))
    pairs = torch.cartesian_prod(torch.arange(attributes), torch.arange(objects))
    found = text(images)
    logits = sum_by_pair(*found[:2], pairs) + text.interaction(found, pairs)
    return text, logits, 10 * normalize(images) @ vectors.flatten(0, 1).T


def test_a_small_vocabulary_keeps_every_logit():
    torch.testing.assert_close(*nearly_additive(4, 5, most_prompts=20)[1:])


def test_a_large_vocabulary_reads_a_bounded_sample():
    text, logits, true = nearly_additive(30, 40, most_prompts=200)
    assert 150 < len(text.prompts()) <= 200
    assert (logits - true).var() < 0.12 * true.var(1).mean()


def test_wanted_pairs_of_a_large_vocabulary_keep_their_logits():
    wanted = torch.tensor([[0, 3], [7, 7], [29, 1]])
    text, logits, true = nearly_additive(30, 40, most_prompts=200, wanted=wanted)
    codes = wanted[:, 0] * 40 + wanted[:, 1]
    torch.testing.assert_close(logits[:, codes], true[:, codes])
    assert {prompt.split()[1] for prompt in text.prompts()} == set(map(str, range(40)))


def test_braces_in_a_label_stay_text():
    text = PairPrompts(([["{object}"]], [["\\1 {x}"]]), ["{attribute}, {object} {y}"], 4, 10)
    assert text.prompts() == ["{object}, \\1 {x} {y}"]
