"""A damaged file of a run is named, in either format."""

import json
import shutil

import pytest
from test_migrations import as_format_1

import pairsight
from pairsight import InputError


def changed(**changes):
    def change(text):
        content = json.loads(text)
        return json.dumps(content | {key: edit(content[key]) for key, edit in changes.items()})

    return change


def first_lines(count):
    return lambda text: "".join(text.splitlines(keepends=True)[:count])


@pytest.fixture(params=[1, 2])
def run(request, trained, tmp_path):
    copy = as_format_1 if request.param == 1 else shutil.copytree
    return copy(trained().folder.path, tmp_path / "run")


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("vocabulary.json", changed(attributes=lambda names: names[::-1])),
        ("vocabulary.json", changed(objects=lambda names: [*names[:-1], "zebra"])),
        ("vocabulary.json", changed(seen=lambda pairs: pairs[1:])),
        ("images.jsonl", first_lines(-1)),
        ("images.jsonl", lambda text: "[]\n"),
        ("calibration.json", changed(temperature=lambda _: 0)),
        ("calibration.json", changed(temperature=lambda _: float("nan"))),
        ("calibration.json", changed(bias=lambda _: float("inf"))),
        ("history.jsonl", first_lines(0)),
        ("history.jsonl", lambda text: "{}\n" + text),
        ("run.json", lambda text: "[]"),
    ],
)
def test_damage_is_named(run, command, name, damage):
    (run / name).write_text(damage((run / name).read_text()))
    status, _, errors = command("evaluate", run)
    assert (status, f"{name}: missing or damaged" in errors) == (2, True)


def test_a_recipe_cut_at_any_line_is_damaged(run):
    text = (run / "recipe.toml").read_text()
    for count in range(len(text.splitlines())):
        (run / "recipe.toml").write_text(first_lines(count)(text))
        with pytest.raises(InputError, match=r"recipe\.toml: missing or damaged"):
            pairsight.load(run)


@pytest.mark.parametrize("name", ["weights.safetensors", "validation.safetensors", "images.jsonl"])
def test_resuming_a_finished_run_notices_a_lost_file(run, toy_table, command, name):
    (run / name).unlink()
    status, _, errors = command("train", toy_table, "--out", run, "--resume")
    assert (status, f"{name}: missing or damaged" in errors) == (2, True)


def test_prediction_alone_can_do_without_the_list_of_images(run, toy_table, toy_records):
    (run / "images.jsonl").unlink()
    (run / "history.jsonl").unlink()
    assert pairsight.load(run).predict(toy_records[0].path)[0].predictions
    with pytest.raises(InputError, match=r"images\.jsonl: missing or damaged"):
        pairsight.load(run).evaluate(data=toy_table)


def test_an_edited_manifest_is_damaged(trained, tmp_path):
    path = shutil.copytree(trained().folder.path, tmp_path / "run") / "run.json"
    path.write_text(changed(best_epoch=lambda epoch: epoch - 1)(path.read_text()))
    with pytest.raises(InputError, match=r"run\.json: missing or damaged"):
        pairsight.load(path.parent)
