import hashlib
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairsight import InputError
from pairsight.data import graphs, held_pairs, splits
from pairsight.data.batches import NO_PARTNER, draw_partners, plan_epoch
from pairsight.data.dataset import UNUSED, Dataset, DataSettings, Record
from pairsight.data.splits import describe_split, ensure_split


def dataset(rows):
    records = [
        Record(
            f"{i}.png", f"a{a}", f"o{o}", group=group and f"g{group}", digest=b"%d" % (copy or -i)
        )
        for i, (a, o, group, copy) in enumerate(rows)
    ]
    return Dataset("toy", records)


def grid(attributes, objects, images, group=lambda number: None):
    pairs = [(a, o) for a in range(attributes) for o in range(objects)]
    return dataset([(a, o, group(n), None) for a, o in pairs for n in range(images)])


def split(data, seed=0):
    return ensure_split(data, DataSettings(), seed)


ROW = st.tuples(
    st.integers(0, 4),
    st.integers(0, 4),
    st.none() | st.integers(1, 30),
    st.none() | st.integers(1, 60),
)


@given(st.lists(ROW, min_size=1, max_size=150), st.integers(0, 5))
def test_any_split_is_sound_or_refused_with_a_reason(rows, seed):
    data = dataset(rows)
    try:
        result = split(data, seed)
    except InputError as error:
        result = str(error)
    if isinstance(result, str):
        assert "held out, because" in result or "validation, because" in result
        return
    assert [r.path for r in result.records] == [r.path for r in data.records]
    seen = set(result.pairs("train"))
    assert {a for a, _ in seen} == {r.attribute for r in data.records}
    assert {o for _, o in seen} == {r.object for r in data.records}
    assert set(result.pairs("val")) - seen
    sides = defaultdict(set)
    for record in result.records:
        if record.split != UNUSED:
            sides[record.digest].add(record.split)
            sides[record.group or record.path].add(record.split)
    assert all(len(found) == 1 for found in sides.values())
    assert set(split(Dataset("toy", data.records[::-1]), seed).records) == set(result.records)


def test_a_full_grid_gets_both_kinds_on_both_sides():
    data = split(grid(9, 9, 30, group=lambda number: number + 1))
    seen = set(data.pairs("train"))
    val, test = (set(data.pairs(side)) for side in ("val", "test"))
    assert (len(seen), len(val - seen), len(test - seen), (val & test) - seen) == (
        61,
        10,
        10,
        set(),
    )
    assert val & seen
    assert test & seen
    assert 0.5 < len(data.part("train")) / len(data.records) < 0.65
    assert any(
        line.startswith(f"unused: {len(data.part(UNUSED))} ") for line in describe_split(data)
    )


def test_two_by_two_shares_its_one_pair_and_says_so():
    assert any("share a held-out pair" in line for line in describe_split(split(grid(2, 2, 10))))


def test_one_attribute_cannot_be_split():
    with pytest.raises(InputError, match="no pair can be held out"):
        split(grid(1, 5, 10))


def test_a_given_test_side_is_kept_and_validation_comes_from_training():
    records = grid(4, 4, 8).records
    given_sides = [
        Record(r.path, *r.pair, "train" if i % 4 else "test") for i, r in enumerate(records)
    ]
    data = split(Dataset("toy", given_sides))
    assert data.part("test") == [r for r in given_sides if r.split == "test"]
    assert data.part("val")


def linked(start, edges):
    reached = {start}
    while new := {node for edge in edges if reached & set(edge) for node in edge} - reached:
        reached |= new
    return reached


@given(
    st.lists(st.tuples(st.integers(0, 9), st.sampled_from("abcdefgh")), unique=True, max_size=25)
)
def test_graphs_equal_a_plain_search(edges):
    assert graphs.on_a_cycle(edges) == [o in linked(a, set(edges) - {(a, o)}) for a, o in edges]
    numbers = graphs.components(edges)
    for start, _ in edges:
        assert {node for node in numbers if numbers[node] == numbers[start]} == linked(start, edges)


def ring(labels):
    """Each attribute and each object is in two pairs."""
    return [(a, (a + step) % labels, None, None) for a in range(labels) for step in (0, 1)]


def test_a_ring_of_pairs_is_searched_once_an_attempt(monkeypatch):
    searches = []
    monkeypatch.setattr(
        held_pairs, "on_a_cycle", lambda e: searches.append(1) or graphs.on_a_cycle(e)
    )
    assert split(dataset(ring(200))).part("val")
    assert 1 <= len(searches) <= splits._ATTEMPTS


def seeded_sides():
    random, sides = np.random.default_rng(0), []
    for seed in range(40):
        labels = random.integers(3, 14)
        rows = [
            (*random.integers(labels, size=2), *(n if n < 20 else None for n in ties))
            for ties in random.integers(1, 60, size=(2 * labels, 2)).tolist()
        ]
        sides += [r.split for r in split(dataset(rows + ring(3) * 2), seed).records]
    return hashlib.sha256(" ".join(sides).encode()).hexdigest()[:16]


def test_a_seed_gives_the_same_split_on_every_machine():
    assert seeded_sides() == "83f5ef3b37334ac4"


def test_check_refuses_too_many_pairs_as_train_does(toy_table, tmp_path, command, monkeypatch):
    monkeypatch.setattr("pairsight.core.vocabulary.MAX_PAIRS", 15)
    train = command("train", toy_table, "--out", tmp_path / "run", "--recipe", "linear")
    status, output, errors = command("data", "check", toy_table)
    assert (status, errors.splitlines()[-1]) == (2, train[2].splitlines()[-1])
    assert "limit of 15 pairs" in errors
    assert "No problems" not in output


LABELS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=2, max_size=60)


@given(LABELS, st.integers(2, 20), st.sampled_from(["dataset", "batch"]))
def test_partners_share_exactly_one_label_and_are_found_when_they_exist(labels, size, source):
    labels = np.array(labels)
    plans = plan_epoch(labels, size, source, np.random.default_rng(0))
    assert sorted(i for plan in plans for i in plan.images[: plan.size]) == list(range(len(labels)))
    for plan in plans:
        assert plan.size >= 2
        pool = labels if source == "dataset" else labels[plan.images]
        for kind, rows in enumerate(plan.partners):
            for own, row in zip(labels[plan.images[: plan.size]], rows, strict=True):
                fits = (pool[:, kind] == own[kind]) & (pool[:, 1 - kind] != own[1 - kind])
                assert (row != NO_PARTNER) == fits.any()
                if fits.any():
                    assert (labels[plan.images[row]] == own).tolist() == [kind == 0, kind == 1]


def test_every_possible_partner_is_drawn():
    shared, other = np.array([0, 0, 0, 0, 1]), np.array([1, 0, 1, 2, 0])
    draws = {draw_partners(shared, other, np.random.default_rng(s))[0] for s in range(30)}
    assert draws == {1, 3}


def test_chained_batches_hold_partners_in_a_large_vocabulary():
    random = np.random.default_rng(0)
    plans = plan_epoch(random.integers(300, size=(6000, 2)), 32, "batch", random)
    assert all(len(plan.images) == plan.size for plan in plans)
    # Random batches of 32 would have a partner for one image in ten.
    assert np.mean(np.concatenate([plan.partners != NO_PARTNER for plan in plans], 1)) > 0.8
