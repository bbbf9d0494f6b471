import hashlib
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image

from pairsight import InputError
from pairsight.data.dataset import UNUSED, Dataset, DataSettings, Record
from pairsight.data.earlier_splits import EarlierSplit, split_as_begun, split_like
from pairsight.data.label_tables import write_label_table
from pairsight.data.recognition import KnownPhotos
from pairsight.data.sources import read_data
from pairsight.data.splits import ensure_split
from pairsight.runs.folder import RunFolder
from pairsight.training.run_data import run_data


def photo(number, attribute, object_, group=None):
    digest = hashlib.sha256(str(number).encode()).digest()[:16]
    return Record(f"/{number}.png", f"a{attribute}", f"o{object_}", group=group, digest=digest)


def catalogue(count, seed=0, start=0, labels=8):
    pairs = np.random.default_rng([seed, start]).integers(labels, size=(count, 2))
    return [photo(f"{seed}-{start + n}", *pair) for n, pair in enumerate(pairs)]


def split(records, seed=0):
    return ensure_split(Dataset("toy", records, split_origin="a column"), DataSettings(), seed)


def earlier(data, is_made=True):
    return EarlierSplit("first", KnownPhotos(data.records, {}), is_made)


def like(first, records, seed=0, is_made=True):
    return split_like(Dataset("toy", records), {}, earlier(first, is_made), DataSettings(), seed)


def sides(data):
    return {record.path: record.split for record in data.records}


def held_out(data, side):
    return set(data.pairs(side)) - set(data.pairs("train"))


def test_most_test_photos_stay_after_corrections_and_more_photos():
    shares = []
    for seed in range(8):
        right = catalogue(900, seed)
        wrong = [replace(r, attribute="a0") for r in right[:30]] + right[30:800]
        before, after = (
            {r.path for r in split(records, seed).part("test")} for records in (wrong, right)
        )
        shares.append(len(before & after) / len(before))
    assert np.mean(shares) > 0.88


