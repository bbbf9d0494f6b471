"""`pairsight review` on real runs: what it lists, and the table that comes of it."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from reviews import Client, table_rows
from toy_catalogue import OPTIONS, draw_catalogue, with_blanks, write_rows
from toy_data import COLOURS, PATTERNS, toy_image

import pairsight
from pairsight.curation.label_studio import write_tasks
from pairsight.curation.proposals import labels_of
from pairsight.curation.reviewing.run_rows import run_rows
from pairsight.curation.reviewing.server import ReviewServer
from pairsight.data.dataset import DataSettings
from pairsight.data.label_tables import write_label_table
from pairsight.data.sources import read_data


@pytest.fixture(scope="module")
def run(trained):
    return trained("linear").folder.path


@pytest.fixture(scope="module")
def new_photos(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("photos") / "new é & co", np.random.default_rng(5)
    folder.mkdir()
    for number, (colour, pattern) in enumerate(zip(COLOURS, PATTERNS, strict=True)):
        toy_image(colour, pattern, random).save(folder / f"new {number}.png")
    return folder


@pytest.fixture(scope="module")
def catalogue_run(train_tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalogue")
    rows = with_blanks(draw_catalogue(folder / "photos", 120), 0.1)
    rows = [row | {"product": f"p{number // 2}"} for number, row in enumerate(rows)]
    table, options = write_rows(rows, folder / "shop.csv"), OPTIONS | {"group_column": "product"}
    return train_tiny(folder / "run", "linear", {"training.epochs": 2}, table, **options)


@pytest.fixture
def visiting(monkeypatch):
    """Has a function use the next review's server, and then presses Ctrl-C."""
    serve = ReviewServer.serve_forever

    def arrange(visit):
        def serve_one_visit(server):
            threading.Thread(target=serve, args=[server, 0.01]).start()
            try:
                visit(Client(server.address))
            finally:
                server.shutdown()
            raise KeyboardInterrupt

        monkeypatch.setattr(ReviewServer, "serve_forever", serve_one_visit)

    return arrange


def labels_in(path, **settings):
    data = read_data(path, DataSettings(**settings))
    assert [problem for problem in data.problems if problem.unusable] == []
    return {Path(record.path).name: labels_of(record) for record in data.records}


def as_tuples(labels):
    return tuple(map(tuple, labels))


def contents(*places):
    return {f: f.read_bytes() for p in places for f in [p, *p.rglob("*")] if f.is_file()}


