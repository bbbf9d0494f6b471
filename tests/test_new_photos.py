import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from toy_catalogue import OPTIONS, draw_catalogue, write_rows
from toy_data import COLOURS, PATTERNS, toy_image

import pairsight
from pairsight import InputError
from pairsight.data.dataset import Record
from pairsight.data.label_tables import write_label_table
from pairsight.metrics.paired import paired_difference


def rows_of(records):
    return [(r.path, *r.pair) for r in records]


def stored(model, side):
    return model.folder.read_images(model.manifest).part(side)


def copies_of(records, folder):
    copies = [replace(r, path=str(folder / f"{n}.jpg"), split=None) for n, r in enumerate(records)]
    for record, copy in zip(records, copies, strict=True):
        Image.open(record.path).resize((96, 96)).save(copy.path, quality=92)
    return copies


def right_answers(model, records):
    results = model.predict([r.path for r in records])
    return np.array(
        [(a.best.attribute, a.best.object) == r.pair for a, r in zip(results, records, strict=True)]
    )


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder, random, records = tmp_path_factory.mktemp("fresh"), np.random.default_rng(7), []
    for colour in [*COLOURS] * 3:
        for pattern in PATTERNS:
            records.append(Record(str(folder / f"{len(records)}.png"), colour, pattern))
            toy_image(colour, pattern, random).save(records[-1].path)
    return records


@pytest.fixture(scope="module")
def refitted(train_tiny, tmp_path_factory):
    return train_tiny(tmp_path_factory.mktemp("refitted"), "linear", refit=True)


@pytest.fixture(scope="module")
def misled(train_tiny, refitted, toy_records, tmp_path_factory):
    """Has the sides of `refitted`, calls blue navy, and has two patterns' names swapped."""
    names = {"blue": "navy", "day": "night", "night": "day"}
    rows = [(r.path, *(names.get(name, name) for name in r.pair)) for r in toy_records]
    out = tmp_path_factory.mktemp("misled")
    return train_tiny(out, "linear", data=rows, split_like=refitted.folder.path, seed=3)


def test_new_photos_measure_what_predict_answers(refitted, fresh, command, tmp_path):
    write_label_table(fresh, table := tmp_path / "new.csv")
    figures = json.loads(command("evaluate", refitted.folder.path, table, "--json")[1])
    assert (figures["model"], figures["world"], figures["seen_images"]) == ("deployed", "open", 48)
    assert figures["accuracy"] == pytest.approx(100 * right_answers(refitted, fresh).mean())
    low, high = figures["accuracy_interval"]
    assert low < figures["accuracy"] <= high
    output = command("evaluate", refitted.folder.path, table, "--world", "closed")[1]
    assert output.startswith("Accuracy: ")
    assert "48 new images, by the deployed model in the closed world" in output
    confidence = refitted.assess(world="open", data=table).answers.confidence
    predicted = refitted.predict([r.path for r in fresh])
    assert confidence == pytest.approx([r.best.probability for r in predicted], abs=1e-3)


def test_the_runs_own_photos_measure_the_first_model(refitted, toy_table, command):
    figures = json.loads(command("evaluate", refitted.folder.path, toy_table, "--json")[1])
    assert (figures["model"], figures["world"]) == ("first", "closed")
    assert figures["auc"] == refitted.evaluate().auc


def test_unknown_labels_are_wrong_answers(refitted, fresh):
    odd = [replace(r, attribute="teal") for r in fresh[:5]] + [replace(fresh[5], object="dots")]
    result = refitted.evaluate(world="open", data=rows_of(odd + fresh[6:]))
    assert result.unknown_labels == {"attribute": {"teal": 5}, "object": {"dots": 1}}
    assert (result.images, result.accuracy_images, result.unknown_images) == (42, 48, 6)
    assert result.accuracy == pytest.approx(100 * right_answers(refitted, fresh[6:]).sum() / 48)
    assert result.columns["attribute"]["all"]["images"] == 48
    assert result.columns["attribute"]["all"]["value"] <= 100 * 43 / 48
    assert any("'teal' (5)" in note for note in result.notes)
    for world in ("open", "closed"):
        assert refitted.evaluate(world=world, data=rows_of(odd)).accuracy == 0


def test_copies_of_training_photos_are_left_out(refitted, fresh, tmp_path):
    copies = copies_of(stored(refitted, "train")[::8], tmp_path)
    own = stored(refitted, "test")[:7]
    result = refitted.evaluate(world="open", data=rows_of(fresh + copies + own))
    assert result.left_out == {"trained_on": 7, "copies": len(copies), "other_side": 0}
    assert (result.images, result.model) == (48, "deployed")
    with pytest.raises(InputError, match=f"leaving out {len(copies)} resaved or resized copies"):
        refitted.evaluate(data=rows_of(copies))


