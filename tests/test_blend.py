"""The blend's parts against plain versions, and the fitting of its mix."""

from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from method_parts import SEEN, VOCABULARY, build, random_batch
from torch.nn.functional import normalize, one_hot

import pairsight
from pairsight.backbones.colours import colour_histogram
from pairsight.core.batch import ImageFeatures
from pairsight.core.errors import InputError
from pairsight.nn import products
from pairsight.nn.frequencies import log_frequencies
from pairsight.nn.gaussians import AdditiveGaussians
from pairsight.nn.moments import Moments
from pairsight.nn.neighbours import Neighbours
from pairsight.nn.ridge import Ridge
from pairsight.scoring.bank import PrototypeBank, select
from pairsight.scoring.evaluation import evaluate_embeddings
from pairsight.training.mixing import fit_mix

NO_BLOCKS = {"backbone.pooled_blocks": 0, "backbone.top_blocks": 0}


def sample(pairs, width, each=30, noise=1.0, seed=0):
    """Features that are an attribute's mean plus an object's, far from the origin."""
    means = torch.randn(2, 4, width, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor(pairs).repeat(each, 1)
    scatter = torch.randn(len(labels), width, generator=torch.Generator().manual_seed(seed + 1))
    return 300 + means[0, labels[:, 0]] + means[1, labels[:, 1]] + noise * scatter, labels


def moments_of(features, labels):
    moments = Moments(4, 4, features[:5].mean(0))
    for batch in zip(features.split(7), labels.split(7), strict=True):
        moments.add(*batch)
    return moments


def test_moments_in_batches_equal_the_whole():
    features, labels = sample(SEEN, 9)
    mean, spread, covariance, sums = moments_of(features, labels).standardised()
    whole = features.double()
    centred = ((whole - whole.mean(0)) / whole.std(0, correction=0)).float()
    torch.testing.assert_close((features - mean) / spread, centred, atol=1e-3, rtol=0)
    torch.testing.assert_close(covariance, centred.T.cov(correction=0), atol=1e-4, rtol=0)
    design = one_hot(labels, 4).flatten(1).float()
    torch.testing.assert_close(sums, design.T @ centred, atol=1e-2, rtol=0)


def test_few_rows_give_what_their_square_matrix_gives(monkeypatch):
    random = torch.Generator().manual_seed(0)
    labels = torch.randint(4, (40, 2), generator=random)
    features = torch.randn(40, 300, generator=random) + 5 * torch.randn(40, 1, generator=random) + 9
    results = []
    for few in (products.FEW, 0):
        monkeypatch.setattr(products, "FEW", few)
        moments, gaussians = moments_of(features, labels), AdditiveGaussians(300, 4, 4, (0.4, 4.0))
        mean, spread, covariance, sums = moments.standardised()
        assert isinstance(covariance, products.FewRows) == bool(few)
        gaussians.solve(moments.counts, sums, covariance)
        neighbours, ridge, points = (
            Neighbours(300, 8, 4),
            Ridge(300, 4, None),
            (features - mean) / spread,
        )
        neighbours.remember(covariance, [points], labels[:, 0])
        ridge.add(points, labels[:, 0])
        ridge.solve()
        results.append(
            [spread, gaussians.weight, gaussians.overlap, neighbours(points), ridge.weight]
        )
    torch.testing.assert_close(*results, atol=2e-3, rtol=1e-3)


def test_gaussians_equal_a_density_for_each_pair():
    features, labels = sample(SEEN, 9)
    moments = moments_of(features, labels)
    mean, spread, covariance, sums = moments.standardised()
    gaussians = AdditiveGaussians(9, 4, 4, (0.5, 3.0))
    gaussians.solve(moments.counts, sums, covariance)
    points, design = (features - mean) / spread, one_hot(labels, 4).flatten(1).float()
    means = torch.linalg.solve(design.T @ design + 4 * torch.eye(8), design.T @ points)
    residuals = points - design @ means
    for number, ridge in enumerate(gaussians.ridges):
        shared = residuals.T @ residuals / 180 + ridge * (9 / 180) ** 0.5 * torch.eye(9)
        density = torch.distributions.MultivariateNormal(means[:4, None] + means[4:], shared)
        expected = density.log_prob(points[:, None, None]).flatten(1).log_softmax(1)
        evidence = gaussians(points)[:, number]
        found = evidence[:, :4, None] + evidence[:, None, 4:] + gaussians.overlap[number]
        torch.testing.assert_close(found.flatten(1).log_softmax(1), expected, atol=1e-2, rtol=0)


def test_neighbours_equal_votes_in_exact_principal_components():
    points = sample(SEEN, 60, noise=0.3)[0] - 300
    points, pairs = points - points.mean(0), torch.arange(180) % 6
    covariance = points.T.cov()
    neighbours = Neighbours(60, 4, 6)
    neighbours.remember(covariance, points.split(50), pairs)
    variances, axes = torch.linalg.eigh(covariance)
    unit = normalize(points @ axes[:, -4:] / (variances[-4:] + 1).sqrt())
    expected = (unit @ unit.T).clamp_min(0) ** 6 @ one_hot(pairs).float()
    torch.testing.assert_close(neighbours(points), expected, atol=0.1, rtol=0)


def test_a_missing_pair_is_rare_in_one_table_and_filled_in_by_the_other():
    counts = torch.outer(torch.tensor([1.0, 2, 4, 3] * 8), torch.tensor([100.0, 300, 200, 250] * 8))
    counts[2, :16] = 0
    independent, fitted, own = log_frequencies(counts)
    assert independent[2, 1].exp() < 700
    assert fitted[2, 1].exp() == pytest.approx(1200, rel=0.25)
    assert own[2, 1] == 0


def test_the_histogram_equals_sharing_each_pixel_among_its_bins():
    pixels = torch.randint(256, (2, 6, 10, 3), generator=torch.Generator().manual_seed(0)).byte()
    expected = np.zeros((2, 3, 3, 3))
    for image, row, column in np.ndindex(2, 3, 5):
        weight = np.exp(-2 * ((row - 1) ** 2 + (column / 2 - 1) ** 2))
        place = pixels[image, 2 * row, 2 * column].numpy() / 255 * 2
        for corner in np.ndindex(3, 3, 3):
            expected[image][corner] += weight * (1 - abs(place - corner)).clip(0).prod()
    expected = expected.reshape(2, -1) / expected[0].sum()
    np.testing.assert_allclose(colour_histogram(pixels, 3).square(), expected, atol=1e-6)


@pytest.fixture
def surveyed(tiny_settings):
    """Returns an untrained blend that has seen the training set, and validation data for it."""

    def make(**settings):
        method = build("blend", tiny_settings["blend"] | settings).method
        features, labels = sample(SEEN, len(method.mean), noise=5)
        with torch.no_grad():
            method.note_counts(torch.arange(6) + 27)
            method.survey(zip(features.split(64), labels.split(64), strict=True))
        features, labels = sample([*SEEN, (0, 2), (1, 0), (2, 1)], len(method.mean), 60, 5, 1)
        bank = PrototypeBank(method, VOCABULARY.all_pairs())
        return bank, VOCABULARY, bank.embed([ImageFeatures(features)]), labels.numpy()

    return make


def test_the_network_is_spared_learning_how_common_pairs_are(tiny_settings):
    method = build("blend", tiny_settings["blend"] | {"method.balance": 0.5}).method.eval()
    counts = torch.tensor([400.0, 100, 25, 9, 4, 1])
    method.note_counts(counts)
    batch = random_batch(len(method.mean))
    evidence = method.network(batch.features.pooled).exp()
    odds = torch.stack([evidence[:, a] * evidence[:, 4 + o] for a, o in SEEN], 1) * counts.sqrt()
    losses = -(odds.gather(1, batch.pairs[:, None])[:, 0] / odds.sum(1)).log()
    expected = np.average(losses.detach(), weights=counts[batch.pairs].rsqrt())
    assert method.losses(batch)["network"].item() == pytest.approx(expected, rel=1e-5)


def test_a_run_counts_its_training_images_alone(trained):
    model = trained("blend")
    counts = Counter(r.pair for r in model.folder.read_images(model.manifest).part("train"))
    names = map(model.vocabulary.names, model.vocabulary.seen_pairs)
    assert model.network.method.counts.tolist() == [counts[pair] for pair in names]


def test_the_score_is_linear_in_the_mix(surveyed):
    bank, _, images, _ = surveyed()

    def scores(weights):
        bank.method.mix.copy_(weights)
        return torch.cat([block for _, block in bank.rows(images)])

    terms = torch.stack([scores(unit) for unit in torch.eye(len(bank.method.mix))], 2)
    weights = torch.randn(terms.shape[2], generator=torch.Generator().manual_seed(0))
    assert (terms.abs().amax((0, 1)) > 0).all()
    torch.testing.assert_close(scores(weights), terms @ weights, atol=1e-3, rtol=1e-4)


def test_the_fit_turns_a_useless_part_down_and_leaves_an_absent_one_out(surveyed):
    bank, *validation = surveyed(without=["neighbours"])
    mixing = bank.method.mixing()
    # The untrained network is noise, and here it is given most of the say.
    mixing = replace(mixing, start=mixing.start * (1 + 9 * bank.method._weights_of("network")))
    bank.method.mix.copy_(mixing.start)
    before = evaluate_embeddings(bank, *validation).result().auc
    chosen = fit_mix(bank, *validation, mixing)
    assert chosen.name == "the fitted mix"
    assert chosen.weights["network attribute"] < 5
    assert chosen.weights["neighbours pair"] == 0
    assert chosen.metrics.auc > before


def test_a_feature_that_training_never_varied_cannot_decide(tiny_settings):
    method = build("blend", tiny_settings["blend"]).method
    features, labels = sample(SEEN, len(method.mean))
    features[:, 0] = 0
    features[0, 0] = 1e-3
    with torch.no_grad():
        method.survey([(features, labels)])
        usual = method.spaces(ImageFeatures(features))["pair"]
        features[:, 0] = 1000
        assert (usual * method.spaces(ImageFeatures(features))["pair"]).sum(1).min() > 0.8


def test_a_large_pair_has_less_than_its_share_of_the_fit(surveyed, monkeypatch):
    bank, vocabulary, images, labels = surveyed()
    large = np.flatnonzero((labels == labels[0]).all(1))
    rows = np.concatenate([np.arange(len(labels)), np.tile(large, 30)])
    skewed = select(images, torch.from_numpy(rows)), labels[rows]

    def auc_on_even_data():
        fit_mix(bank, vocabulary, *skewed, replace(bank.method.mixing(), fallbacks={}))
        return evaluate_embeddings(bank, vocabulary, images, labels).result().auc

    balanced = auc_on_even_data()
    monkeypatch.setattr("pairsight.training.mixing._BALANCE", 0)
    assert balanced > auc_on_even_data()


def test_wrong_labels_do_not_turn_a_sure_part_down(surveyed, monkeypatch):
    bank, vocabulary, images, labels = surveyed()
    mixing, noisy = replace(bank.method.mixing(), fallbacks={}), labels.copy()
    noisy[::4] = np.roll(labels, 3, 0)[::4]

    def trust():
        weights = fit_mix(bank, vocabulary, images, noisy, mixing).weights
        return weights["sharp gaussians"] + weights["smooth gaussians"]

    tolerant = trust()
    monkeypatch.setattr("pairsight.training.mixing._TOLERANCE", 1e-6)
    assert tolerant > trust()


def test_a_better_fallback_wins(surveyed):
    bank, *validation = surveyed()
    mixing, good = bank.method.mixing(), bank.method._weights_of("gaussians")
    stuck = replace(mixing, start=-mixing.start, free=mixing.start < 0, fallbacks={"plain": good})
    assert fit_mix(bank, *validation, stuck).name == "plain"
    assert torch.equal(bank.method.mix, good)


def test_a_run_is_no_worse_on_validation_than_its_linear_heads(trained):
    model = pairsight.load(trained("blend").folder.path)
    mixed, method = model.evaluate("val").auc, model.network.method
    method.mix.copy_(method._weights_of("linear"))
    assert mixed >= model.evaluate("val").auc > 20


def test_it_remembers_only_so_many_images_and_a_refit_borrows_the_mix(train_tiny, tmp_path):
    model = train_tiny(tmp_path, "blend", {"method.neighbours": 200}, refit=True)
    first, second = model.network.method, model.deployed.method
    assert len(first.neighbours.pairs) == len(
        model.folder.read_images(model.manifest).part("train")
    )
    assert len(second.neighbours.pairs) == 200
    assert torch.equal(first.mix, second.mix)


def test_train_prints_the_figures_of_the_mix(trained, toy_table, command):
    model = trained("blend")
    auc = model.evaluate("val").auc
    assert model.manifest.mixed_validation["auc"] == pytest.approx(auc)
    output = command("train", toy_table, "--out", model.folder.path, "--resume")[1]
    assert f"Validation: AUC {auc:.1f}," in output


@pytest.mark.parametrize(
    ("limit", "changes", "message"),
    [
        ("_MOST_FEATURES", {}, "Lower backbone.pooled_blocks"),
        ("_MOST_CONCEPTS", {}, "Use --recipe linear"),
        ("_MOST_FEATURES", NO_BLOCKS, "backbone.spread=false"),
    ],
)
def test_what_it_cannot_take_is_refused(tiny_settings, monkeypatch, limit, changes, message):
    monkeypatch.setattr(f"pairsight.methods.blend.method.{limit}", 7)
    with pytest.raises(InputError, match=message):
        build("blend", tiny_settings["blend"] | changes)


def test_several_networks_learn_apart_and_the_last_epoch_can_be_kept(train_tiny, tmp_path):
    changes = {"method.networks": 2, "training.keep": "last", "training.epochs": 3}
    with mock.patch("pairsight.training.loop.selection_score", side_effect=range(100, 0, -1)):
        model = train_tiny(tmp_path / "run", "blend", changes)
    assert model.manifest.best_epoch == 3
    validation, method = model.assess("val"), model.network.method
    pooled = torch.from_numpy(model.embed([r.path for r in validation.records]).features)
    first, second = (own(pooled) for own in (method.network, *method.other_networks))
    assert not torch.allclose(first, second, atol=0.01)
    objects = torch.from_numpy(validation.labels[:, 1])
    for own in (first, second):
        assert (own[:, -4:].argmax(1) == objects).float().mean() > 0.6
    evidence = method.embed_images(ImageFeatures(pooled), {})["object evidence"][:, 1]
    torch.testing.assert_close(evidence, ((first + second) / 2)[:, -4:].log_softmax(1))


@pytest.mark.parametrize(("spare", "keep", "epoch"), [(0, "best", 1), (1, "last", 2)])
def test_too_few_validation_images_choose_no_epoch(
    trained, train_tiny, tmp_path, monkeypatch, spare, keep, epoch
):
    enough = len(trained("blend").assess("val").records) + spare
    monkeypatch.setattr("pairsight.training.settling._ENOUGH_TO_CHOOSE", enough)
    with mock.patch("pairsight.training.loop.selection_score", side_effect=range(100, 0, -1)):
        model = train_tiny(tmp_path / "run", "blend", {"training.keep": "auto"}, epochs=2)
    assert (model.recipe.training.keep, model.manifest.best_epoch) == (keep, epoch)
