import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from method_parts import SEEN, VOCABULARY, build, random_batch
from torch.nn.functional import cosine_similarity

import pairsight
from pairsight.core.devices import Workers
from pairsight.core.vocabulary import Vocabulary
from pairsight.data.batches import plan_epoch
from pairsight.data.dataset import Dataset
from pairsight.data.verification import add_digests
from pairsight.features.images import ImageSet
from pairsight.model.network import Network
from pairsight.nn.flow import ActNorm, Flow
from pairsight.recipes.resolving import load_recipe
from pairsight.scoring import bank as scoring
from pairsight.training.steps import BatchRunner

SIGMA = 0.975


@pytest.fixture
def flow():
    torch.manual_seed(0)
    flow = Flow(6, blocks=12, hidden=8).double()
    flow(3 * torch.randn(16, 6).double() + 1)
    return flow


def test_the_inverse_is_exact(flow):
    inputs = torch.randn(5, 6).double()
    torch.testing.assert_close(flow.inverse(flow(inputs)[0]), inputs)
    assert not flow(inputs)[0].allclose(inputs, atol=0.1)


def test_log_determinant_equals_the_jacobians(flow):
    inputs = torch.randn(3, 6).double()
    for row, found in zip(inputs, flow(inputs)[1], strict=True):
        jacobian = torch.autograd.functional.jacobian(lambda x: flow(x[None])[0][0], row)
        torch.testing.assert_close(found, jacobian.slogdet().logabsdet)


def test_actnorm_starts_once_and_only_in_training():
    norm, inputs = ActNorm(4), 5 * torch.randn(64, 4) + 2
    assert norm.eval()(inputs)[0].equal(inputs)
    outputs = norm.train()(inputs)[0]
    torch.testing.assert_close(
        torch.stack(torch.std_mean(outputs, 0)), torch.tensor([[1.0] * 4, [0] * 4])
    )
    assert norm(inputs + 50)[0].mean() > 5


@pytest.fixture
def parts(tiny_settings):
    def make(**changes):
        changes = {f"method.{key}": value for key, value in changes.items()}
        network = build("i2cd", tiny_settings["i2cd"] | changes)
        return network.method.double(), random_batch(network.tower.width, torch.float64)

    return make


def log_probabilities(vector, prototypes, temperature=0.1):
    return (
        torch.stack([cosine_similarity(vector, p, 0) for p in prototypes]) / temperature
    ).log_softmax(0)


@pytest.mark.parametrize("form", ["averaged", "summed", "printed"])
@torch.no_grad()
def test_each_loss_against_a_slow_loop(parts, form):
    method, batch = parts(alpha=0.7, beta=2.0, factor_loss=form, intervention="counterfactual")
    concepts, visual = method.embed_concepts(), method.visual(batch.features)
    every = method.embed_pairs(concepts, torch.from_numpy(VOCABULARY.all_pairs()))
    seen = [every[4 * a + o] for a, o in SEEN]
    flowed = [method.flow(row[None]) for row in visual]
    factors, volumes = [h[0].chunk(2) for h, _ in flowed], [volume[0] for _, volume in flowed]
    torch.manual_seed(3)
    donors = torch.randperm(12)

    pair = primitives = counterfactual = factor = 0
    for b in range(12):
        pair -= log_probabilities(visual[b], seen)[batch.pairs[b]] / 12
        for k, (kind, labels) in enumerate(
            [("attribute", batch.attributes), ("object", batch.objects)]
        ):
            projected = method.projections[kind](factors[b][k])
            primitives -= log_probabilities(projected, concepts[kind])[labels[b]] / 12
        imagined = method.flow.inverse(torch.cat([factors[b][0], factors[donors[b]][1]])[None])[0]
        target = 4 * batch.attributes[b] + batch.objects[donors[b]]
        counterfactual -= log_probabilities(imagined, every)[target] / 12
    for k, partners in enumerate([batch.same_attribute, batch.same_object]):
        terms = []
        for b in partners.found.nonzero()[:, 0]:
            a = partners.rows[b]
            own = [h.square().sum() for h in factors[b]]
            free = factors[a][1 - k].square().sum()
            shared = (factors[a][k] - SIGMA * factors[b][k]).square().sum() / (1 - SIGMA**2)
            likelihood = (sum(own) + free + shared) / 2 - volumes[a] - volumes[b]
            printed = sum(square - volumes[b] for square in own) + free - volumes[a] + shared
            terms.append(
                {"averaged": likelihood / 48, "summed": likelihood, "printed": printed}[form]
            )
        assert 0 < len(terms) < 12
        factor += sum(terms) / len(terms)

    torch.manual_seed(3)
    expected = {"pair": pair, "factor": 0.7 * factor, "primitives": 0.7 * primitives}
    expected |= {"intervention": 2 * primitives, "counterfactual": 2 * counterfactual}
    torch.testing.assert_close(method.losses(batch), expected)