def test_a_run_that_is_not_refitted_adds_its_test_photos(trained, toy_records, fresh):
    model = trained("linear")
    result = model.evaluate(world="open", data=rows_of(toy_records + fresh))
    scored = stored(model, "test") + fresh
    assert (result.images, result.new_images) == (len(scored), 48)
    assert result.left_out["other_side"] == len(stored(model, "val"))
    assert result.accuracy == pytest.approx(100 * right_answers(model, scored).mean())


def test_compare_scores_the_deployed_models_on_new_photos(misled, refitted, fresh, tmp_path):
    copies = copies_of(stored(refitted, "test")[:5], tmp_path)
    result = pairsight.compare(misled, refitted.folder.path, data=rows_of(fresh + copies))
    before, after = (right_answers(model, fresh) for model in (misled, refitted))
    first, second = result.runs
    assert (result.images, result.left_out, second.model) == (48, 5, "deployed")
    assert second.pair.difference.value == pytest.approx(100 * (after.mean() - before.mean()))
    assert second.pair.gained == (after & ~before).sum()
    assert second.pair.verdict == "better"
    assert first.unknown_labels == {"attribute": {"blue": 12}}


def test_compare_takes_held_out_photos_with_the_last_runs_labels(misled, refitted, command):
    runs = misled.folder.path, refitted.folder.path
    status, output, errors = command("compare", *runs, "--json")
    result = json.loads(output)
    assert (status, result["images"]) == (0, len(stored(refitted, "test")))
    assert [own["model"] for own in result["runs"]] == ["deployed", "first"]
    accuracy = result["runs"][1]["pair"]["accuracy"]["value"]
    assert accuracy == pytest.approx(refitted.evaluate(world="open").accuracy)
    assert f"{runs[0]} has other labels for" in errors
    assert command("compare", *runs)[1].startswith(f"{runs[1]} is better than {runs[0]}: +")
    assert command("compare", runs[1], runs[1])[1].startswith("These photos cannot tell")


def test_compare_leaves_out_what_either_run_learned_from(refitted, train_tiny, toy_table, tmp_path):
    other = train_tiny(tmp_path, "linear", seed=1, epochs=1)
    ours, theirs = ({r.path for r in stored(model, "test")} for model in (refitted, other))
    result = pairsight.compare([refitted, other])
    assert (result.images, result.left_out) == (len(ours & theirs), len(ours ^ theirs))
    assert pairsight.compare(refitted, other, data=toy_table).runs == result.runs


def test_compare_refuses_what_it_cannot_do(refitted, command):
    run = refitted.folder.path
    for arguments, cause in {(run,): "Give 2 to 20", (run, run, "--partial"): "--data too"}.items():
        status, _, errors = command("compare", *arguments)
        assert (status, cause in errors) == (2, True)
    with pytest.raises(InputError, match="one that a run learned from"):
        pairsight.compare(refitted, refitted, data=rows_of(stored(refitted, "train")))


def test_compare_finds_the_columns_that_runs_share(train_tiny, tmp_path):
    rows = draw_catalogue(tmp_path / "images", 200)
    table, new = (
        write_rows(rows[:160], tmp_path / "a.csv"),
        write_rows(rows[160:], tmp_path / "b.csv"),
    )

    def train(name, **options):
        return train_tiny(tmp_path / name, "linear", data=table, epochs=2, **OPTIONS | options)

    both, shades = train("both"), train("shades", attribute_column="shade", several=())
    result = pairsight.compare(both, shades, data=new)
    assert list(result.runs[0].fields) == ["shade", "kind"]
    assert any("'colours' is not compared" in note for note in result.notes)
    for model, own in zip((both, shades), result.runs, strict=True):
        expected = model.evaluate(world="open", data=new).columns["shade"]["all"]["value"]
        assert own.fields["shade"].accuracy.value == pytest.approx(expected)
    apart = pairsight.compare(train("colours", attribute_column="colours"), shades, data=new)
    assert (apart.runs[1].pair, list(apart.runs[1].fields)) == (None, ["kind"])
    assert "kind accuracy" in apart.verdicts[0]


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.integers(0, 20)), min_size=1))
def test_a_paired_interval_is_symmetric_and_ignores_repeats_within_groups(rows):
    first, second, groups = map(np.array, zip(*rows, strict=True))
    gap, back = paired_difference(first, second, groups), paired_difference(second, first, groups)
    assert -100 <= gap.low <= gap.value <= gap.high <= 100
    assert gap.low < gap.high
    assert (gap.low, gap.high) == pytest.approx((-back.high, -back.low))
    repeated = paired_difference(*(own.repeat(3) for own in (first, second, groups)))
    assert (repeated.low, repeated.high) == pytest.approx((gap.low, gap.high))


@pytest.mark.parametrize("count", [15, 150])
def test_paired_intervals_cover_the_true_difference(count):
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        groups = np.arange(count).repeat(random.integers(1, 6, count))
        outcome = random.choice(3, count, p=[0.05, 0.15, 0.8])[groups]
        gap = paired_difference(outcome != 1, outcome != 0, groups)
        covered.append(gap.low <= 10 <= gap.high)
    assert 0.92 < np.mean(covered) < 1
