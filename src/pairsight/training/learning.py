"""Telling a model that learned nothing from one whose data is hard.

A low validation figure cannot tell them apart, so the test is on training images: whatever has
learned anything names those better than a guess does.
"""

import math

import numpy as np
from torch.nn.utils import get_total_norm

from pairsight.core.console import say
from pairsight.core.layout import BLANK
from pairsight.core.vocabulary import Indices
from pairsight.features.images import ImageSet
from pairsight.model.columns import open_reader
from pairsight.model.embedding import embed_columns, embed_set
from pairsight.scoring.bank import PrototypeBank
from pairsight.training.divergence import REMEDY, DivergedError
from pairsight.training.loop import Trainer

_SAMPLE = 1024
_FAIR_TRIAL = 50
"""After fewer steps than this, a sound run can still be at chance."""
_HUGE_WEIGHT = 10.0
"""As a root mean square. Weights start at 1 or less."""


def _clearly_above_chance(answers: Indices, labels: Indices, strictly: bool) -> bool:
    """Judge by the mean accuracy over the labels."""
    kinds, true, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if len(kinds) < 2:
        return True
    chance = 1 / len(kinds)
    accuracy = (np.bincount(true, answers == labels) / counts).mean()
    noise = chance * math.sqrt(chance * (1 - chance) * (1 / counts).sum())
    # A few images could never clear three times the noise, so the margin has a ceiling.
    ceiling = (1 - chance) / 2 * (1 if strictly else chance)
    return bool(accuracy > chance + min(3 * noise, ceiling))


def _beats_guessing(trainer: Trainer, strictly: bool) -> bool:
    """Whether some training images' pairs or, without one each, any of their fields are named."""
    network, workers, runner = trainer.network, trainer.workers, trainer.runner
    # In content order, these are a random sample.
    images = ImageSet(runner.images.records[:_SAMPLE], network.tower, workers)
    if network.layout.is_one_pair:
        labels = runner.labels[:_SAMPLE]
        bank = PrototypeBank(network.method, network.vocabulary.union(labels))
        blocks = (block for _, block in bank.rows(embed_set(bank, images, workers)))
        answers = np.concatenate([b.nan_to_num(-math.inf).argmax(1).cpu().numpy() for b in blocks])
        true = network.vocabulary.positions(labels, bank.pairs)
        return _clearly_above_chance(answers, true, strictly)
    reader = open_reader(network)
    fields = reader.read(embed_columns([c.bank for c in reader.choosers], images, workers))
    given = [runner.columns[0].objects, *(own.values[:, 0] for own in runner.columns)]
    trials = []
    for values, labels in zip([fields.objects, *fields.attributes], given, strict=True):
        known = np.flatnonzero(labels[:_SAMPLE] != BLANK)
        if len(np.unique(labels[known])) > 1:
            answers = values.nan_to_num(0).argmax(1).numpy()
            trials.append(_clearly_above_chance(answers[known], labels[known], strictly))
    return any(trials) or not trials


def _last_epoch_beats_guessing(trainer: Trainer) -> bool:
    """A few validation images can choose an early epoch of a run that did learn."""
    if not trainer.last:
        return False
    network, kept = trainer.network, trainer.network.trained_state()
    network.load_trained_state(trainer.last, trainer.source)
    learned = _beats_guessing(trainer, strictly=False)
    network.load_trained_state(kept, trainer.source)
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
