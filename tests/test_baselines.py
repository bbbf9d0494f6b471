"""What is particular to each baseline."""

from dataclasses import replace

import pytest
import torch
from method_parts import SEEN, VOCABULARY, build, random_batch
from torch.nn.functional import normalize, one_hot

from pairsight import InputError
from pairsight.backbones.adapters import Adapter
from pairsight.backbones.image_tower import PIXELS
from pairsight.core.batch import Batch, ImageFeatures
from pairsight.data.name_lists import read_pair_scores
from pairsight.experiments.grid import load_grid
from pairsight.nn.concepts import other_labels
from pairsight.nn.independence import conditional_hsic, normalised_hsic
from pairsight.recipes.resolving import load_recipe
from pairsight.scoring import spooling
from pairsight.scoring.bank import PrototypeBank, select
from pairsight.training.optimisation import build_optimiser, rate_factor

PAIRS = torch.from_numpy(VOCABULARY.all_pairs())


@pytest.fixture
def parts(tiny_settings):
    def make(name, **changes):
        network = build(name, tiny_settings[name] | changes)
        return network.method, random_batch(network.tower.width)

    return make


def scores(method, features):
    bank = PrototypeBank(method, VOCABULARY.all_pairs())
    return next(bank.rows(bank.embed([features])))[1]


def trained_names(module):
    return {name for name, parameter in module.named_parameters() if parameter.requires_grad}


def test_negatives_are_every_other_label():
    torch.manual_seed(0)
    assert set(other_labels(torch.full((200,), 2), 4).tolist()) == {0, 1, 3}


@torch.no_grad()
def test_redwine_starts_from_svms_that_tell_their_concepts_apart(parts):
    method, batch = parts("redwine", svm_costs=[0.01, 1.0])
    labels = torch.stack([batch.attributes, batch.objects], 1)
    method.preview(batch.features.pooled, labels)
    assert (batch.features.pooled @ method.svms.objects.T).argmax(1).equal(batch.objects)


@torch.no_grad()
def test_labelembed_scores_by_squared_distance(parts):
    method, batch = parts("labelembed")
    points = method.embed_images(batch.features, {})["pair"]
    expected = -(points[:, None] - method.embed_pairs({}, PAIRS)).square().sum(2)
    torch.testing.assert_close(scores(method, batch.features), expected)


@torch.no_grad()
@pytest.mark.parametrize("name", ["labelembed", "attrop"])
def test_plain_distances_can_be_selected(parts, name):
    method, batch = parts(name, plain_distance=True)
    points = method.embed_images(batch.features, {})["pair"]
    expected = -(points[:, None] - method.embed_pairs({}, PAIRS)).norm(dim=2)
    torch.testing.assert_close(scores(method, batch.features), expected)


@torch.no_grad()
def test_attrops_antonym_should_undo_its_attribute(parts):
    method, batch = parts("attrop", antonyms=[["new", "old"]], antonym_weight=3)
    method.operators[0] *= 2
    squares = method.embed_images(batch.features, {})["pair"].square().sum(1)
    # New images give f against f / 2, and old ones 2 f against f.
    gaps = torch.cat([squares[batch.attributes == 0] / 4, squares[batch.attributes == 1]])
    torch.testing.assert_close(method.losses(batch)["antonym"], 3 * gaps.mean())
    assert method._antonym_loss(torch.ones(2, 24), torch.tensor([2, 3])) == 0
    method.operators[1] /= 2
    assert method.losses(batch)["antonym"] == pytest.approx(0, abs=1e-8)
    with pytest.raises(InputError, match=r"'nwe'.*'new'"):
        parts("attrop", antonyms=[["nwe", "old"]])