def test_the_papers_intervention_equals_the_primitive_losses_with_gradients(parts):
    results = []
    for intervention in ("round-trip", "paper"):
        method, batch = parts(intervention=intervention)
        losses = method.losses(batch)
        torch.testing.assert_close(losses["intervention"], losses["primitives"])
        sum(losses.values()).backward()
        results.append({key: p.grad for key, p in method.named_parameters() if p.requires_grad})
    torch.testing.assert_close(*results)


def test_sampled_negatives_keep_the_seen_pairs_and_the_targets(parts):
    method, batch = parts(negatives=1)
    donors = torch.arange(12)
    pairs, seen, targets = method._counterfactual_pairs(batch, donors)
    assert pairs[seen].tolist() == [list(pair) for pair in SEEN]
    assert pairs[targets].equal(torch.stack([batch.attributes, batch.objects], 1)[:12])
    assert len(pairs) <= len(SEEN) + 1


@pytest.mark.parametrize("disentangles", [True, False])
@torch.no_grad()
def test_equation_17_is_normalised_across_blocks(parts, disentangles, monkeypatch):
    monkeypatch.setattr(scoring, "PAIRS_PER_BLOCK", 3)
    method, batch = parts(score_temperature=0.1, alpha=disentangles * 1.0, beta=disentangles * 1.0)
    bank = scoring.PrototypeBank(method, VOCABULARY.all_pairs())
    ((_, scores),) = bank.rows(bank.embed([batch.features]))
    spaces = method.spaces(batch.features)
    expected = log_probabilities(spaces["pair"][0], bank.prototypes).exp()
    if disentangles:
        attribute, object_ = (
            log_probabilities(method.projections[kind](spaces[kind][0]), bank.concepts[kind]).exp()
            for kind in ("attribute", "object")
        )
        expected += attribute.outer(object_).flatten()
    else:
        assert list(method.losses(batch)) == ["pair"]
    torch.testing.assert_close(scores[0], expected)


@pytest.mark.parametrize(
    ("changes", "shrinks"),
    [
        ({"factor_gradient": "through"}, False),
        ({"normalise": False}, False),
        ({"factor_loss": "printed", "factor_gradient": "through", "normalise": False}, True),
    ],
)
def test_v_collapses_under_the_printed_loss_only(parts, changes, shrinks):
    method, batch = parts(intervention="paper", dropout=0.0, **changes)
    before = method.visual(batch.features).std(0).mean()
    optimiser = torch.optim.Adam(method.train().parameters(), 3e-3)
    for _ in range(120):
        optimiser.zero_grad()
        sum(method.losses(batch).values()).backward()
        optimiser.step()
    assert (method.visual(batch.features).std(0).mean() < before / 2) == shrinks


