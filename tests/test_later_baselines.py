"""OADis, CoT, ADE, DRANet and ProLT, against slow loops that follow their formulas."""

from dataclasses import replace
from itertools import permutations

import pytest
import torch
from method_parts import SEEN, VOCABULARY, build, random_batch
from torch.nn.functional import avg_pool2d, cosine_similarity, cross_entropy, normalize

from pairsight import InputError
from pairsight.backbones.image_tower import PIXELS
from pairsight.core.batch import Batch, ImageFeatures
from pairsight.methods.baselines.oadis import compare
from pairsight.model.network import Network
from pairsight.nn.transport import exact_plans, sinkhorn_plans
from pairsight.recipes.resolving import load_recipe

PAIRS = torch.from_numpy(VOCABULARY.all_pairs())
# 4 x 6 patches, so that swapping rows and columns shows.
OBLONG = {"backbone.size": [32, 48]}


@pytest.fixture
def parts(tiny_settings):
    def make(name, **changes):
        recipe = load_recipe(name, tiny_settings[name] | OBLONG | changes)
        torch.manual_seed(0)
        network = Network(recipe, VOCABULARY, candidates=VOCABULARY.all_pairs())
        batch, blank = random_batch(network.tower.width), {PIXELS: network.tower.blank()}
        if (tokens := network.tower(blank).tokens) is not None:
            tokens = torch.randn(len(batch.pairs), *tokens.shape[1:])
        # Scales of 1 and shifts of 0 would hide a term that is left out.
        for parameter in network.method.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        return network.method, replace(batch, features=replace(batch.features, tokens=tokens))

    return make


def test_oadis_pools_each_map_by_its_likeness_to_the_other():
    own, theirs = maps = torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(0))
    expected = torch.zeros(3, 3)
    for k in range(5):
        expected[0] += (10 * cosine_similarity(own, theirs[k, None])).softmax(0) @ own / 5
        expected[1] += (10 * cosine_similarity(theirs, own[k, None])).softmax(0) @ theirs / 5
        expected[2] += (-10 * cosine_similarity(theirs, own[k, None])).softmax(0) @ theirs / 5
    torch.testing.assert_close(torch.cat(compare(maps, torch.tensor([1]))), expected)


@torch.no_grad()
def test_oadis_invents_the_pair_that_its_partners_do_not_share(parts):
    method, batch = parts("oadis")
    maps, terms = method._maps(batch.features), {"seen": [], "unseen": []}
    lists = {"seen": list(SEEN), "unseen": [p for p in map(tuple, PAIRS.tolist()) if p not in SEEN]}
    for image in (batch.same_attribute.found & batch.same_object.found).nonzero()[:, 0]:
        halves, label = [], []
        for partners, layer, labels in (
            (batch.same_object, method.attribute, batch.attributes),
            (batch.same_attribute, method.object, batch.objects),
        ):
            rows = torch.stack([image, partners.rows[image]])
            halves.append(layer(compare(maps[rows], torch.tensor([1])).their_different))
            label.append(int(labels[rows[1]]))
        kind = "seen" if tuple(label) in SEEN else "unseen"
        prototypes = method.embed_pairs({}, torch.tensor(lists[kind]))
        logits = 20 * cosine_similarity(method.recomposer(torch.cat(halves, 1)), prototypes)
        terms[kind].append(-logits.log_softmax(0)[lists[kind].index(tuple(label))])
    losses = method.losses(batch)
    assert terms["unseen"]
    for kind, values in terms.items():
        expected = 0.05 * float(sum(values)) / max(len(values), 1)
        assert float(losses[f"invented {kind}"]) == pytest.approx(expected, rel=1e-4)


@torch.no_grad()
def test_a_cot_expert_gates_channels_and_then_places(parts):
    method, batch = parts("cot")
    expert, tokens, objects = method.experts[0], batch.features.tokens[:3, 0], torch.randn(3, 24)
    for own, object_, found in zip(tokens, objects, expert(tokens, objects), strict=True):
        patches = own[1:].T.reshape(-1, 4, 6)
        gates = expert.channels(torch.cat([object_, patches.mean((1, 2))])).sigmoid()
        gated = patches * gates[:, None, None]
        planes = torch.stack([object_.mean().expand(4, 6), gated.mean(0)])
        places = expert.places(planes[None])[0].sigmoid()
        torch.testing.assert_close(found, (patches + gated * places).mean((1, 2)))