def test_attrop_applies_each_attributes_matrix_at_a_tenth_of_the_rate(tiny_settings):
    network = build("attrop", tiny_settings["attrop"] | {"inverse": 1.0})
    method, batch = network.method, random_batch(network.tower.width)
    assert method.losses(batch)["commutative"] == 0  # Identities commute.
    torch.nn.init.normal_(method.operators)
    expected = torch.stack([(method.operators[a] @ method.objects[o]).relu() for a, o in PAIRS])
    torch.testing.assert_close(method.embed_pairs({}, PAIRS), expected)
    assert min(method.losses(batch).values()) > 0
    groups = build_optimiser(network, load_recipe("attrop").training).param_groups
    assert [g["lr"] for g in groups if g["params"][0] is method.operators] == [pytest.approx(1e-5)]


@torch.no_grad()
def test_tmn_treats_all_pairs_alike_until_its_gates_learn(parts):
    method, batch = parts("tmn")
    assert scores(method, batch.features).std(1).max() < 1e-6
    torch.nn.init.normal_(method.gating[-1].weight)
    assert scores(method, batch.features).std(1).min() > 1e-4


@torch.no_grad()
def test_tmn_can_draw_negatives_for_each_image(parts):
    method, batch = parts("tmn", negatives=20, negatives_per_image=True)
    torch.nn.init.normal_(method.gating[-1].weight)
    table = method.score(
        method.embed_images(batch.features, {}), method.embed_pairs({}, method.seen_pairs), None
    )
    torch.manual_seed(0)
    drawn = other_labels(batch.pairs[:, None].repeat(1, 20), len(SEEN))
    counts = one_hot(drawn, len(SEEN)).sum(1) + one_hot(batch.pairs)
    expected = torch.nn.functional.cross_entropy(table + counts.log(), batch.pairs)
    torch.manual_seed(0)
    torch.testing.assert_close(method.losses(batch)["pair"], expected)


def test_tmn_can_freeze_its_words_and_speed_up_its_gates(tiny_settings):
    network = build("tmn", tiny_settings["tmn"] | {"gating_rate_scale": 100, "freeze_words": True})
    groups = build_optimiser(network, load_recipe("tmn").training).param_groups
    (fast,) = (group["params"] for group in groups if group["lr"] == pytest.approx(1e-2))
    assert set(fast) == set(network.method.gating.parameters())
    assert not trained_names(network.method.words)


@torch.no_grad()
def test_causals_divisor_can_be_dropped(parts):
    (usual, batch), (undivided, _) = parts("causal"), parts("causal", undivided_score=True)
    torch.testing.assert_close(
        scores(undivided, batch.features), 1001 * scores(usual, batch.features)
    )


@torch.no_grad()
def test_symnet_reads_attributes_from_moving_distances(parts):
    method, batch = parts("symnet")
    f = method.image(batch.features.pooled[0])
    moves = [(method.remove(f, w) - f).norm() - (method.add(f, w) - f).norm() for w in method.words]
    expected = torch.stack(moves).softmax(0).outer(method.object(f).softmax(0)).flatten()
    torch.testing.assert_close(scores(method, batch.features)[0], expected)


def test_causal_penalises_dependence_on_both_sides(parts):
    x, y, groups = torch.randn(9, 3), torch.randn(9, 2), torch.tensor([0] * 5 + [1] * 3 + [2])
    expected = 0
    for rows in (slice(5), slice(5, 8)):
        size = len(x[rows])
        centring = torch.eye(size) - 1 / size
        expected += (x[rows] @ x[rows].T @ centring @ y[rows] @ y[rows].T @ centring).trace() / (
            size - 1
        ) ** 2
    torch.testing.assert_close(conditional_hsic(x, y, groups, 4), expected / 4)
    method, batch = parts("causal", independence=0.0)
    losses = method.losses(batch)
    assert min(losses["attribute independence"], losses["object independence"]) > 0


def dense_graph(graph, weights):
    """Two convolutions with the whole adjacency matrix."""
    links = torch.eye(8 + len(graph.pairs))
    for node, ((a, o), weight) in enumerate(zip(graph.pairs, weights, strict=True), 8):
        links[node, a] = links[node, 4 + o] = 1
        links[a, node] = links[4 + o, node] = links[a, 4 + o] = links[4 + o, a] = weight
    links /= links.sum(1, keepdim=True)
    words = graph.words
    nodes = torch.cat([words.attributes, words.objects, sum(words(graph.pairs).chunk(2, 1)) / 2])
    return graph.second(links @ graph.first(links @ nodes).relu())


