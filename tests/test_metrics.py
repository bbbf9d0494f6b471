import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pairsight import InputError
from pairsight.metrics import StreamingEvaluator, evaluate_scores
from pairsight.metrics.bootstrap import bootstrap_intervals


def dense_protocol(scores, labels, seen, candidates, top_k, pairs):
    """The protocol on the whole matrix, with a full sort at every bias."""
    is_seen = seen[labels]

    def best(bias):
        biased = np.where(candidates, scores + bias * ~seen, -np.inf)
        ranked = np.argsort(-biased, axis=1, kind="stable")[:, :top_k]
        return [[column for column in row if candidates[column]] for row in ranked]

    def correct(bias):
        return np.array([label in row for label, row in zip(labels, best(bias), strict=True)])

    def points(biases):
        right = np.array([correct(bias) for bias in biases])
        return 100 * right[:, is_seen].mean(1), 100 * right[:, ~is_seen].mean(1)

    # Scores are multiples of 1/4, so this grid has a bias on every step of the staircase.
    steps = np.arange(-4.125, 4.2, 0.25)
    if (seen & candidates).sum() >= top_k:
        ranked = -np.sort(-scores[:, seen & candidates], axis=1)
        gaps = ranked[:, top_k - 1] - scores[np.arange(len(labels)), labels]
    else:
        first_right = np.array([correct(bias) for bias in steps]).argmax(0)
        gaps = np.where(first_right, steps[first_right] - 0.125, -1000)
    gaps = np.sort(gaps[correct(1000) & ~is_seen]) - 1e-4
    s, u = points([*gaps[:: max(len(gaps) // 20, 1)], 1000])
    exact_s, exact_u = points(steps)
    figures = {
        "auc": np.trapezoid([s[0], *s], [0, *u]) / 100,
        "best_seen": s.max(),
        "best_unseen": u.max(),
        "best_hm": (2 * s * u / np.maximum(s + u, 1e-12)).max(),
        "auc_exact": (np.trapezoid(exact_s, exact_u) + exact_s[0] * exact_u[0]) / 100,
    }
    for part, name in enumerate(("attribute_accuracy", "object_accuracy")):
        hits = [pairs[y, part] in pairs[row, part] for y, row in zip(labels, best(0), strict=True)]
        figures[name] = 100 * np.mean(hits)
    return figures


@st.composite
def problems(draw):
    images, width = draw(st.integers(2, 120)), draw(st.integers(2, 12))
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    labels = np.concatenate([[0, width - 1], random.integers(width, size=images - 2)])
    scores = random.integers(-4, 5, size=(images, width)) / 4
    scores[np.arange(images), labels] += draw(st.sampled_from([0, 0.5, 1]))
    seen, barred = draw(arrays(bool, width)), draw(arrays(bool, width))
    seen[0] = draw(st.booleans())
    seen[-1] = not seen[0]
    barred[[0, -1]] = False
    pairs = np.stack(np.divmod(np.arange(width), 3), 1)
    return scores, labels, seen, ~barred, draw(st.integers(1, 3) | st.integers(1, 13)), pairs


@given(problems())
def test_equals_the_dense_protocol_with_ties(problem):
    result = evaluate_scores(*problem).to_dict()
    for name, expected in dense_protocol(*problem).items():
        assert result[name] == pytest.approx(expected, abs=1e-9), name


@given(problems(), st.integers(1, 50), st.integers(1, 5), st.randoms(use_true_random=False))
def test_uneven_blocks_in_any_order_change_nothing(problem, height, width, random):
    scores, *rest = problem
    corners = [
        (i, j) for i in range(0, len(scores), height) for j in range(0, scores.shape[1], width)
    ]
    random.shuffle(corners)
    evaluator = StreamingEvaluator(*rest)
    for i, j in corners:
        block = np.array(scores[i : i + height, j : j + width])
        evaluator.update(block, i, j, overwrite=random.random() < 0.5)
    assert evaluator.result() == evaluate_scores(*problem)
    assert evaluator.result(1) == evaluate_scores(*problem[:4], 1, problem[5])


def test_a_case_small_enough_to_follow():
    # The seen images turn wrong at biases 3 and 1, and the unseen ones right at 0 and 2.
    result = evaluate_scores([[3.0, 0], [1, 0], [0, 0], [2, 0]], [0, 0, 1, 1], [True, False])
    assert result.auc_exact == 75
    assert result.curve.seen.tolist() == [100, 50, 0]
    assert result.curve.unseen.tolist() == [0, 50, 100]
    assert result.auc == 50


def test_tiny_probabilities_are_not_lost_beside_the_end_bias():
    scores = torch.tensor([[0.9, 1e-7, 2e-7], [0.9, 1e-7, 2e-7]])
    original = scores.clone()
    assert evaluate_scores(scores, [0, 2], [1, 0, 0]).best_unseen == 100
    assert torch.equal(scores, original)


@pytest.mark.parametrize(("label", "present"), [(0, "best_seen"), (1, "best_unseen")])
def test_one_sided_split_gets_what_exists_and_a_note(label, present):
    names = [("old", "car"), ("new", "car")]
    result = evaluate_scores([[1.0, 0.0]], [label], [True, False], pairs=names)
    assert (getattr(result, present), result.auc, result.object_accuracy) == (100, None, 100)
    assert "AUC" in result.notes[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[np.nan, 0]], [0], [1, 0]), "NaN"),
        (([[1, 0]], [2], [1, 0]), "0 to 1"),
        (([[1, 0]], [0], [0, 3]), "mask"),
        (([[1, 0]], [0, 1], [1, 0]), "exactly one score"),
        (([[1, 0, 0]], [0], [1, 0]), "do not fit"),
        (([[1, 0]], [0], [1, 0], None, 0), "top_k"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate_scores(*arguments)


def test_intervals_resample_whole_pairs():
    labels = np.repeat([0, 1, 2, 3], 50)
    scores = np.eye(4)[np.where(labels == 3, 2, labels)]
    result = evaluate_scores(scores, labels, [1, 1, 0, 0])
    intervals = bootstrap_intervals(result.outcomes, labels, rounds=100)
    assert (intervals["best_unseen"], intervals["best_seen"][1]) == ((0, 100), 100)


def test_the_auc_keeps_rising_once_top_k_passes_the_seen_pairs():
    random = np.random.default_rng(0)
    labels = random.integers(10, size=400)
    scores = random.normal(size=(400, 10)) + np.eye(10)[labels]
    results = [evaluate_scores(scores, labels, np.arange(10) < 4, top_k=k) for k in range(4, 12)]
    areas = [result.auc for result in results]
    assert (areas, areas[-2:]) == (sorted(areas), [100, 100])
    assert areas[1:] == pytest.approx([result.auc_exact for result in results[1:]], abs=2)
    assert bootstrap_intervals(results[-1].outcomes, labels, rounds=5)["auc"] == (100, 100)