def test_cot_draws_an_objects_other_attributes_in_inverse_proportion_to_their_counts(parts):
    method, batch = parts("cot")
    method.counts = torch.tensor([400.0, 10, 40, 1])
    pairs = torch.arange(4).repeat_interleave(method.counts.long())
    objects = (pairs == 3).long()
    drawn = pairs[method._rare_partners(Batch(batch.features, pairs, objects, pairs, len(pairs)))]
    assert (drawn[:400].bincount() / 400).tolist() == pytest.approx([0, 0.8, 0.2], abs=0.06)
    assert drawn[-1] == 3


def test_cots_second_phase_mixes_in_some_steps_and_freezes_the_backbone(parts):
    method, batch = parts("cot")
    features = batch.features.pooled.requires_grad_(), batch.features.tokens.requires_grad_()
    batch = replace(batch, size=len(batch.pairs))
    for epoch, is_second in ((1, False), (2, True)):
        method.begin_epoch(epoch)
        steps = [method.losses(batch) for _ in range(8)]
        assert {"mixed" in losses for losses in steps} == {False, is_second}
        gradients = torch.autograd.grad(sum(steps[0].values()), features, allow_unused=True)
        assert [gradient is None for gradient in gradients] == [is_second] * 2


@torch.no_grad()
@pytest.mark.parametrize(("tune", "blocks"), [("none", 0), ("weights", 2), ("weights", 0)])
def test_lower_blocks_tokens_are_the_models_own(tiny_settings, models, tune, blocks):
    changes = {"backbone.name": models["vit"], "tune": tune, "tuned_blocks": blocks}
    tower = build("cot", tiny_settings["cot"] | changes).tower
    pixels, model = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8), tower.encoder.model
    scaled = ((pixels - tower.mean) / tower.std).permute(0, 3, 1, 2)
    states = model(scaled, output_hidden_states=True).hidden_states
    expected = model.layernorm(torch.stack(states[1:3], 1))
    torch.testing.assert_close(tower({PIXELS: pixels}).tokens, expected, atol=5e-3, rtol=0)
    assert "hidden3" not in tower.taps


def whole_attention(block, asking, asked):
    """Return one image's attention to another, summed over heads, and the block's output."""
    layers = (block.queries, asking), (block.keys, asked), (block.values, asked)
    heads = zip(*(layer(block.norm(tokens)).chunk(2, 1) for layer, tokens in layers), strict=True)
    weights, read = zip(
        *(((w := (q @ k.T / 4).softmax(1)), w @ v) for q, k, v in heads), strict=True
    )
    tokens = asking + block.output(torch.cat(read, 1))
    return sum(weights), normalize(block.head(tokens + block.mlp(tokens))[0], dim=0)


@torch.no_grad()
def test_ades_losses_are_those_of_whole_blocks(parts):
    method, batch = parts("ade", exact_transport=True)
    tokens, block, entropies, gaps = batch.features.tokens, method.attribute, [], []

    def pooled(values):
        return avg_pool2d(values[:, 1:].reshape(-1, 4, 6), 2).flatten(1)

    def transport(own, theirs):
        there, back = (whole_attention(block, *both)[0] for both in ((own, theirs), (theirs, own)))
        gains = (pooled(pooled(there).T).T + pooled(pooled(back).T)) / 2
        shares = (
            pooled(attention[:1]) / pooled(attention[:1]).sum() for attention in (back, there)
        )
        masses = (6 * (share + 1e-5) / (share + 1e-5).sum() for share in shares)
        return (exact_plans(gains[None], *masses) * gains).sum()

    right, wrong = batch.same_attribute, batch.same_object
    for image in range(batch.size):
        own, theirs = tokens[image], tokens[right.rows[image]]
        for both in ((own, theirs), (theirs, own)):
            cosines = normalize(method.words.attributes) @ whole_attention(block, *both)[1]
            entropies.append(cross_entropy(50 * cosines, batch.attributes[image]))
        if right.found[image] and wrong.found[image]:
            gaps.append(transport(own, tokens[wrong.rows[image]]) - transport(own, theirs))
    losses = method.losses(batch)
    torch.testing.assert_close(losses["attribute"], sum(entropies) / batch.size)
    torch.testing.assert_close(losses["attribute transport"], sum(gaps) / len(gaps))