def test_a_clip_folder_goes_through_the_papers_recipe(
    models, toy_table, toy_records, tmp_path, command
):
    small = ["flow_hidden=8", "flow_blocks=2", "projection_hidden=8", "text.block_size=5"]
    changes = [part for change in small for part in ("--set", change)]
    arguments = [
        "--recipe",
        "i2cd/ut-zappos",
        "--backbone",
        models["clip"],
        "--epochs",
        1,
        *changes,
    ]
    assert command("train", toy_table, "--out", tmp_path / "run", *arguments)[0] == 0
    assert (
        json.loads(command("evaluate", tmp_path / "run", "--world", "open", "--json")[1])[
            "candidates"
        ]
        == 16
    )
    output = command(
        "predict", tmp_path / "run", toy_records[0].path, "--format", "jsonl", "--top-k", 16
    )[1]
    assert sum(p["probability"] for p in json.loads(output)["predictions"]) == pytest.approx(
        1, abs=1e-5
    )


def test_partners_without_gradients_change_no_gradient(tiny_settings, toy_records):
    settings = {"tune": "adapters", "tuned_blocks": 1, "factor_gradient": "stop", "dropout": 0.0}
    recipe, workers = load_recipe("i2cd", tiny_settings["i2cd"] | settings), Workers("cpu")
    records = add_digests(Dataset("", toy_records[::4])).records
    vocabulary, results = Vocabulary.from_pairs(record.pair for record in records), []
    for whole in (False, True):
        torch.manual_seed(0)
        network, rows = Network(recipe, vocabulary).train(), []
        network.needs = replace(network.needs, partner_gradients=whole)
        network.tower.register_forward_hook(
            lambda _, __, out, rows=rows: rows.append(len(out.pooled) * out.pooled.requires_grad)
        )
        runner = BatchRunner(network, ImageSet(records, network.tower, workers), workers)
        plan = plan_epoch(runner.labels, 8, "dataset", np.random.default_rng(0))[0]
        assert len(plan.images) > 8
        sum(runner.losses(plan, 0).values()).backward()
        assert sum(rows) == (len(plan.images) if whole else 8)
        results.append({k: p.grad for k, p in network.named_parameters() if p.requires_grad})
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_the_siglip_recipe_trains_both_towers_and_predicts_as_it_evaluates(
    models, toy_table, tmp_path
):
    settings = {"flow_hidden": 8, "flow_blocks": 2, "projection_hidden": 16, "area": 32 * 32}
    settings |= {"tuned_blocks": 2, "prompt_layers": 2, "prompt_period": 2, "min_batches": 10}
    settings |= {"learning_rate": 0.01, "token_fraction": 1.0, "epochs": 4}
    recipe, backbone = "i2cd/ut-zappos-siglip", models["dual-siglip2"]
    model = pairsight.train(toy_table, tmp_path, recipe, backbone=backbone, settings=settings)
    method, assessment = model.network.method, model.assess("test", "open")
    assert isinstance(method.from_image[1], torch.nn.Identity)
    for adapters in (model.network.tower.adapters, method.prompts.tower.adapters):
        assert all(own[-1][2].weight.any() for own in adapters.sets.values())
    assert assessment.evaluation().best_seen > 50
    results = model.predict([record.path for record in assessment.data.records])
    found = [result.best.probability for result in results]
    assert found == pytest.approx(assessment.answers.confidence, abs=2e-5)


def test_a_run_that_let_the_factor_gradient_through_resumes_under_the_recipes_name(
    train_tiny, tmp_path
):
    assert load_recipe("i2cd").method["factor_gradient"] == "stop"
    short = {"training.epochs": 1, "training.min_batches": 1}
    train_tiny(tmp_path, "i2cd", short | {"factor_gradient": "through"})
    resumed = train_tiny(tmp_path, "i2cd", short, resume=True)
    assert resumed.recipe.method["factor_gradient"] == "through"
    with pytest.raises(pairsight.InputError, match="was started with"):
        train_tiny(tmp_path, "i2cd", short | {"factor_gradient": "stop"}, resume=True)