@torch.no_grad()
def test_cge_equals_dense_graph_convolutions(parts):
    method, _ = parts("cge")
    expected = normalize(dense_graph(method.graph, [1] * len(SEEN))[8:], dim=1)
    torch.testing.assert_close(
        method.embed_pairs(method.embed_concepts(), method.seen_pairs), expected
    )


@torch.no_grad()
def test_co_cge_weights_its_graph_by_feasibility(parts):
    method, _ = parts("co-cge/open")
    method.begin_epoch(1)
    weights = method.margins.scores.clamp(0, 1)
    assert ((weights > 0) & (weights < 1)).any()
    expected = dense_graph(method.graph, weights)
    torch.testing.assert_close(torch.cat(method.primitive_vectors()), expected[:8])
    torch.testing.assert_close(
        method.embed_pairs(method.embed_concepts(), PAIRS), normalize(expected[8:], dim=1)
    )


@torch.no_grad()
def test_compcos_brings_in_unseen_pairs_after_an_epoch_with_a_margin(parts):
    (closed, batch), (method, _) = parts("compcos"), parts("compcos/open", ramp_epochs=4)
    torch.testing.assert_close(method.losses(batch), closed.losses(batch))
    method.begin_epoch(1)
    margins = method.margins.scores.nan_to_num(posinf=0) / 4
    logits = 50 * (scores(method, batch.features) - margins)
    expected = torch.nn.functional.cross_entropy(logits, 4 * batch.attributes + batch.objects)
    torch.testing.assert_close(method.losses(batch)["pair"], expected)


@torch.no_grad()
def test_protoprop_equals_dense_symmetric_propagation(parts):
    method, _ = parts("protoprop")
    links = torch.eye(8 + len(SEEN))
    for node, (a, o) in enumerate(SEEN, 8):
        links[node, a] = links[a, node] = links[node, 4 + o] = links[4 + o, node] = 1
    links /= links.sum(1).outer(links.sum(1)).sqrt()
    nodes = torch.cat([*(head.prototypes for head in method.heads), torch.zeros(len(SEEN), 24)])
    expected = method.second(links @ method.first(links @ nodes))[8:]
    torch.testing.assert_close(method.embed_pairs({}, method.seen_pairs), expected)


def test_normalised_hsic_equals_the_trace_formula_and_sees_a_curve():
    torch.manual_seed(0)
    x, unrelated = torch.randn(2, 200, 1, dtype=torch.float64)
    centring = torch.eye(200, dtype=torch.float64) - 1 / 200

    def hsic(*both):
        distances = [(values - values.T).square() for values in both]
        first, second = (torch.exp(-d / (2 * d.median() ** 2)) for d in distances)
        return (first @ centring @ second @ centring).trace()

    expected = hsic(x, x**2) / (hsic(x, x) * hsic(x**2, x**2)).sqrt()
    torch.testing.assert_close(normalised_hsic(x, x**2), expected)
    assert normalised_hsic(x, unrelated) < 0.1 < 0.3 < normalised_hsic(x, x**2)


@torch.no_grad()
def test_kg_sp_multiplies_probabilities_and_takes_a_users_table(parts, tmp_path):
    method, batch = parts("kg-sp")
    table = scores(method, batch.features)[0].view(4, 4)
    torch.testing.assert_close(table, table.sum(1).outer(table.sum(0)))
    (tmp_path / "scores.csv").write_text(
        "object;attribute;score\nCar;new;0,5\nbag;old;-1\ncat;old;9"
    )
    assert read_pair_scores(tmp_path / "scores.csv", VOCABULARY).tolist() == [-1, 0.5] + [-1] * 14


@torch.no_grad()
def test_canet_conditions_attributes_on_the_predicted_object(parts):
    method, batch = parts("canet")
    before = method.embed_images(batch.features, {})
    method.words.objects *= 30  # Cosines, and so the predicted objects, stay as they are.
    after = method.embed_images(batch.features, {})
    torch.testing.assert_close(after["object"], before["object"])
    assert not after["attribute"].allclose(before["attribute"], atol=1e-3)


