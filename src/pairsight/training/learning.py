"""Telling a model that learned nothing from one whose data is hard.

A low validation figure cannot tell them apart, so the test is on training images: whatever has
learned anything names those better than a guess does.
"""

import math

import numpy as np
from torch.nn.utils import get_total_norm

from pairsight.core.console import say
from pairsight.features.images import ImageSet
from pairsight.model.embedding import embed_set
from pairsight.scoring.bank import PrototypeBank
from pairsight.training.divergence import REMEDY, DivergedError
from pairsight.training.loop import Trainer

_SAMPLE = 1024
_FAIR_TRIAL = 50
"""After fewer steps than this, a sound run can still be at chance."""
_HUGE_WEIGHT = 10.0
"""As a root mean square. Weights start at 1 or less."""


def _beats_guessing(trainer: Trainer, strictly: bool) -> bool:
    """Whether the mean accuracy over the pairs of some training images is clearly above chance."""
    network, workers = trainer.network, trainer.workers
    records = trainer.runner.images.records[:_SAMPLE]  # In content order, a random sample.
    labels = trainer.runner.labels[:_SAMPLE]
    pairs = network.vocabulary.union(labels)
    if len(pairs) < 2:
        return True
    bank, true = PrototypeBank(network.method, pairs), network.vocabulary.positions(labels, pairs)
    images = embed_set(bank, ImageSet(records, network.tower, workers), workers)
    blocks = (block.nan_to_num(-math.inf) for _, block in bank.rows(images))
    answers = np.concatenate([block.argmax(1).cpu().numpy() for block in blocks])
    counts, chance = np.bincount(true), 1 / len(pairs)
    accuracy = (np.bincount(true, answers == true) / counts).mean()
    noise = chance * math.sqrt(chance * (1 - chance) * (1 / counts).sum())
    # A few images could never clear three times the noise, so the margin has a ceiling.
    ceiling = (1 - chance) / 2 * (1 if strictly else chance)
    return bool(accuracy > chance + min(3 * noise, ceiling))


def _last_epoch_beats_guessing(trainer: Trainer) -> bool:
    """A few validation images can choose an early epoch of a run that did learn."""
    if not trainer.last:
        return False
    network, kept = trainer.network, trainer.network.trained_state()
    network.load_trained_state(trainer.last, trainer.folder.path)
    learned = _beats_guessing(trainer, strictly=False)
    network.load_trained_state(kept, trainer.folder.path)
    return learned


def _blew_up(trainer: Trainer) -> bool:
    """Whether the loss doubled or stopped being finite, or the weights became huge."""
    first, history = trainer.position.first_loss, trainer.position.history
    doubled = first is not None and any(entry["loss"] > first + abs(first) for entry in history)
    weights = [p.detach() for p in trainer.network.parameters() if p.requires_grad]
    size = float(get_total_norm(weights)) / math.sqrt(sum(p.numel() for p in weights))
    return trainer.diverged or doubled or size > _HUGE_WEIGHT


def require_learning(trainer: Trainer) -> None:
    """Refuse a trained network that only guesses, or warn if it may just need more time."""
    steps = trainer.position.epoch * trainer.steps
    if not steps:
        return
    blew_up = _blew_up(trainer)
    if _beats_guessing(trainer, strictly=blew_up):
        return
    finding = "names its own training images no better than a guess"
    if not blew_up and _last_epoch_beats_guessing(trainer):
        say(f"Warning: the epoch that validation chose {finding}. Give it more validation images.")
    elif blew_up or steps >= _FAIR_TRIAL:
        remedy = REMEDY if blew_up else "Try another training.learning_rate, and check the labels."
        raise DivergedError(
            f"The model never learned: after {steps:,} steps it {finding}. {remedy}"
        )
    else:
        say(f"Warning: after only {steps} steps, the model {finding}. Train for more epochs.")
