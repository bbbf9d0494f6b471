"""Scoring .npz files: our own, other people's, and broken ones."""

import io
import json
import os
import zipfile

import numpy as np
import pytest

import pairsight
from pairsight.metrics import evaluate_scores, score_files

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.integers(6, size=40)
ARRAYS = {
    "scores": RANDOM.integers(50, size=(40, 6)) + 20.0 * np.eye(6)[LABELS],
    "labels": LABELS,
    "seen": np.arange(6) < 4,
    "pairs": np.array([(a, o) for a in ("old", "new") for o in ("hat", "car", "mug")]),
}


def saved(folder, save=np.savez, **changes):
    arrays = {name: array for name, array in (ARRAYS | changes).items() if array is not None}
    save(folder / "scores.npz", **arrays)
    return folder / "scores.npz"


def with_header(folder, shape):
    """A tiny file that claims to hold scores of this shape."""
    header = io.BytesIO()
    description = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, description)
    with zipfile.ZipFile(path := saved(folder, scores=None), "a") as archive:
        archive.writestr("scores.npy", header.getvalue())
    return path


def test_a_runs_file_names_its_images_and_gives_its_figures(trained, tmp_path, command):
    model, path = trained("linear"), tmp_path / "scores.npz"
    options = ["--json", "--top-k", 2]
    printed = json.loads(command("evaluate", model.folder.path, *options, "--save-scores", path)[1])
    status, output, errors = command("score", path, *options)
    assert (status, errors) == (0, "")
    assert json.loads(output).items() <= printed.items()
    with np.load(path) as file:
        arrays = dict(file)
    truth = {record.path: record.pair for record in model.assess().data.records}
    pairs = map(tuple, arrays["pairs"][arrays["labels"]])
    assert dict(zip(arrays["images"], pairs, strict=True)) == truth
    with pytest.raises(pairsight.InputError, match="a name for each"):
        evaluate_scores(**arrays | {"images": ["one.jpg"]})
    # A file from before the names is still recognised as ours, and replaced.
    np.savez(path, **{name: array for name, array in arrays.items() if name != "images"})
    model.assess().save_scores(path)
    assert "images.npy" in zipfile.ZipFile(path).namelist()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"save": np.savez_compressed},
        {"scores": np.asfortranarray(ARRAYS["scores"])},
        *({"scores": ARRAYS["scores"].astype(kind)} for kind in (">f4", "f2", "i4", "u2")),
        *({"labels": LABELS.astype(kind)} for kind in ("u4", ">i2", "f4")),
        {"seen": ARRAYS["seen"].astype("u2"), "candidates": np.ones(6)},
        {"pairs": ARRAYS["pairs"].astype("S")},
        {"images": np.array([f"{n}.jpg" for n in range(40)], dtype=object)},
    ],
)
def test_other_codes_files_give_the_evaluators_figures(changes, tmp_path, monkeypatch):
    monkeypatch.setattr(score_files, "_SCORES_PER_BLOCK", 170)  # The last block is a short one.
    result = pairsight.score(saved(tmp_path, **changes), top_k=2)
    assert result.to_dict().items() >= evaluate_scores(**ARRAYS, top_k=2).to_dict().items()
    assert 0 < result.auc < 100


def test_the_command_prints_figures_and_says_what_it_left_out(tmp_path, command):
    allowed = np.arange(6) != 5
    path = saved(tmp_path, candidates=allowed, pair=ARRAYS["pairs"], pairs=None)
    status, output, errors = command("score", path, "--intervals")
    auc = evaluate_scores(**ARRAYS, candidates=allowed).auc
    name, value, low, _, high = output.splitlines()[1].split()
    assert (status, name, value) == (0, "AUC", f"{auc:.1f}")
    assert float(low) < auc < float(high)
    assert "among 5 pairs" in output
    assert "Not read: 'pair'" in errors
    assert f"{(LABELS == 5).sum()} images count as wrong" in errors


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"seen": None}, "no array `seen`, with a true or false for each column. It has 'scores'"),
        ({"scores": ARRAYS["scores"].T}, "a row for each image"),
        ({"scores": ARRAYS["scores"][0]}, "`scores` has the shape (6,)"),
        ({"scores": ARRAYS["scores"][:0]}, "`scores` has the shape (0, 6)"),
        ({"scores": ARRAYS["scores"] * np.nan}, "NaN"),
        ({"scores": ARRAYS["scores"] * 1j}, "complex128"),
        ({"labels": LABELS + 1}, "must lie in 0 to 5"),
        ({"labels": LABELS / 2}, "one column number per image"),
        ({"labels": LABELS.astype(str)}, "true column, counted from 0"),
        ({"seen": np.arange(4)}, "`seen` has the shape (4,)"),
        ({"seen": np.arange(6)}, "must be a mask"),
        ({"candidates": np.zeros(6)}, "allows no pair"),
        ({"images": ["one.jpg"]}, "`images` has the shape (1,)"),
    ],
)
def test_wrong_arrays_are_refused(changes, cause, tmp_path, command):
    status, output, errors = command("score", path := saved(tmp_path, **changes))
    assert (status, output) == (2, "")
    assert errors.startswith(f"Error: {path}: ")
    assert cause in errors


def test_nothing_is_unpickled(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    with pytest.raises(pairsight.InputError, match=r"Python objects.*astype\(str\)"):
        pairsight.score(saved(tmp_path, pairs=np.full((6, 2), Marker())))
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("shape", "top_k", "cause"),
    [
        ((10**12, 6), 1, "images is over the limit"),
        ((40, 10**7), 1, "pairs is over the limit"),
        ((10**5, 10**5), 1, "scores is over the limit"),
        ((10**6, 6), 100, "Lower top-k"),
        ((40, 6), 1, "not as long as its header says"),
    ],
)
def test_a_size_is_refused_from_the_header(shape, top_k, cause, tmp_path):
    with pytest.raises(pairsight.InputError, match=cause):
        pairsight.score(with_header(tmp_path, shape), top_k)


def test_other_files_are_refused(tmp_path):
    np.save(tmp_path / "one.npy", ARRAYS["scores"])
    (tmp_path / "cut.npz").write_bytes(saved(tmp_path).read_bytes()[:-30])
    causes = {"one.npy": "not an .npz", "cut.npz": "damaged", "": "not a file", "x": "not exist"}
    for name, cause in causes.items():
        with pytest.raises(pairsight.InputError, match=cause):
            pairsight.score(tmp_path / name)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_byte_never_changes_a_figure(save, tmp_path):
    path = saved(tmp_path, save, pairs=None)
    whole, expected, refused = path.read_bytes(), pairsight.score(path), 0
    for place in range(0, len(whole), 7):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            assert pairsight.score(path) == expected
        except pairsight.InputError:
            refused += 1
    assert refused > len(whole) / 14