@settings(max_examples=25)
@given(st.integers(0, 1000), st.integers(0, 5), st.integers(0, 5), st.booleans())
def test_one_row_that_leaves_the_held_out_pairs_moves_a_few_others_at_most(
    seed, attribute, object_, is_new
):
    records = [photo(f"{seed}-{n}", n % 6, n // 6 % 6) for n in range(360)]
    changed = [*records[:-1], photo("new" if is_new else f"{seed}-359", attribute, object_)]
    first, second = split(records, seed), split(changed, seed)
    assume(all(held_out(first, side) == held_out(second, side) for side in ("val", "test")))
    before, after = sides(first), sides(second)
    assert sum(before[r.path] != after[r.path] for r in records[:-1]) <= 6


def test_a_group_that_grows_keeps_its_side():
    records = [replace(r, group=f"g{n // 2}") for n, r in enumerate(catalogue(200, labels=3))]
    grown = [replace(r, path=f"{r.path}2", digest=r.digest[::-1]) for r in records]
    before, after = sides(split(records)), sides(split(records + grown))
    assert np.mean([after[path] == side for path, side in before.items()]) > 0.95


def test_the_origin_is_empty_only_if_every_side_was_made():
    def origin(*names):
        records = [replace(r, split=names[n % len(names)]) for n, r in enumerate(catalogue(300))]
        return split(records).split_origin

    assert origin(None) == origin("train") == ""
    assert origin("train", "test") == origin("train", "val") == "a column"
    first = split(catalogue(300))
    assert like(first, catalogue(300)).split_origin == ""
    assert like(first, catalogue(300), is_made=False).split_origin == "the run first"


LABELS = st.tuples(st.integers(0, 5), st.integers(0, 5), st.none() | st.sampled_from("abcdefghij"))


@settings(max_examples=50)
@given(
    st.lists(LABELS, min_size=40, max_size=90),
    st.dictionaries(st.integers(0, 39), LABELS, max_size=8),
    st.lists(LABELS, max_size=40),
    st.integers(0, 5),
)
def test_a_split_like_a_run_moves_nothing(rows, corrections, more, seed):
    records = [photo(n, *row) for n, row in enumerate(rows)]
    try:
        first = split(records)
    except InputError:
        assume(False)
    assert like(first, records, seed).records == first.records
    assert split_as_begun(Dataset("toy", records), earlier(first)).records == first.records
    for n, (attribute, object_, _) in corrections.items():
        records[n] = photo(n, attribute, object_, records[n].group)
    records += [photo(f"new {n}", *row) for n, row in enumerate(more)]
    second = like(first, records, seed)
    assert sides(first).items() <= sides(second).items()
    assert sides(like(first, records[::-1], seed)) == sides(second)
    for group in "abcdefghij":
        assert len({r.split for r in second.records if r.group == group} - {UNUSED}) <= 1


def test_new_photos_follow_their_pairs_and_the_usual_shares():
    first = split(catalogue(600))
    second = like(first, catalogue(600) + catalogue(1200, start=600, labels=10), seed=3)
    new = second.records[600:]
    for side in ("val", "test"):
        assert held_out(first, side) < held_out(second, side)
        assert {r.split for r in new if r.pair in held_out(first, side)} == {side}
    seen = set(second.pairs("train"))
    ordinary = [r.split for r in new if r.pair in seen]
    assert ordinary.count("test") / len(ordinary) == pytest.approx(0.12, abs=0.01)


def test_a_training_photo_relabelled_as_a_held_out_pair_stays_and_is_named():
    first = split(records := catalogue(400))
    attribute, object_ = min(held_out(first, "test"))
    place = first.records.index(first.part("train")[0])
    records[place] = replace(records[place], attribute=attribute, object=object_)
    second = like(first, records)
    assert sides(second) == sides(first)
    assert f"are seen: {attribute} {object_}." in second.notes[-1]


def test_a_new_label_is_trained_on_though_a_test_photo_had_it_first():
    first = split(records := catalogue(400))
    place = first.records.index(first.part("test")[0])
    records[place] = replace(records[place], attribute="anew", object="o1")
    second = like(first, records + [photo(f"new {n}", "new", 1) for n in range(3)])
    assert ("anew", "o1") in second.pairs("train")


def test_a_given_split_must_agree_with_the_run():
    first = split(catalogue(300))
    assert like(first, first.records).records == first.records
    only_test = [r if r.split == "test" else replace(r, split="train") for r in first.records]
    assert like(first, only_test).records == first.records
    with pytest.raises(InputError, match=r"on another side.*--new-split"):
        like(first, split(catalogue(300), seed=1).records)
    with pytest.raises(InputError, match="has none of the photos"):
        like(first, catalogue(300, seed=1))


def test_the_commands_know_renamed_and_resaved_photos(trained, train_tiny, tmp_path, command):
    run = trained("linear")
    stored = run.folder.read_images(run.manifest).records
    copies = [replace(r, path=str(tmp_path / f"{n}.bmp"), split=None) for n, r in enumerate(stored)]
    for record, copy in zip(stored, copies, strict=True):
        Image.open(record.path).save(copy.path)
    table, out = tmp_path / "copies.csv", tmp_path / "split.csv"
    write_label_table(copies, table)
    options = "--seed", 5, "--split-like", run.folder.path
    assert command("data", "split", table, "--out", out, *options)[0] == 0
    assert [r.split for r in read_data(out).records] == [r.split for r in stored]

    first = shutil.copytree(run.folder.path, tmp_path / "first")
    second = train_tiny(tmp_path / "run", "linear", data=table, seed=5, epochs=1, split_like=first)
    shutil.rmtree(first)
    resumed = run_data(table, second.recipe, second.folder, second.manifest)
    assert [r.split for r in resumed.records] == [r.split for r in stored]


def test_a_folder_that_is_no_run_is_refused(toy_table, tmp_path, command):
    options = "--out", tmp_path / "split.csv", "--split-like", tmp_path
    status, _, errors = command("data", "split", toy_table, *options)
    assert status == 2
    assert "is not a run folder" in errors


def test_resuming_takes_the_stored_sides_and_not_the_seeds(trained, toy_table, tmp_path):
    run = trained("linear")
    folder = RunFolder(shutil.copytree(run.folder.path, tmp_path / "run"))
    other_seed = run.recipe.model_copy(update={"seed": 99})
    unfinished = run.manifest.model_copy(update={"status": "training"})
    rows = map(json.loads, (folder.path / "images.jsonl").read_text().splitlines())
    stored = {row["image"]: row["split"] for row in rows}
    assert sides(run_data(toy_table, other_seed, folder, None)) != stored
    assert sides(run_data(toy_table, other_seed, folder, unfinished)) == stored
    (folder.path / "images.jsonl").unlink()
    assert sides(run_data(toy_table, run.recipe, folder, unfinished)) == stored
    with pytest.raises(InputError, match=r"images\.jsonl: missing or damaged"):
        run_data(toy_table, other_seed, folder, unfinished)
