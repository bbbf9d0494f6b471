"""Folds over photos and pairs, and the stored form of their scores."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pairsight.core.layout import ColumnLabels
from pairsight.core.vocabulary import Vocabulary
from pairsight.data.dataset import Record
from pairsight.data.folds import novelty, plan_folds, tie_together
from pairsight.metrics.shares import share_interval
from pairsight.scoring.calibration import Calibration
from pairsight.scoring.fields import Chooser
from pairsight.scoring.track_record import Answers
from pairsight.scoring.trials import Replay, Trials, as_images

NO_COPIES = np.zeros((0, 2), dtype=int)
ROWS = st.lists(
    st.tuples(st.sampled_from("abcd"), st.sampled_from("wxyz"), st.none() | st.integers(0, 30)),
    min_size=1,
    max_size=120,
)


def records_of(rows):
    return [Record(str(i), a, o, group=g and str(g)) for i, (a, o, g) in enumerate(rows)]


@given(ROWS, st.integers(2, 6), st.integers(0, 3), st.data())
def test_no_fold_trains_on_a_group_or_a_copy_of_what_it_scores(rows, count, seed, data):
    records, places = records_of(rows), st.integers(0, len(rows) - 1)
    copies = np.array(data.draw(st.lists(st.tuples(places, places), max_size=5)), dtype=int)
    folds = plan_folds(records, tie_together(records, copies.reshape(-1, 2)), count, seed)
    assert not folds or sorted(np.concatenate([f.own for f in folds])) == list(range(len(rows)))
    for fold in folds:
        scored, trained = {*fold.own, *fold.guests}, set(fold.training)
        assert not scored & trained
        assert not {records[i].group for i in scored} & {records[i].group for i in trained} - {
            None,
            0,
        }
        assert not any({a, b} & scored and {a, b} & trained for a, b in copies)
        assert not {records[i].pair for i in fold.guests} & {records[i].pair for i in trained}


def test_each_fold_holds_out_its_own_pairs_and_still_scores_every_photo_as_seen():
    records = records_of([(a, o, None) for a in "abcdefg" for o in "tuvwxyz" for _ in range(8)])
    folds = plan_folds(records, np.arange(len(records)), 5, 0)
    held = [{records[i].pair for i in fold.guests} for fold in folds]
    assert [len(own) for own in held] == [3] * 5
    assert len(set().union(*held)) == 15
    for fold in folds:
        assert len(fold.training) > 0.7 * len(records)
        assert {records[i].pair for i in fold.own} <= {records[i].pair for i in fold.training}


def test_one_large_group_leaves_no_folds():
    records = records_of([("a", "x", 1)] * 95 + [("b", "y", None)] * 5)
    assert plan_folds(records, tie_together(records, NO_COPIES), 5, 0) == []


def test_novelty_counts_pairs_that_lie_in_one_unit():
    records = records_of([("a", "x", None)] * 7 + [("b", "x", 1)] * 2 + [("b", "y", None)])
    assert novelty(records, tie_together(records, NO_COPIES)) == pytest.approx(0.3)


@pytest.mark.parametrize("kept", [3, 100])
def test_replayed_trials_give_the_plain_probabilities(kept):
    vocabulary = Vocabulary(
        tuple("abcdef"), tuple("vwxyz"), ((0, 0), (1, 1), (2, 2), (3, 3), (4, 0))
    )
    scores = 4 * torch.randn(40, 30, generator=torch.Generator().manual_seed(0))
    pairs = vocabulary.all_pairs()
    bank = SimpleNamespace(pairs=pairs, pair_tensor=torch.from_numpy(pairs))
    bank.logits = lambda images: [(slice(0, 40), scores)]
    labels, parts, plain = ColumnLabels.of_pairs(pairs[np.arange(40) % 30]), [], []
    for own in (vocabulary, replace(vocabulary, seen=((5, 4),))):
        chooser = Chooser(bank, own, Calibration(1.5, 2.0))
        parts.append(Trials.of([chooser], [{}], [labels], np.arange(40), kept))
        plain.append(chooser.probabilities(scores))
    trials = Trials.from_tensors(Trials.joined(parts).to_tensors())
    ((_, logits),) = Replay(trials, 0, vocabulary, 1.5).logits(as_images(np.arange(80)))
    replayed, expected = (logits / 2).softmax(1), torch.cat(plain)
    own = torch.arange(80)[:, None] % 40 % 30
    assert (replayed.amax(1) - expected.amax(1)).abs().max() < 0.01
    assert (replayed.gather(1, own) - expected.gather(1, own)).abs().max() < 0.01
    assert kept == 3 or (replayed - expected).abs().max() < 1e-3


def answers_of(confidence, correct, weights=None):
    weights = np.ones(len(correct)) if weights is None else weights
    return Answers(np.arange(len(correct)), confidence, correct, weights)


@pytest.mark.parametrize("target", [0.7, 0.8, 0.9])
def test_a_threshold_keeps_its_promise_on_fresh_answers(target):
    random, reached = np.random.default_rng(0), []
    for _ in range(30):
        confidence = random.random(1000)
        found = answers_of(confidence, random.random(1000) < confidence).threshold(target)
        reached.append((1 + found.probability) / 2)
        assert found.answered == pytest.approx((confidence >= found.probability).mean())
    assert target <= np.mean(reached) <= target + 0.02


def test_few_or_poor_answers_support_no_promise():
    confidence = np.linspace(0.1, 1, 400)
    assert not answers_of(confidence, np.arange(400) % 2 == 0).threshold(0.9).is_supported
    assert not answers_of(confidence[:30], np.ones(30, bool)).threshold(0.99).is_supported
    assert answers_of(confidence, np.ones(400, bool)).threshold(0.99).answered == 1


@given(st.lists(st.tuples(st.booleans(), st.floats(0.1, 9), st.integers(0, 9)), min_size=1))
def test_an_interval_holds_its_share(rows):
    correct, weights, clusters = map(np.array, zip(*rows, strict=True))
    found = share_interval(correct, weights, clusters)
    assert found.value == pytest.approx(100 * np.average(correct, weights=weights))
    assert 0 <= found.low <= found.value <= found.high <= 100
    assert found.low < found.high


def test_intervals_cover_the_truth_when_answers_come_in_clusters():
    random, clusters, covered = np.random.default_rng(0), np.arange(600) // 20, 0
    for _ in range(300):
        correct = random.random(600) < random.beta(1.4, 0.6, 30)[clusters]
        found = share_interval(correct, np.ones(600), clusters)
        covered += found.low <= 70 <= found.high
    assert 0.9 <= covered / 300 <= 0.99
