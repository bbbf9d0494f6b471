"""Learning rates that are far off, and batches that are not finite."""

import pytest
import torch

import pairsight
from pairsight import InputError, PairsightError
from pairsight.features.images import ImageSet
from pairsight.methods.deca import DeCa
from pairsight.nn.flow import ActNorm
from pairsight.training import loop, mixing
from pairsight.training.steps import BatchRunner


@pytest.mark.parametrize(("rate", "epochs"), [(1000, 2), (1e-9, 5)])
def test_a_run_that_never_learned_fails(train_tiny, tmp_path, rate, epochs):
    with pytest.raises(PairsightError, match=r"never learned.*training\.learning_rate"):
        train_tiny(tmp_path, changes={"training.learning_rate": rate}, epochs=epochs)
    with pytest.raises(InputError, match="training failed"):
        pairsight.load(tmp_path)
    assert train_tiny(tmp_path, epochs=1).manifest.best_epoch == 1


def test_a_short_run_at_chance_is_only_warned(train_tiny, tmp_path, capsys):
    train_tiny(tmp_path / "short", changes={"training.learning_rate": 1e-9}, epochs=1)
    assert "Train for more epochs" in capsys.readouterr().err
    train_tiny(tmp_path / "untrained", epochs=0)
    assert "a guess" not in capsys.readouterr().err


def test_a_sound_run_passes_however_low_its_validation_auc(trained, train_tiny, tmp_path):
    records = trained().folder.read_images(trained().manifest).records
    held_out = [record for record in records if record.split == "val"]
    # Every validation image has the label of one of another pair.
    held_out.sort(key=lambda record: record.pair)
    shift = len(held_out) // 2
    labels = {r.path: held_out[n - shift].pair for n, r in enumerate(held_out)}
    rows = (",".join((r.path, *labels.get(r.path, r.pair), r.split)) for r in records)
    (tmp_path / "hard.csv").write_text("\n".join(["image,attribute,object,split", *rows]))
    assert train_tiny(tmp_path / "run", data=tmp_path / "hard.csv").evaluate("val").auc < 1


def test_scores_that_turn_to_nan_leave_the_best_epoch(train_tiny, tmp_path, monkeypatch, capsys):
    expected = train_tiny(tmp_path / "one", epochs=1).manifest.checksums
    close = loop.Trainer._close_epoch

    def spoil(trainer, epochs):
        if trainer.position.epoch == 1:
            for parameter in trainer.network.method.parameters():
                parameter.data.fill_(torch.nan)
        return close(trainer, epochs)

    monkeypatch.setattr(loop.Trainer, "_close_epoch", spoil)
    model = train_tiny(tmp_path / "run", epochs=3)
    assert "scores after epoch 2 were not finite. Epoch 1" in capsys.readouterr().err
    assert model.manifest.checksums == expected


def test_a_mix_that_cannot_be_fitted_falls_back(train_tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(mixing, "_likeliest", lambda *given: given[-1].start * torch.nan)
    assert train_tiny(tmp_path, "blend", epochs=1).evaluate("val").auc > 50


@pytest.mark.parametrize("recipe", ["i2cd", "tmn"])
def test_a_first_batch_of_nan_leaves_no_trace(train_tiny, tmp_path, monkeypatch, recipe):
    def skipping_the_first(spoil):
        original, calls = BatchRunner._features, []

        def features(runner, plan):
            found = original(runner, plan)
            calls.append(plan)
            if len(calls) == 1:
                spoil(found.pooled)
            return found

        with monkeypatch.context() as patch:
            patch.setattr(BatchRunner, "_features", features)
            return train_tiny(tmp_path, recipe, epochs=1, overwrite=True).manifest.checksums

    spoiled = skipping_the_first(lambda pooled: pooled.data.fill_(torch.nan))
    step, steps = loop.Trainer._step, []
    monkeypatch.setattr(
        loop.Trainer, "_step", lambda *given: steps.append(1) or (len(steps) > 1 and step(*given))
    )
    assert spoiled == skipping_the_first(lambda _: None)


def test_a_gradient_of_nan_is_skipped_without_clipping(train_tiny, tmp_path, monkeypatch, capsys):
    losses, calls = DeCa.losses, []

    def spoiled(method, batch):
        calls.append(batch)
        flat = (0 * next(method.parameters()).sum()).sqrt() if len(calls) == 1 else torch.zeros(())
        return losses(method, batch) | {"flat": flat}

    monkeypatch.setattr(DeCa, "losses", spoiled)
    model = train_tiny(tmp_path, epochs=1)
    assert model.recipe.training.clip_norm is None
    assert capsys.readouterr().err.count("Skipped step") == 1


def test_an_image_of_nan_enters_no_statistic(train_tiny, tmp_path, monkeypatch):
    inputs = ImageSet.inputs

    def spoiled(images, rows):
        taps = inputs(images, rows)
        for values in taps.values() if images.records[0].split == "train" else ():
            values[torch.from_numpy(rows == 0)] = torch.nan
        return taps

    monkeypatch.setattr(ImageSet, "inputs", spoiled)
    model = train_tiny(tmp_path, "blend", {"backbone.standardise": True}, epochs=1)
    assert model.evaluate("val").auc > 50


def test_actnorm_starts_on_the_first_finite_batch():
    norm, batch = ActNorm(3), 5 + 2 * torch.randn(64, 3)
    norm(torch.full((4, 3), torch.nan))
    torch.testing.assert_close(norm(batch)[0].std(0), torch.ones(3))
