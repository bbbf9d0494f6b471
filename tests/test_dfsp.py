"""DFSP's formulas against slow loops."""

from dataclasses import replace

import pytest
import torch
from method_parts import SEEN, VOCABULARY, build, random_batch
from torch.nn.functional import cosine_similarity, cross_entropy, layer_norm

from pairsight import InputError
from pairsight.backbones.image_tower import PIXELS
from pairsight.scoring.bank import PrototypeBank

PAIRS = VOCABULARY.all_pairs().tolist()


def slow_block(block, tokens, keys):
    """One head, since the tiny towers are narrow."""
    attention, key_norm = block.attention, block.key_norm or block.norm
    inputs = block.norm(tokens), key_norm(keys), key_norm(keys)
    layers = zip(
        inputs, attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3), strict=True
    )
    q, k, v = (x @ weight.T + bias for x, weight, bias in layers)
    tokens = tokens + attention.out_proj((q @ k.T / q.shape[1] ** 0.5).softmax(1) @ v)
    inner = block.mlp[1](layer_norm(tokens, tokens.shape[1:]))
    return tokens + block.mlp[4](inner * (1.702 * inner).sigmoid())


def slow_logits(network, features, pairs, decomposed):
    """Return the fused and the plain logits."""
    method, pooled = network.method, network.tower.encoder.pooled
    project = method.prompts.tower.project
    tokens = {(a, o): method.prompts.pairs(torch.tensor([[a, o]]), 8)[0] for a, o in PAIRS}
    means = [
        torch.stack([tokens[a, o] for a, o in decomposed if (a, o)[side] == name]).mean(0)
        for side in (0, 1)
        for name in range(4)
    ]
    mixer = method.to_keys[0]
    keys = mixer.weight @ method.to_image_width(torch.cat(means)) + mixer.bias[:, None]
    texts = [tokens[a, o] for a, o in pairs]
    plain = torch.stack([project(t[-1]) for t in texts])
    fused = torch.stack([project(slow_block(method.text_block, t, t)[-1]) for t in texts])
    rows = []
    for v, x in zip(features.pooled, features.tokens, strict=True):
        x = slow_block(method.fusion, x, keys)
        mixed = 0.8 * v + 0.2 * pooled(slow_block(method.image_block, x, x)[None])
        both = (mixed, 0.8 * plain + 0.2 * fused), (v[None], plain)
        rows.append(torch.stack([100 * cosine_similarity(*sides) for sides in both]))
    return torch.stack(rows).unbind(1)


def photographed(network):
    batch = random_batch(1)
    pixels = torch.randint(256, (len(batch.pairs), 32, 32, 3)).byte()
    return replace(batch, features=network.tower({PIXELS: pixels}))


@torch.no_grad()
@pytest.mark.parametrize("model", ["clip", "dual-siglip2"])
def test_each_loss_against_a_slow_loop(tiny_settings, models, model):
    network = build("dfsp", tiny_settings["dfsp"] | {"backbone.name": models[model]})
    batch = photographed(network)
    fused, plain = slow_logits(network, batch.features, SEEN, SEEN)
    expected = {
        "pair": cross_entropy(fused, batch.pairs),
        "prompt": 0.1 * cross_entropy(plain, batch.pairs),
    }
    for side, kind in enumerate(["attribute", "object"]):
        means = [plain[:, [pair[side] == name for pair in SEEN]].mean(1) for name in range(4)]
        expected[kind] = 0.01 * cross_entropy(torch.stack(means, 1), getattr(batch, f"{kind}s"))
    torch.testing.assert_close(network.method.losses(batch), expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
@pytest.mark.parametrize(("over", "decomposed"), [("seen", SEEN), ("all", PAIRS)])
def test_scores_follow_the_pairs_that_are_decomposed(tiny_settings, over, decomposed):
    network = build("dfsp", tiny_settings["dfsp"] | {"decompose_over": over})
    features, bank = (
        photographed(network).features,
        PrototypeBank(network.method, VOCABULARY.all_pairs()),
    )
    ((_, scores),) = bank.rows(bank.embed([features]))
    expected = slow_logits(network, features, PAIRS, decomposed)[0]
    torch.testing.assert_close(scores, expected, atol=1e-4, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize("model", ["clip", "dual-siglip2"])
@pytest.mark.parametrize("layers", [0, 2])
def test_a_prompts_tokens_are_the_towers_own(tiny_settings, models, model, layers):
    changes = {"backbone.name": models[model], "prefix": "a", "prompt_layers": layers}
    prompts = build("dfsp", tiny_settings["dfsp"] | changes).method.prompts
    encoder, outputs = prompts.tower.encoder, []
    found = prompts.pairs(torch.tensor([[1, 2]]), 12)[0]
    words = [encoder.embed(encoder.word_ids(name)) for name in ("old", "hat")]
    words = words if layers else [vectors.mean(0, True) for vectors in words]
    opening = encoder.embed(encoder.opening + encoder.token_ids("a"))
    vectors = torch.cat([opening, *words, encoder.embed(encoder.closing)])
    padded = torch.cat([vectors, encoder.embed([encoder.tokenizer.pad_token_id] * 64)])[:64]
    encoder.model.get_input_embeddings().register_forward_hook(lambda *_: padded[None])
    encoder.layers()[-1].register_forward_hook(lambda *hooked: outputs.append(hooked[2][0]))
    encoder.model(input_ids=torch.zeros(1, 64, dtype=torch.long))
    read = len(vectors) - 1 if model == "clip" else 63
    places = [*[place for place in range(12) if place != read][:11], read]
    torch.testing.assert_close(found, outputs[0][places], atol=1e-4, rtol=0)


def test_a_tuned_image_tower_is_refused(tiny_settings):
    with pytest.raises(InputError, match=r"backbone\.tune=none"):
        build("dfsp", tiny_settings["dfsp"] | {"tune": "weights"})


@torch.no_grad()
def test_the_blocks_can_start_as_the_identity_at_full_width(tiny_settings):
    network = build("dfsp", tiny_settings["dfsp"] | {"identity_start": True})
    losses = network.method.losses(photographed(network))
    torch.testing.assert_close(0.1 * losses["pair"], losses["prompt"], atol=1e-3, rtol=0)
