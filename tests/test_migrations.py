"""Runs of an earlier format, and of a method whose mix has since changed."""

import json
import shutil
import signal

import pytest
import torch
from safetensors.torch import load_file, save_file

import pairsight
from pairsight import InputError
from pairsight.core.errors import InterruptedRunError
from pairsight.core.files import file_digest
from pairsight.methods import Mixing
from pairsight.methods.baselines.linear import LinearHeads
from pairsight.methods.blend import Blend
from pairsight.runs import migrations
from pairsight.runs.folder import RunFolder
from pairsight.training.checkpoint import read_checkpoint
from pairsight.training.loop import Trainer

FORMAT_1_KEYS = {
    *("pairsight_version", "status", "requested", "pretrained", "data_source", "data_fingerprint"),
    *("listed_pairs", "candidates", "best_epoch", "mix", "mixed_validation", "seconds"),
    *("refit_seen", "feasibility_threshold", "checksums"),
}


def as_format_1(run, to):
    """Copy a finished run, less all that format 2 added."""
    shutil.copytree(run, to)
    manifest = json.loads((to / "run.json").read_text())
    manifest = {key: manifest[key] for key in FORMAT_1_KEYS} | {"format_version": 1}
    for name in manifest["checksums"]:
        save_file({k: v.clone() for k, v in load_file(to / name).items()}, to / name)
        manifest["checksums"][name] = file_digest(to / name).hex()
    (to / "run.json").write_text(json.dumps(manifest))
    return to


def contents(run):
    return {path.name: path.read_bytes() for path in run.iterdir()}


@pytest.fixture
def with_terms(monkeypatch):
    """Gives the linear heads a mix with these terms and starting weights."""
    build = LinearHeads.__init__

    def change(**terms):
        start = torch.tensor([*terms.values()])

        def initialise(self, *arguments):
            build(self, *arguments)
            self.register_buffer("mix", start.clone())

        mixing = Mixing(tuple(terms), start, torch.zeros(len(terms), dtype=torch.bool), {})
        monkeypatch.setattr(LinearHeads, "__init__", initialise)
        monkeypatch.setattr(LinearHeads, "mixing", lambda _: mixing)

    return change


@pytest.mark.parametrize("old_format", [False, True])
def test_a_finished_run_follows_its_terms_names(train_tiny, with_terms, tmp_path, old_format):
    with_terms(a=1.0, b=2.0, unused=0.0)
    run = train_tiny(tmp_path / "run", "linear", epochs=1, refit=True).folder.path
    run = as_format_1(run, tmp_path / "old") if old_format else run
    before = contents(run)
    with_terms(new=5.0, b=6.0, a=7.0, newer=8.0)
    model = pairsight.load(run)
    assert model.network.method.mix.tolist() == model.deployed.method.mix.tolist() == [0, 2, 1, 0]
    assert contents(run) == before
    with_terms(a=1.0)
    with pytest.raises(InputError, match=r"weights\.safetensors: its mix uses the term 'b'"):
        pairsight.load(run).evaluate()


@pytest.mark.parametrize(("stage", "expected"), [("first", [5, 6, 7]), ("refit", [0, 2, 1])])
def test_a_resumed_run_follows_its_terms_names(
    train_tiny, with_terms, tmp_path, monkeypatch, stage, expected
):
    close = Trainer._close_epoch

    def stop(trainer, epochs):
        if trainer.position.stage == stage:
            signal.raise_signal(signal.SIGINT)
        return close(trainer, epochs)

    with_terms(a=1.0, b=2.0)
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_close_epoch", stop)
        with pytest.raises(InterruptedRunError):
            train_tiny(tmp_path, "linear", epochs=2, refit=True)
    with_terms(new=5.0, b=6.0, a=7.0)
    if stage == "first":
        with monkeypatch.context() as patch:
            patch.setattr(Trainer, "_close_epoch", stop)
            with pytest.raises(InterruptedRunError):
                train_tiny(tmp_path, "linear", epochs=2, refit=True, resume=True)
        checkpoint = read_checkpoint(RunFolder(tmp_path))
        assert checkpoint.weights["method.mix"].tolist() == [5, 2, 1]
    model = train_tiny(tmp_path, "linear", epochs=2, refit=True, resume=True)
    assert model.network.method.mix.tolist() == model.deployed.method.mix.tolist() == expected


def test_format_1_has_the_blends_first_twelve_terms_even_before_the_mix_is_fitted(trained):
    content = {"requested": {"method": {"name": "blend"}}, "mix": None}
    terms = migrations.migrated_manifest(content, 1)["unnamed_mix_terms"]
    assert (len(terms), terms[1], terms[-1]) == (12, "network attribute", "neighbours pair")
    assert set(terms) <= set(Blend.mixing(trained("blend").network.method).terms)


def test_a_change_to_recipes_reaches_both_of_an_old_runs_and_no_new_run(
    trained, tmp_path, monkeypatch
):
    def double(tables):
        tables["training"]["epochs"] *= 2

    new = trained().folder.path
    old = pairsight.load(as_format_1(new, tmp_path / "old"))
    monkeypatch.setitem(migrations.STEPS, 1, migrations.Step(recipe=(double,)))

    def epochs(run):
        model = pairsight.load(run)
        return model.recipe.training.epochs, model.manifest.requested["training"]["epochs"]

    assert (epochs(new), epochs(old.folder.path)) == ((6, 6), (12, 12))
    # As when it is resumed: the manifest is written in the new format, and the recipe is not.
    old.folder.write_manifest(old.folder.read_manifest())
    assert epochs(old.folder.path) == (12, 12)
