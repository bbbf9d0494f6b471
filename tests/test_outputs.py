"""No output replaces anything but an earlier output of its kind."""

import errno
import logging
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import pairsight
from pairsight.core.staging import staging_folder
from pairsight.reports.page import write_report
from pairsight.serving.export import export_onnx

COMMANDS = {
    "scores": ["evaluate", "run", "labels.csv", "--save-scores"],
    "report": ["report", "run", "labels.csv", "--out"],
    "split": ["data", "split", "labels.csv", "--overwrite", "--out"],
}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def desk(trained, toy_table, tmp_path, monkeypatch):
    """A working folder with a run, its table and its photos."""
    shutil.copytree(trained("linear").folder.path, tmp_path / "run")
    shutil.copytree(toy_table.parent / "images", tmp_path / "images")
    shutil.copy(toy_table, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def forbid(monkeypatch, *names):
    for name in names:
        monkeypatch.setattr(f"pairsight.{name}", lambda *_: pytest.fail("the work began"))


@pytest.mark.parametrize("kind", COMMANDS)
def test_other_files_are_refused_before_the_work(kind, desk, command, monkeypatch):
    (desk / "index.html").write_text("<!doctype html><title>My shop</title>")
    (desk / "other.csv").write_text("image,attribute,object,split\na.png,red,car,train\n")
    np.savez(desk / "mine.npz", scores=[1])
    os.symlink("labels.csv", "soft.csv")
    os.link("labels.csv", "hard.csv")
    os.symlink("run", "linked")
    os.symlink("nothing", "broken")
    os.mkfifo("pipe")
    targets = "labels.csv soft.csv hard.csv new/../labels.csv labels.csv/x images/blue-day-0.png"
    targets += " run/run.json linked/weights.safetensors index.html other.csv mine.npz"
    targets += " images broken pipe" + " linked/refit.safetensors" * (kind != "split")
    before = contents(desk)
    forbid(monkeypatch, "model.model.Model.assess", "data.preparation.verify")
    for target in targets.split():
        status, _, errors = command(*COMMANDS[kind], target)
        assert (status, f"{target}: " in errors, "Nothing was written" in errors) == (2, True, True)
    assert contents(desk) == before


def test_an_output_replaces_its_own_kind_only(desk, command, monkeypatch):
    for kind, arguments in COMMANDS.items():
        assert command(*arguments, kind)[0] == 0
    monkeypatch.setattr(
        "pairsight.reports.page.render_report", lambda *_: (desk / "report").read_text()
    )
    for kind, arguments in COMMANDS.items():
        earlier = os.stat(kind).st_ino
        statuses = {other: command(*arguments, other)[0] for other in COMMANDS}
        assert statuses == dict.fromkeys(COMMANDS, 2) | {kind: 0}
        assert os.stat(kind).st_ino != earlier


def test_python_calls_are_guarded_too(desk):
    model, before = pairsight.load("run"), contents(desk)
    for write in (model.assess().save_scores, lambda path: write_report(model, path)):
        for target in ("labels.csv", "run/refit.safetensors"):
            with pytest.raises(pairsight.InputError, match="Nothing was written"):
                write(desk / target)
    assert contents(desk) == before


def test_an_earlier_split_is_kept_unasked_or_as_the_input(desk, command):
    assert command("data", "split", "labels.csv", "--out", "split.csv")[0] == 0
    assert "--overwrite" in command("data", "split", "labels.csv", "--out", "split.csv")[2]
    shutil.rmtree("run")
    os.remove("labels.csv")
    for data in ("split.csv", "."):
        assert "an input" in command("data", "split", data, "--out", "split.csv", "--overwrite")[2]


@pytest.mark.parametrize("name", ["labels.csv", "labels.md", "labels.tex", "labels.png"])
def test_reproduce_keeps_files_that_have_its_tables_name(name, desk, command, monkeypatch):
    (desk / "labels.toml").write_text('sweep = {recipe = "linear", key = "seed", values = [0]}')
    os.rename("labels.csv", "data.csv")
    shutil.copy("images/blue-day-0.png" if name.endswith("png") else "data.csv", name)
    forbid(monkeypatch, "experiments.reproduce.reproduce")
    status, _, errors = command("reproduce", "labels.toml", "data.csv", "--out", ".")
    assert (status, f"{name}: exists" in errors) == (2, True)


def test_export_replaces_an_earlier_export_only(desk, command, monkeypatch):
    # Tracing takes seconds. test_deployment.py checks that a real graph is recognised.
    monkeypatch.setattr(
        "pairsight.serving.export._write_graph",
        lambda _, path: path.write_bytes(b"\x08\x0a\x12\x07pytorch"),
    )
    arguments = ["export", "run", "--out", "onnx", "--overwrite"]
    assert command(*arguments)[0] == 0
    assert "pass --overwrite" in command(*arguments[:-1])[2]
    assert "an input" in command(*arguments, "--pairs", "onnx/labels.json")[2]
    model = pairsight.load("run")
    for path, ours in contents(desk / "onnx").items():
        path.write_text("mine")
        with pytest.raises(pairsight.InputError, match=f"{path.name}: exists"):
            export_onnx(model.predictor(), desk / "onnx", overwrite=True)
        path.write_bytes(ours)
    (desk / "onnx/notes.txt").write_text("mine")
    (desk / "onnx/labels.json").unlink()
    assert command(*arguments)[0] == 0
    assert {"labels.json", "notes.txt"} < set(os.listdir("onnx"))


def test_export_blames_a_full_disk_and_cleans_up(desk, command, monkeypatch, caplog):
    def fill(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("torch.onnx.export", fill)
    caplog.set_level(logging.INFO, "torch.onnx")
    before = contents(desk)
    (desk / ".export.k1lled_0").mkdir()
    (desk / ".export.k1lled_0/model.onnx").write_text("half")
    status, _, errors = command("export", "run", "--out", "onnx")
    assert (status, "onnx: cannot be written (No space left" in errors) == (2, True)
    assert contents(desk) == before
    assert logging.getLogger("torch.onnx").level == logging.INFO


STAGE = """
import pathlib, sys
from pairsight.core.staging import staging_folder
with staging_folder(pathlib.Path(sys.argv[1]), "export", ["model"]) as folder:
    (folder / "model").touch()
    print(folder, flush=True)
    input()
"""


def test_a_staging_folder_is_swept_only_once_its_process_is_dead(tmp_path):
    (tmp_path / ".export.mine").mkdir()
    (tmp_path / ".export.mine/notes").touch()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", STAGE, tmp_path], **pipes) as process:
        theirs = process.stdout.readline().strip()
        with staging_folder(tmp_path, "export", ["model"]):
            assert os.listdir(theirs) == ["model"]
        process.kill()
    with staging_folder(tmp_path, "export", ["model"]):
        pass
    assert os.listdir(tmp_path) == [".export.mine"]
