"""`--overwrite` leaves a whole run at every moment."""

import os
import shutil
import signal

import pytest

import pairsight
from pairsight import InputError, PairsightError
from pairsight.core.errors import InterruptedRunError
from pairsight.runs.integrity import check_resumed
from pairsight.runs.ownership import sole_writer
from pairsight.training.loop import Trainer


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained().folder.path, tmp_path / "run")


def whole(path):
    """Check every file of a run, and return what identifies it."""
    model = pairsight.load(path)
    check_resumed(model.folder, model.manifest, has_first_model=True)
    return model.manifest.checksums


def test_a_replacement_that_fails_leaves_the_old_run(train_tiny, run):
    before, names = whole(run), sorted(os.listdir(run))
    with pytest.raises(PairsightError, match=r"no model to keep.*is unchanged"):
        train_tiny(run, changes={"training.learning_rate": 1e30}, overwrite=True)
    assert (whole(run), sorted(os.listdir(run))) == (before, names)


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_interrupted_replacement_is_resumed(
    train_tiny, toy_table, run, tmp_path, monkeypatch, capsys, overwrite
):
    before, close = whole(run), Trainer._close_epoch
    with monkeypatch.context() as patch:
        patch.setattr(
            Trainer, "_close_epoch", lambda *a: signal.raise_signal(signal.SIGINT) or close(*a)
        )
        with pytest.raises(InterruptedRunError):
            train_tiny(run, epochs=2, overwrite=True)
    assert whole(run) == before
    with pytest.raises(InputError, match="unfinished replacement"):
        train_tiny(run)
    pairsight.train(toy_table, run, resume=True, overwrite=overwrite)
    assert "Resuming in epoch 2" in capsys.readouterr().err
    assert whole(run) == train_tiny(tmp_path / "unbroken", epochs=2).manifest.checksums


@pytest.mark.parametrize("kind", ["train", "zero-shot"])
def test_a_kill_at_any_moment_leaves_the_old_run_or_the_new(
    train_tiny, models, run, tmp_path, monkeypatch, kind
):
    (run / "notes.txt").write_text("mine")
    old, moments = whole(run), []

    def copying_first(change):
        def changed(*given, **named):
            if str(given[0]).startswith(str(run)) or "dir_fd" in named:
                moments.append(shutil.copytree(run, tmp_path / str(len(moments))))
            return change(*given, **named)

        return changed

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink", "rmdir"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        if kind == "train":
            train_tiny(run, epochs=1, overwrite=True)
        else:
            pairsight.zero_shot(["red"], ["hat"], run, backbone=models["clip"], overwrite=True)
    new, found = whole(run), [whole(moment) for moment in moments]
    switch = found.index(new)
    assert switch > 5
    assert found == [old] * switch + [new] * (len(found) - switch)
    assert (run / "notes.txt").exists()
    for moment in moments[switch:]:
        with sole_writer(pairsight.load(moment).folder):
            assert (whole(moment), sorted(os.listdir(moment))) == (new, sorted(os.listdir(run)))


def test_a_model_that_was_replaced_while_open_says_so(train_tiny, run):
    opened = pairsight.load(run)
    train_tiny(run, epochs=1, overwrite=True)
    with pytest.raises(InputError, match="was replaced after it was opened"):
        opened.evaluate()