def test_scen_contrast_is_lowest_when_points_follow_their_own_label(parts):
    method, _ = parts("scen")
    own, other = PAIRS.repeat(4, 1).T
    torch.manual_seed(0)
    assert (
        method._contrast(torch.eye(4)[own], own, other)
        < method._contrast(torch.eye(4)[other], own, other) / 4
    )


@torch.no_grad()
def test_scen_can_contrast_with_partners_from_outside_the_batch(parts):
    method, batch = parts("scen", contrast_partners=True)
    assert method.needs(method.settings).partners
    spaces, partners = method.spaces(batch.features), (batch.same_attribute, batch.same_object)
    found, expected = partners[0].found & partners[1].found, 0
    for kind, (near, far) in {"attribute": partners, "object": partners[::-1]}.items():
        triplets = (spaces[kind][rows][found] for rows in (slice(12), near.rows, far.rows))
        expected += 51 * 10 * torch.nn.functional.triplet_margin_loss(*triplets) / 12
    losses = method.losses(batch)
    torch.testing.assert_close(losses["contrast"], expected)
    labels = batch.attributes[:12], batch.objects[:12], batch.pairs[:12]
    alone = Batch(ImageFeatures(batch.features.pooled[:12]), *labels, 12)
    torch.testing.assert_close(losses["pair"], method.losses(alone)["pair"])


@torch.no_grad()
def test_hpls_primitive_losses_can_be_weighted(parts):
    method, batch = parts("hpl")
    usual, weighted = method.losses(batch), parts("hpl", primitive_weight=0.5)[0].losses(batch)
    assert [weighted[k] / usual[k] for k in ("attribute", "object", "pair")] == [0.5, 0.5, 1]


def test_csp_learns_the_names_and_coop_the_prefix(parts):
    assert trained_names(parts("csp")[0]) == {"names.attributes", "names.objects"}
    assert trained_names(parts("coop")[0]) == {"prefix"}


@torch.no_grad()
def test_hpl_runs_from_csp_to_the_primitives_alone(parts):
    features = ImageFeatures(torch.randn(3, 24))
    torch.testing.assert_close(
        scores(parts("hpl", alpha=0.0)[0], features), scores(parts("csp")[0], features)
    )
    table = scores(parts("hpl", alpha=1.0)[0], features)[0].view(4, 4)
    torch.testing.assert_close(
        table - table[:1], (table[:, :1] - table[0, 0]).expand(4, 4), atol=1e-4, rtol=0
    )


@torch.no_grad()
def test_troikas_prompts_follow_the_tokens_and_its_adapters_the_residual_stream(tiny_settings):
    network = build("troika", tiny_settings["troika"])
    pooled, (first, second) = torch.randn(2, 24), torch.randn(2, 2, 5, 24)
    found = [scores(network.method, ImageFeatures(pooled, tokens)) for tokens in (first, second)]
    assert not found[0].allclose(found[1], atol=1e-2)

    block, adapters = network.tower.encoder.blocks()[-1], network.tower.adapters
    for parameter in adapters.parameters():
        torch.nn.init.normal_(parameter)
    (*_, beside_attention, beside_mlp), u = adapters.sets["image"], torch.randn(2, 5, 32)
    middle = u + block.self_attn(block.layer_norm1(u))[0] + 0.1 * beside_attention(u)
    expected = middle + block.mlp(block.layer_norm2(middle)) + 0.1 * beside_mlp(middle)
    with adapters.using("image"):
        torch.testing.assert_close(block(u, None), expected)
    training = load_recipe("troika").training
    assert [rate_factor(training, step, 150) for step in (49, 50, 100)] == [1, 0.5, 0.25]