def test_decisions_survive_a_kill_and_the_review_goes_on(
    run, toy_table, new_photos, train_tiny, tmp_path, visiting, command
):
    out, before = tmp_path / "next.csv", contents(run, toy_table)
    arguments = ["review", run, new_photos, "--out", out, "--port", "0"]
    with subprocess.Popen(
        [sys.executable, "-m", "pairsight", *arguments],
        env=os.environ | {"PAIRSIGHT_QUIET": ""},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            client = Client(next(m[0] for x in process.stderr if (m := re.search(r"http\S+", x))))
            first, second, third, fourth = cards = client.page()["cards"]
            assert [c["certainty"] for c in cards] == sorted(c["certainty"] for c in cards)
            assert "another `pairsight review`" in command(*arguments)[2]
            client.decide({first["number"]: first["proposed"], third["number"]: "left out"})
            client.decide({second["number"]: [["teal"], ["BARS"]]})
        finally:
            process.kill()
    assert labels_in(out) == labels_in(toy_table) | {
        first["name"]: as_tuples(first["proposed"]),
        second["name"]: (("teal",), ("bars",)),
    }
    assert list(table_rows(out)[0]) == ["image", "attribute", "object"]

    def go_on(client):
        assert [card["name"] for card in client.page()["cards"]] == [fourth["name"]]
        assert "teal" in client.overview["words"][0]

    visiting(go_on)
    status, _, messages = command(*arguments)
    assert status == 0
    assert "1 open, 1 accepted, 0 kept, 1 corrected, 1 left out" in messages
    assert messages.endswith(f"pairsight train {out} --out NEW_RUN --split-like {run}\n")
    assert contents(run, toy_table) == before

    retrained = train_tiny(tmp_path / "again", "linear", {"training.epochs": 1}, out)
    assert "teal" in retrained.vocabulary.attributes
    status, _, messages = command("review", tmp_path / "again", "--out", out)
    assert (status, "is an input" in messages) == (2, True)


def test_the_audit_and_new_photos_add_up_in_one_table(
    run, toy_table, new_photos, tmp_path, visiting
):
    out, expected, before = tmp_path / "next.csv", labels_in(toy_table), contents(run)

    def audit(client):
        assert client.overview["counts"]["open"] == len(expected)
        first, second, third, *_ = cards = client.page()["cards"]
        assert [c["certainty"] for c in cards] == sorted(c["certainty"] for c in cards)
        assert as_tuples(third["given"]) == expected[third["name"]]
        client.decide({first["number"]: [["blue"], ["moon"]], second["number"]: "left out"})
        client.decide({third["number"]: third["given"]})
        expected[first["name"]] = ("blue",), ("moon",)
        del expected[second["name"]]

    def add(client):
        client.decide({0: [["green"], ["Moon"]]})
        expected["new 0.png"] = ("green",), ("moon",)

    visiting(audit)
    counts = pairsight.review(run, out=out, port=0).counts
    assert [counts[status] for status in ("kept", "corrected", "left out")] == [1, 1, 1]
    visiting(add)
    pairsight.review(run, new_photos, out=out, port=0)
    assert labels_in(out) == expected
    assert contents(run) == before


def test_a_table_of_photos_may_repeat_some_and_name_bad_ones(
    run, toy_records, new_photos, tmp_path, visiting, command
):
    (tmp_path / "bad.png").write_text("no photo")
    (tmp_path / "link").symlink_to(Path(toy_records[0].path).parent)
    own = f"link/{Path(toy_records[0].path).name}"
    photos = [new_photos / "new 0.png", new_photos / "new 0.png", "bad.png", own]
    table = write_rows([{"shot": photo} for photo in photos], tmp_path / "photos.csv")

    def visit(client):
        cards = client.page()["cards"]
        [known] = [card for card in cards if card["given"]]
        assert (len(cards), known["given"]) == (2, [["blue"], ["bars"]])
        assert "bad.png" in client.overview["notes"][0]
        client.decide({known["number"]: [["green"], ["bars"]]})

    visiting(visit)
    out = tmp_path / "next.csv"
    status, _, messages = command(
        "review", run, table, "--image-column", "shot", "--out", out, "--port", 0
    )
    assert (status, "bad.png: empty, or not an image" in messages) == (0, True)
    rows = table_rows(out)
    assert (len(rows), rows[0]["attribute"]) == (len(toy_records), "green")


def test_columns_lists_blanks_and_groups_come_back_with_the_printed_options(
    catalogue_run, new_photos, tmp_path, visiting, command
):
    out, printed = tmp_path / "next.csv", []
    photos = [{"image": new_photos / "new 0.png", "Product": "P3"}]

    def visit(client):
        [card] = client.page()["cards"]
        assert [bool(cell) for cell in card["proposed"]] == [True] * 3
        client.decide({0: [["sea, sky", "blue"], [], ["bars"]]})
        printed.extend(shlex.split(client.overview["train_command"])[5:])

    visiting(visit)
    pairsight.review(catalogue_run, write_rows(photos, tmp_path / "new.csv"), out=out, port=0)
    data = read_data(out, DataSettings(**OPTIONS, group_column="group"))
    stored = catalogue_run.folder.read_images(catalogue_run.manifest).records
    assert [(labels_of(r), r.group, r.split) for r in data.records] == [
        *((labels_of(r), r.group, None) for r in stored),
        ((("blue", "sea, sky"), (), ("bars",)), "p3", None),
    ]
    assert data.layout == catalogue_run.layout
    assert shlex.join(printed) == (
        "--attribute-column colours --attribute-column shade --several colours "
        "--object-column kind --partial --group-column group "
        f"--split-like {catalogue_run.folder.path}"
    )
    assert command("data", "split", out, *printed, "--out", tmp_path / "split.csv")[0] == 0


def test_only_the_sides_that_were_given_are_kept(toy_records, train_tiny, tmp_path, capsys):
    given = [replace(r, split="train" if n % 4 else "test") for n, r in enumerate(toy_records)]
    write_label_table(given, table := tmp_path / "given.csv")
    model = train_tiny(tmp_path / "run", "linear", {"training.epochs": 1}, table)
    assert model.folder.read_images(model.manifest).part("val")
    assert {r.path: r.split for r in run_rows(model)} == {r.path: r.split for r in given}
    table.unlink()
    assert {record.split for record in run_rows(model)} == {"train", "val", "test"}
    assert "--new-split" in capsys.readouterr().err


def test_bad_requests_are_refused_and_write_nothing(run, toy_table, new_photos, tmp_path, command):
    (theirs := tmp_path / "theirs.csv").write_text("image,attribute,object\r\na.png,red,hat\r\n")
    (export := tmp_path / "export.json").write_text('[{"id": 1, "annotations": []}]')
    before, out = contents(tmp_path, toy_table), tmp_path / "next.csv"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, cause in [
            (["--out", toy_table], "is an input"),
            (["--out", theirs], "is not an earlier reviewed table"),
            (["--out", tmp_path / "next.xlsx"], "ends in .csv"),
            (["--out", tmp_path / "tasks.json"], "--label-studio"),
            (["--out", out, "--label-studio"], "ends in .json"),
            (["--out", export, "--label-studio"], "is not an earlier list of Label Studio"),
            (["--out", out, "--port", taken.getsockname()[1]], "Change --port"),
            ([tmp_path / "nowhere.png", "--out", out, "--port", 0], "no such file"),
        ]:
            status, _, messages = command("review", run, *arguments)
            assert (status, cause in messages) == (2, True), messages
    written = contents(tmp_path, toy_table)
    assert {path: data for path, data in written.items() if path.suffix != ".lock"} == before


def exported(tasks_file, annotate):
    """Return what Label Studio exports once `annotate` has changed each prediction's result."""
    tasks = json.loads(tasks_file.read_text())
    for number, task in enumerate(tasks, 1):
        result = json.loads(json.dumps(task["predictions"][0]["result"]))
        annotations = [{"result": result, "was_cancelled": False}] if annotate(result) else []
        task.update(id=number, annotations=annotations)
    (path := tasks_file.with_name("export.json")).write_text(json.dumps(tasks))
    return path


def test_tasks_fit_their_config_and_their_export_is_read(
    catalogue_run, new_photos, tmp_path, command
):
    out = tmp_path / "tasks.json"
    for _ in range(2):
        status, _, messages = command(
            "review", catalogue_run.folder.path, new_photos, "--out", out, "--label-studio"
        )
        assert status == 0
    tasks, config = json.loads(out.read_text()), ElementTree.parse(tmp_path / "tasks.xml")
    photo, controls = config.find("Image"), {c.get("name"): c for c in config.iter("Choices")}
    kinds = {name: control.get("choice") for name, control in controls.items()}
    assert kinds == {"colours": "multiple", "shade": "single", "kind": "single"}
    assert f"DOCUMENT_ROOT={new_photos.parent}\n" in messages
    scores = [task["predictions"][0]["score"] for task in tasks]
    assert (len(scores), scores) == (4, sorted(scores))
    for task in tasks:
        address = task["data"][photo.get("value")[1:]]
        assert re.fullmatch(r"/data/local-files/\?d=new%20%C3%A9%20%26%20co/new%20\d.png", address)
        assert "annotations" not in task
        for result in task["predictions"][0]["result"]:
            control = controls[result["from_name"]]
            assert result["to_name"] == control.get("toName") == photo.get("name")
            assert set(result["value"]["choices"]) <= {choice.get("value") for choice in control}

    answers = iter([["blue", "yellow"], ["green"], None, ["blue"]])

    def annotate(result):
        result[0]["value"]["choices"] = next(answers)
        return result[0]["value"]["choices"]

    export = exported(out, annotate)
    labels = labels_in(export, **OPTIONS, images=str(new_photos))
    names = [Path(task["data"]["source_path"]).name for task in tasks]
    assert {name: own[0] for name, own in labels.items()} == {
        names[0]: ("blue", "yellow"),
        names[1]: ("green",),
        names[3]: ("blue",),
    }
    options = shlex.split(messages.splitlines()[-1])[5:]
    assert json.loads(command("data", "check", export, *options, "--json")[1])["images"] == 3


def test_any_results_can_be_written_as_tasks(trained, new_photos, tmp_path):
    model = trained("linear")
    results = model.predict([new_photos, tmp_path / "missing.png"])
    written = write_tasks(tmp_path / "t.json", model.layout, model.vocabularies, iter(results))
    assert written.count == 4
    assert labels_in(exported(written.tasks, bool), image_column="source_path") == {
        Path(r.image).name: ((r.best.attribute,), (r.best.object,)) for r in results[:4]
    }


def test_the_audits_tasks_show_the_given_labels(run, toy_records, tmp_path):
    pairsight.review(run, out=tmp_path / "tasks.json", label_studio=True)
    tasks = json.loads((tmp_path / "tasks.json").read_text())
    assert {task["data"]["source_path"]: task["data"]["given"] for task in tasks} == {
        record.path: ", ".join(record.pair) for record in toy_records
    }
    assert "$given" in (tmp_path / "tasks.xml").read_text()