def test_transport_plans_gain_as_much_as_the_best_assignment():
    gains, ones = torch.rand(6, 4, 4, generator=torch.Generator().manual_seed(0)), torch.ones(6, 4)
    best = torch.stack([gains[:, range(4), order].sum(1) for order in permutations(range(4))])
    for solve, tolerance in ((exact_plans, 1e-5), (sinkhorn_plans, 0.03)):
        gained = (solve(gains, ones, ones) * gains).sum((1, 2))
        torch.testing.assert_close(gained, best.amax(0), atol=0, rtol=tolerance)
    sources, targets = (normalize(masses, p=1) for masses in gains[:, :2].unbind(1))
    for solve in (exact_plans, sinkhorn_plans):
        plans = solve(gains, sources, targets)
        torch.testing.assert_close(plans.sum(2), sources, atol=0.03, rtol=0)
        torch.testing.assert_close(plans.sum(1), targets)


@torch.no_grad()
def test_dranet_attends_forwards_and_in_reverse(parts):
    method, batch = parts("dranet")
    module, local, maps = method.non_local, method.local, batch.features.tokens[0]
    mean = maps.mean(0)
    queries, keys, values = (layers(mean) for layers in module.channels)
    for side, change in enumerate((lambda w: w, lambda w: 1 - w.sigmoid())):
        weights = [change(module.keys(maps) @ query).softmax(0) for query in module.queries(maps)]
        spatial = maps + module.alphas[0] * torch.stack(weights) @ module.values(maps)
        read = torch.stack([change(query * keys).softmax(0) @ values for query in queries])
        expected = torch.cat([spatial.mean(0), mean + module.alphas[1] * read])
        torch.testing.assert_close(module(maps[None])[side][0], expected)
        gates = [(side - g.sigmoid()).abs() for g in (local.positions(maps), local.channels(mean))]
        expected = torch.cat([(maps * gates[0]).mean(0), mean * gates[1]])
        torch.testing.assert_close(local(maps[None])[side][0], expected)


def test_dranet_distils_with_the_student_first_and_spares_the_teacher(parts):
    method, batch = parts("dranet")
    images = method.embed_images(batch.features, {})
    student, teacher = images["object"], images["reversed object"]
    loss = method.losses(batch)["object distillation"]
    torch.testing.assert_close(loss, (student * (student / teacher).log()).sum(1).mean())
    loss.backward()
    assert method.object[0].weight.grad.any()
    assert method.reversed_object[0].weight.grad is None


@torch.no_grad()
def test_prolt_adjusts_its_pair_loss_by_the_last_epochs_prior(parts):
    method, batch = parts("prolt")
    pooled, totals, steps = batch.features.pooled, torch.zeros(2, len(SEEN)), ([0, 1, 2], [2, 3])
    method.begin_epoch(0)
    for rows in steps:
        labels = batch.attributes[rows], batch.objects[rows], batch.pairs[rows]
        features = ImageFeatures(pooled[rows])
        assert "pair" not in method.losses(Batch(features, *labels, len(rows)))
        cosines = method.embed_images(features, method.embed_concepts())
        for pair in set(labels[2].tolist()):
            for side, kind in enumerate(("attribute", "object")):
                totals[side, pair] += cosines[kind][:, SEEN[pair][side]].sum() / 5
    method.begin_epoch(1)
    cosines = normalize(method.image(pooled)) @ method.embed_pairs({}, method.seen_pairs).T
    logs = (10 * cosines + 1.1 * totals.log_softmax(1).sum(0)).log_softmax(1)
    expected = 0
    for own, pair in zip(logs, batch.pairs.tolist(), strict=True):
        weights = [(a == SEEN[pair][0]) + 2.0 * (o == SEEN[pair][1]) for a, o in SEEN]
        weights[pair] = 0.0
        related = own @ torch.tensor(weights) / sum(weights) if any(weights) else own[pair]
        expected -= (0.8 * own[pair] + 0.2 * related) / len(logs)
    torch.testing.assert_close(method.losses(batch)["pair"], expected)


@pytest.mark.parametrize(
    ("name", "backbone", "changes", "cause"),
    [
        ("cot", "timm-resnet", {}, "Vision Transformer"),
        ("cot", "dinov2", {"backbone.patches": 4}, "all the patches"),
        ("ade", "siglip", {}, "class token"),
        ("ade", "dinov2", {"method.heads": 5}, "method.heads must divide"),
        ("dranet", "dinov2", {"method.channel_groups": 5}, "method.channel_groups must divide"),
    ],
)
def test_an_unfit_backbone_is_refused(train_tiny, models, tmp_path, name, backbone, changes, cause):
    with pytest.raises(InputError, match=cause):
        train_tiny(tmp_path / "run", name, changes | {"backbone.name": models[backbone]})