@torch.no_grad()
def test_troika_can_normalise_its_tokens_again_for_each_branch(parts):
    method, _ = parts("troika", repeat_token_norm=True)
    norm, concepts = method.token_norm, method.embed_concepts()
    torch.nn.init.normal_(norm.weight)
    pooled, tokens = torch.randn(2, 24), torch.randn(2, 5, 24)
    images = method.embed_images(ImageFeatures(pooled, tokens), concepts)
    torch.testing.assert_close(images["tokens"], norm(tokens))
    for kind, seen in {"attribute": norm(norm(tokens)), "object": norm(norm(norm(tokens)))}.items():
        expected = method._logits(method.heads[kind](pooled), seen, concepts[kind])
        torch.testing.assert_close(images[kind], expected)


@torch.no_grad()
def test_cailas_adapters_can_start_at_random_in_both_towers(parts):
    method, _ = parts("caila", random_adapters=True)
    hidden = torch.randn(3, 32)
    for tower in (method.text, method.mixture):
        for adapter in (module for module in tower.modules() if isinstance(module, Adapter)):
            inner = hidden @ adapter[0].weight.T
            expected = (inner * (1.702 * inner).sigmoid()) @ adapter[2].weight.T
            assert expected.abs().max() > 0.01
            torch.testing.assert_close(adapter(hidden), expected)


def test_cailas_donors_can_have_any_other_label(parts):
    method, batch = parts("caila", shift=1.0, any_donor=True)
    draws = [method.shifted_rows(batch) for _ in range(10)]
    attribute, object_, pair = map(torch.cat, zip(*draws, strict=True))
    shifted = torch.stack([batch.attributes[attribute], batch.objects[object_]], 1)
    assert shifted.equal(method.seen_pairs[batch.pairs[pair]])
    own = torch.arange(12).repeat(10)
    assert ((attribute == own) | (object_ == own)).all()
    assert (batch.objects[attribute] != batch.objects[own]).any()
    assert (batch.attributes[object_] != batch.attributes[own]).any()


@pytest.mark.parametrize("selected", [False, True])
def test_caila_can_train_its_first_norm_and_spare_its_prefix(tiny_settings, selected):
    changes = {"tune_first_norm": selected, "freeze_prefix": selected, "tuned_blocks": 0}
    network, batch = build("caila", tiny_settings["caila"] | changes), random_batch(1)
    features = network.tower({PIXELS: torch.randint(256, (len(batch.pairs), 32, 32, 3)).byte()})
    sum(network.method.losses(replace(batch, features=features)).values()).backward()
    assert (network.tower.encoder.model.pre_layrnorm.weight.grad is not None) == selected
    assert any("pre_layrnorm" in name for name in network.trained_state()) == selected
    text = network.method.text.encoder
    moved = text.model.get_input_embeddings().weight.grad.any(1)
    # Tokens are letters. The last of the prefix is an "a" that ends a word, which no name has, and
    # the "w" of "wet" comes only straight after it.
    assert moved[text.token_ids("a")[0]] != selected
    assert moved[text.token_ids("wet")[0]]


def test_cailas_first_norm_cannot_train_below_frozen_blocks(parts):
    with pytest.raises(InputError, match="tuned_blocks=0"):
        parts("caila", tune_first_norm=True)


@torch.no_grad()
def test_caila_starts_as_clip_and_shifts_to_seen_pairs(tiny_settings):
    pixels = {PIXELS: torch.randint(256, (2, 32, 32, 3)).byte()}
    # With every block tuned, no tokens are rounded as the cache rounds them.
    network = build("caila", tiny_settings["caila"] | {"shift": 1.0, "backbone.tuned_blocks": 0})
    plain = build("csp", tiny_settings["csp"]).tower(pixels).pooled
    for found in network.method.spaces(network.tower(pixels)).values():
        torch.testing.assert_close(found, plain, atol=1e-5, rtol=0)
    batch = random_batch(1)
    attribute, object_, pair = network.method.shifted_rows(batch)
    shifted = torch.stack([batch.attributes[attribute], batch.objects[object_]], 1)
    assert shifted.equal(network.method.seen_pairs[batch.pairs[pair]])
    assert (batch.pairs[pair] != batch.pairs[:12]).any()


