"""What the data commands show of their reading, and samples."""

import json

from hypothesis import given
from hypothesis import strategies as st

from pairsight.data.dataset import Dataset, Problem, Record, list_problems
from pairsight.data.sampling import take_sample


def test_check_and_split_show_the_labels_and_the_splits_source(toy_table, tmp_path, command):
    sample = ["--sample", 64]
    checked = command("data", "check", toy_table, *sample)[1]
    told = command("data", "split", toy_table, *sample, "--out", tmp_path / "split.csv")[2]
    for text in (checked, told):
        assert "Attributes: blue (16), green (16), pale red (16), yellow (16)." in text
        assert "Split: made by pairsight" in text
    for flag, source in {"--no-new-split": "the column 'split'", "--new-split": None}.items():
        report = json.loads(command("data", "check", tmp_path / "split.csv", "--json", flag)[1])
        assert (report["split_source"], report["labels"]["objects"]["day"]) == (source, 16)


def test_missing_photos_are_not_counted_as_images(toy_table, tmp_path, command):
    (tmp_path / "more.csv").write_text(toy_table.read_text() + "lost.png,blue,day,\n")
    output = command("data", "check", tmp_path / "more.csv", "--images", toy_table.parent)[1]
    assert output.startswith("256 images, 4 attributes, 4 objects, 16 pairs, and 1 rows that")


def test_a_common_problem_hides_no_other():
    problems = [Problem("missing image", "gone")] * 38_000 + [Problem("conflict", "which?", 0)] * 3
    text = list_problems(problems)
    assert ("missing image (38,000 unusable)" in text, text.count("which?")) == (True, 3)
    assert len(text.splitlines()) < 25


@given(st.lists(st.integers(0, 4), min_size=1, max_size=40), st.integers(1, 40), st.integers(0, 9))
def test_a_sample_keeps_every_pair_that_fits_wherever_the_data_lies(labels, size, seed):
    def sample(root, order):
        records = [Record(f"/{root}/{n}.jpg", str(a), "hat") for n, a in enumerate(labels)]
        kept = take_sample(Dataset("toy", records[::order]), size, seed).records
        return {(record.path[3:], record.attribute) for record in kept}

    kept = sample("a", 1)
    assert (len(kept), kept) == (min(size, len(labels)), sample("b", -1))
    assert len({attribute for _, attribute in kept}) == min(size, len(set(labels)))


def test_another_seed_gives_another_sample(toy_records):
    first, second = (take_sample(Dataset("toy", toy_records), 32, seed).records for seed in (0, 1))
    assert first != second
