"""What every method must do."""

import shutil

import numpy as np
import pytest
import torch

import pairsight
from pairsight.core.devices import Workers
from pairsight.data.batches import plan_epoch
from pairsight.inference import scoring
from pairsight.inference.images import ImageSet
from pairsight.inference.scoring import PrototypeBank
from pairsight.methods.registry import METHODS
from pairsight.training.steps import BatchRunner

# Zero-shot CLIP learns nothing, and has its own tests.
pytestmark = pytest.mark.parametrize("name", sorted(set(METHODS) - {"clip"}))


def test_it_learns_unseen_pairs(trained, name):
    result = trained(name).evaluate("test", "open")
    assert result.best_unseen > 70
    assert min(result.seen_accuracy, result.unseen_accuracy) > 50  # Chance is 1 in 16.


def test_exactly_the_trainable_parameters_get_gradients(trained, name):
    model = pairsight.load(trained(name).folder.path, device="cpu")
    records = model.folder.read_images(model.manifest).part("train")
    network, workers = model.network.train(), Workers("cpu")
    runner = BatchRunner(network, ImageSet(records, network.tower, workers), workers)
    plan = plan_epoch(
        runner.labels, 32, "dataset" if network.needs.partners else None, np.random.default_rng(0)
    )[0]
    sum(runner.losses(plan, 0).values()).backward()
    for key, parameter in network.named_parameters():
        has_gradient = parameter.grad is not None and bool(parameter.grad.abs().sum() > 0)
        assert has_gradient == parameter.requires_grad, key


def test_scores_do_not_depend_on_block_size(trained, name, monkeypatch):
    assessment = trained(name).assess("val", "open")
    ((_, whole),) = assessment.bank.rows(assessment.images)
    monkeypatch.setattr(scoring, "PAIRS_PER_BLOCK", 5)
    monkeypatch.setattr(scoring, "IMAGES_PER_BLOCK", 7)
    pieced = torch.full_like(whole, torch.nan)
    for block, top, left in PrototypeBank(assessment.bank.method, assessment.bank.pairs).blocks(
        assessment.images
    ):
        pieced[top : top + len(block), left : left + block.shape[1]] = block
    torch.testing.assert_close(pieced, whole, atol=1e-5, rtol=1e-5)


def test_a_moved_run_scores_as_it_did_in_training(trained, name, tmp_path, toy_records):
    model = trained(name)
    moved = pairsight.load(shutil.copytree(model.folder.path, tmp_path / "moved"))
    kept = model.folder.read_history()[model.manifest.best_epoch - 1]["validation"]
    assert moved.evaluate("val").best_hm_bias == pytest.approx(kept["best_hm_bias"], abs=1e-5)
    paths = [record.path for record in toy_records[::40]]
    assert moved.predict(paths, top_k=3) == model.predict(paths, top_k=3)