DUAL_ROWS = {row.label: row for row in load_grid("i2cd-1-cpu")[0].rows}
DUAL_ENCODERS = ["clip", "dual-siglip2"]


def table_network(label, folder, **changes):
    """A row of `i2cd-1-cpu` on a tiny model, with a batch of pixels."""
    row = DUAL_ROWS[label]
    changes |= {"backbone.name": folder, "backbone.size": [32, 32], "token_fraction": 1.0}
    if label == "I2CD":
        changes |= {"flow_blocks": 1, "normalise": False}
    network = build(row.recipe, load_grid("i2cd-1-cpu")[0].overrides(row) | changes)
    return network, torch.randint(256, (len(random_batch(1).pairs), 32, 32, 3)).byte()


def own_outputs(folder, tower, pixels, texts):
    """Return the model as transformers runs it, and its features of images and of texts."""
    import transformers

    model = transformers.AutoModel.from_pretrained(folder)
    padding = {"padding": "max_length", "max_length": 64, "return_tensors": "pt"}
    ids = transformers.AutoTokenizer.from_pretrained(folder)(texts, **padding)["input_ids"]
    images = ((pixels - tower.mean) / tower.std).permute(0, 3, 1, 2)
    found = model.get_image_features(images), model.get_text_features(ids)
    return model, *(output.pooler_output for output in found)


@torch.no_grad()
@pytest.mark.parametrize("model", DUAL_ENCODERS)
@pytest.mark.parametrize("label", DUAL_ROWS)
def test_each_row_starts_from_the_dual_encoders_own_logits(models, label, model):
    network, pixels = table_network(label, models[model])
    method, names = (
        network.method,
        [(VOCABULARY.attributes[a], VOCABULARY.objects[o]) for a, o in PAIRS],
    )
    templates = ["a photo of {0} {1}"]
    if label == "CAILA":
        templates = ["a photo of a {0} {1}", "a photo of a {0} object", "a photo of a {1}"]
    if label == "HPL":
        templates += ["a photo of {0} thing", "a photo of the {1}"]
    texts = [template.format(*pair) for template in templates for pair in names]
    own, images, texts = own_outputs(models[model], network.tower, pixels, texts)
    texts = texts.unflatten(0, (len(templates), -1))
    texts = normalize(texts.sum(0, True) if label == "CAILA" else texts, dim=2)
    cosines, scale = normalize(images) @ texts.mean(0).T, own.logit_scale.exp()

    concepts = method.embed_concepts()
    embedded = method.embed_images(network.tower({PIXELS: pixels}), concepts)
    found = method.score(embedded, method.embed_pairs(concepts, PAIRS), PAIRS)
    if label == "Troika":
        attributes, objects = (embedded[kind].softmax(1) for kind in ("attribute", "object"))
        found -= (attributes[:, :, None] * objects[:, None]).flatten(1)
    if label == "Zero-shot":
        found -= getattr(own, "logit_bias", 0)
    scale = {"HPL": 1.5 * scale, "CAILA": 1, "I2CD": 5}.get(label, scale)
    # Cached tokens are rounded to half precision.
    torch.testing.assert_close(found / scale, cosines, atol=1e-3, rtol=0)


