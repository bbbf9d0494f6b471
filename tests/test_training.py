import json
import os
import shutil
import signal
from dataclasses import replace

import pytest
import torch
from filelock import FileLock

import pairsight
from pairsight import InputError, PairsightError
from pairsight.core.errors import InterruptedRunError
from pairsight.data.label_tables import write_label_table
from pairsight.training.selection import Selection
from pairsight.training.steps import BatchRunner


def weights(model, name="weights.safetensors"):
    return (model.folder.path / name).read_bytes()


@pytest.fixture
def on_batch(monkeypatch):
    """Calls a function with the number and the losses of each batch."""

    def watch(function):
        original, numbers = BatchRunner.losses, iter(range(10**9))

        def losses(*arguments):
            found = original(*arguments)
            return function(next(numbers), found) or found

        monkeypatch.setattr(BatchRunner, "losses", losses)

    return watch


def test_equal_seeds_give_equal_weights(trained, train_tiny, tmp_path):
    state = torch.get_rng_state()
    assert weights(train_tiny(tmp_path / "same")) == weights(trained())
    assert torch.get_rng_state().equal(state)
    assert weights(train_tiny(tmp_path / "other", seed=1, split_seed=0)) != weights(trained())


def test_test_labels_do_not_reach_the_model(trained, train_tiny, tmp_path):
    records = trained().folder.read_images(trained().manifest).records
    swapped = [
        replace(r, attribute="blue", object="day") if r.split == "test" else r for r in records
    ]
    write_label_table(swapped, tmp_path / "swapped.csv")
    model = train_tiny(tmp_path / "run", data=tmp_path / "swapped.csv")
    assert weights(model) == weights(trained())
    assert model.calibration_for() == trained().calibration_for()


def test_selection_keeps_the_best_epoch_and_patience_counts_from_the_last_gain():
    selection = Selection()
    assert [selection.offer(e, s) for e, s in enumerate([5, 9, 9, 3], 1)] == [
        True,
        True,
        True,
        False,
    ]
    assert [selection.is_exhausted(4, patience) for patience in (0, 2, 3)] == [False, True, False]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_keeps_the_losses_in_float32(train_tiny, on_batch, tmp_path, precision):
    types = set()
    on_batch(lambda _, losses: types.update(loss.dtype for loss in losses.values()))
    changes = {"precision": precision, "tune": "adapters", "tuned_blocks": 1}
    first, second = train_tiny(tmp_path, "i2cd", changes, epochs=2).folder.read_history()
    assert (types, second["loss"] < first["loss"]) == ({torch.float32}, True)


def test_early_stopping(train_tiny, tmp_path):
    history = train_tiny(tmp_path, changes={"patience": 2}, epochs=60).folder.read_history()
    areas = [entry["validation"]["auc"] for entry in history]
    assert len(areas) == areas.index(max(areas)) + 3 < 60


TUNED = {"backbone.tune": "weights", "backbone.augmentation": "crop", "training.accumulate": 2}


@pytest.mark.parametrize(
    ("recipe", "changes", "number", "batch"),
    [
        ("deca", {"training.refit": True}, signal.SIGINT, 24),
        ("deca", TUNED, signal.SIGTERM, 13),
        ("i2cd", {}, signal.SIGTERM, 4),
    ],
)
def test_a_signal_saves_and_resuming_changes_nothing(
    train_tiny, on_batch, tmp_path, recipe, changes, number, batch
):
    unbroken = train_tiny(tmp_path / "unbroken", recipe, changes, epochs=2)
    on_batch(lambda count, _: os.kill(os.getpid(), number) if count == batch else None)
    with pytest.raises(InterruptedRunError, match="--resume"):
        train_tiny(tmp_path / "run", recipe, changes, epochs=2)
    with pytest.raises(InputError, match="has not finished"):
        pairsight.load(tmp_path / "run")
    resumed = train_tiny(tmp_path / "run", recipe, changes, epochs=2, resume=True)
    assert resumed.manifest.checksums == unbroken.manifest.checksums
    losses = [[entry["loss"] for entry in m.folder.read_history()] for m in (resumed, unbroken)]
    assert losses[0] == losses[1]


def test_resuming_refuses_other_data_and_other_settings(
    train_tiny, on_batch, toy_records, tmp_path
):
    on_batch(lambda count, _: signal.raise_signal(signal.SIGINT) if count == 0 else None)
    with pytest.raises(InterruptedRunError):
        train_tiny(tmp_path / "run")
    write_label_table(toy_records[1:], tmp_path / "fewer.csv")
    with pytest.raises(InputError, match=r"fewer\.csv: its images, labels or split have changed"):
        train_tiny(tmp_path / "run", data=tmp_path / "fewer.csv", resume=True)
    with pytest.raises(InputError, match="seed = 0, not 5"):
        train_tiny(tmp_path / "run", seed=5, resume=True)