@pytest.mark.parametrize("label", [label for label in DUAL_ROWS if label != "Zero-shot"])
def test_held_prompts_get_the_plain_gradients_on_siglip(models, label):
    gradients = []
    for period in (1, 2):
        network, pixels = table_network(label, models["dual-siglip2"], prompt_period=period)
        trained = {k: p for k, p in network.train().named_parameters() if p.requires_grad}
        for parameter in trained.values():
            parameter.data += 0.01 * torch.randn_like(parameter)  # Zeros would stop gradients.
        for step in range(2):
            assert step == 0 or any(p.grad is None for p in trained.values()) == (period == 2)
            batch = replace(random_batch(1), features=network.tower({PIXELS: pixels + step}))
            sum(network.method.losses(batch).values()).backward()
        gradients.append({name: parameter.grad for name, parameter in trained.items()})
        assert all(gradient.any() for gradient in gradients[-1].values())
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@torch.no_grad()
@pytest.mark.parametrize("model", DUAL_ENCODERS)
def test_learned_words_start_as_the_plain_ones(tiny_settings, models, model):
    changes = {"backbone.name": models[model], "text.aliases": {"new": "x", "bag": "y"}}
    method = build("csp", tiny_settings["csp"] | changes).method
    encoder = method.text.encoder
    # The tiny SigLIP 2 has a token for the space, which a name's one vector averages in.
    words = [encoder.embed(encoder.word_ids(name)).mean(0, True) for name in "xy"]
    opening = encoder.embed(encoder.opening + encoder.token_ids("a photo of"))
    vectors = torch.cat([opening, *words, encoder.embed(encoder.closing)])
    ids = torch.full((1, 64), encoder.tokenizer.pad_token_id)
    ids[0, : len(vectors) - 1] = 0
    found = method.embed_pairs({}, PAIRS[:1])
    encoder.model.get_input_embeddings().register_forward_hook(
        lambda _table, _ids, rest: torch.cat([vectors[None], rest[:, len(vectors) :]], 1)
    )
    expected = encoder.output_layer() if model == "clip" else torch.nn.Identity()
    torch.testing.assert_close(found, normalize(expected(encoder.model(ids).pooler_output)))


@torch.no_grad()
def test_troika_can_start_from_its_prompts_at_full_width(parts):
    method, _ = parts("troika", identity_start=True)
    points, prompts = torch.randn(2, 24), method.embed_pairs({}, PAIRS)
    found = method._logits(points, torch.randn(2, 5, 24), prompts)
    torch.testing.assert_close(found, 100 * normalize(points) @ prompts.T, atol=1e-4, rtol=0)


@torch.no_grad()
def test_many_tokens_wait_in_a_file_and_are_scored_a_few_at_a_time(parts, monkeypatch):
    method, _ = parts("troika")
    batches = [ImageFeatures(torch.randn(30, 24), torch.randn(30, 17, 24)) for _ in range(3)]
    bank, sizes, score = PrototypeBank(method, VOCABULARY.all_pairs()), [], method.score
    held = bank.embed(batches)
    expected = score(held, bank.prototypes, PAIRS)
    monkeypatch.setattr(spooling, "MOST_BYTES_HELD", batches[0].tokens.nbytes)
    monkeypatch.setattr(
        method, "score", lambda own, *rest: sizes.append(len(own["tokens"])) or score(own, *rest)
    )
    images = bank.embed(batches)
    torch.testing.assert_close(next(bank.rows(images))[1], expected, atol=1e-4, rtol=0)
    assert sizes == [32, 32, 26]
    chosen = torch.arange(90) % 9 > 0
    torch.testing.assert_close(select(images, chosen), {k: v[chosen] for k, v in held.items()})
    # Torch cannot resize memory that it does not own.
    owned = [
        own["tokens"].untyped_storage().resizable()
        for own in (held, images, select(images, chosen))
    ]
    assert owned == [True, False, False]


@pytest.mark.parametrize(
    ("name", "changes", "remedy"),
    [
        ("csp", {"prompt_period": 2}, "method.dropout=0"),
        ("csp", {"prompt_gain": 2}, "needs method.prompt_layers"),
        ("coop", {"prompt_period": 3, "training.accumulate": 2}, "multiple of training.accumulate"),
        ("caila", {"prompt_layers": 1}, "method.tune_tokens=false"),
        ("i2cd", {"prompt_layers": 1}, "method.prompt_layers=0"),
    ],
)
def test_an_economy_that_cannot_hold_is_refused(parts, name, changes, remedy):
    with pytest.raises(InputError, match=remedy):
        parts(name, **changes)


def test_caila_on_siglip_trains_its_pooling_head_and_has_no_first_norm(tiny_settings, models):
    settings = tiny_settings["caila"] | {"backbone.name": models["dual-siglip2"]}
    assert "encoder.model.head.probe" in trained_names(build("caila", settings).tower)
    with pytest.raises(InputError, match="tune_first_norm=false"):
        build("caila", settings | {"tune_first_norm": True})