def test_a_full_disk_leaves_the_last_checkpoint(
    trained, train_tiny, on_batch, tmp_path, monkeypatch
):
    full = []

    def sync(_):
        if full:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", sync)
    on_batch(lambda count, _: full.append(True) if count == 3 else None)
    with pytest.raises(PairsightError, match=r"checkpoint\.safetensors: cannot be written"):
        train_tiny(tmp_path, changes={"checkpoint_seconds": 0})
    full.clear()
    assert weights(train_tiny(tmp_path, resume=True)) == weights(trained())


@pytest.mark.parametrize(("failing", "epochs"), [(range(3, 6), 3), (range(13, 999), 1)])
def test_losses_that_are_not_finite(train_tiny, on_batch, tmp_path, capsys, failing, epochs):
    on_batch(
        lambda count, losses: {"pair": losses["pair"] * torch.nan} if count in failing else None
    )
    model = train_tiny(tmp_path, epochs=3)
    assert "not finite" in capsys.readouterr().err
    assert len(model.folder.read_history()) == epochs
    assert all(value.isfinite().all() for value in model.network.state_dict().values())


def test_folders_are_never_overwritten_unasked(trained, train_tiny, tmp_path):
    run = shutil.copytree(trained().folder.path, tmp_path / "run")
    with pytest.raises(InputError, match="holds a finished run"):
        train_tiny(run)
    with pytest.raises(InputError, match="is not a run"):
        train_tiny(tmp_path, overwrite=True)
    with FileLock(run / ".lock"), pytest.raises(InputError, match="another process"):
        train_tiny(run, overwrite=True)
    with pytest.raises(InputError, match="no such file"):
        train_tiny(run, data=tmp_path / "typo.csv", overwrite=True)
    assert weights(pairsight.load(run)) == weights(trained())
    assert weights(train_tiny(run, epochs=1, overwrite=True)) != weights(trained())


@pytest.mark.parametrize(
    "name",
    ["run.json", "recipe.toml", "vocabulary.json", "weights.safetensors", "calibration.json"],
)
def test_a_damaged_run_is_a_clear_error(trained, toy_records, tmp_path, command, name):
    run = shutil.copytree(trained().folder.path, tmp_path / "run")
    (run / name).write_bytes((run / name).read_bytes()[:-7] + b"\1\2\3\4")
    status, _, errors = command("predict", run, toy_records[0].path)
    assert (status, name in errors) == (2, True)


def test_a_newer_run_asks_for_an_upgrade(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade pairsight"):
        pairsight.load(tmp_path)


def test_a_run_follows_its_backbone_and_refuses_another(trained, models, tmp_path):
    copy = shutil.copytree(models["dinov2"], tmp_path / "copy")
    run = trained().folder.path
    assert (
        pairsight.load(run, settings={"backbone.name": copy}).evaluate().auc
        == trained().evaluate().auc
    )
    with pytest.raises(InputError, match="not the weights that the run was trained on"):
        pairsight.load(run, settings={"backbone.name": models["vit"]}).evaluate()


def test_refit_predicts_while_the_first_model_is_evaluated(
    trained, train_tiny, toy_records, tmp_path
):
    model = train_tiny(tmp_path, refit=True)
    result = model.evaluate("test", "open")
    assert result.auc == trained().evaluate("test", "open").auc
    assert "first model" in result.notes[0]
    assert weights(model, "refit.safetensors") != weights(model)
    assert all(p.seen for p in model.predict(toy_records[0].path, top_k=16)[0].predictions)


def test_training_images_are_not_evaluated_under_another_split(trained, toy_records, tmp_path):
    write_label_table([replace(r, split="test") for r in toy_records], tmp_path / "all.csv")
    trained_on = len(trained().folder.read_images(trained().manifest).part("train"))
    result = trained().evaluate(data=tmp_path / "all.csv")
    assert (result.left_out["trained_on"], result.images) == (trained_on, 256 - trained_on)


def test_moved_data_keeps_its_split(trained, toy_table, tmp_path):
    moved = shutil.copytree(toy_table.parent, tmp_path / "moved")
    assert trained().evaluate(data=moved / "labels.csv") == trained().evaluate()


def test_unreadable_rows_stop_training_unless_skipped(train_tiny, toy_records, tmp_path, capsys):
    (tmp_path / "bad.png").write_text("damaged")
    records = [(r.path, *r.pair) for r in toy_records] + [(tmp_path / "bad.png", "blue", "day")]
    with pytest.raises(InputError, match=r"(?s)1 of 257 rows.*row 257.*bad\.png"):
        train_tiny(tmp_path / "run", data=records)
    assert not (tmp_path / "run").exists()
    train_tiny(
        tmp_path / "run", data=records, skip_unusable=True, epochs=1, changes={"tensorboard": True}
    )
    assert "bad.png" in capsys.readouterr().err
    assert list((tmp_path / "run/tensorboard").iterdir())
