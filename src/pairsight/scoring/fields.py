"""From each column's probabilities of pairs to those of the object and of each column alone.

Every column has a view of the object, and their geometric mean is the one answer. A column's own
answer is then P(a) = sum over o of P(o) P(a | o), so a cell that is known reaches the others
through the object.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pairsight.core.layout import BLANK, ColumnLabels, Layout
from pairsight.core.vocabulary import Vocabulary
from pairsight.methods.interface import Embeddings
from pairsight.scoring.bank import PrototypeBank, count_images, select
from pairsight.scoring.calibration import Calibration

_LEAST_PROBABILITY = 1e-30
_LEAST_LOG_SHARE = -30.0


@dataclass(frozen=True)
class ListCalibration:
    """P(value is present) = sigmoid(slopes . `list_evidence` + the value's offset)."""

    slopes: tuple[float, float]
    offsets: tuple[float, ...]
    thresholds: tuple[float, ...]
    """A value is chosen from this probability up."""

    @classmethod
    def unfitted(cls, values: int) -> "ListCalibration":
        """Return the form that holds before validation data is seen."""
        return cls((0.5, 0.5), (1.0,) * values, (0.5,) * values)


@dataclass(frozen=True)
class ColumnCalibration:
    """What validation data chose for one attribute column."""

    pairs: Calibration = field(default_factory=Calibration)
    """In the open world."""
    temperature: float = 1.0
    lists: ListCalibration | None = None

    def chosen(self, probabilities: Tensor) -> Tensor:
        """Mark what belongs in each cell: the best value, and a list's others that pass."""
        least = probabilities.new_tensor(self.lists.thresholds if self.lists else torch.inf)
        return (probabilities >= least).scatter(1, probabilities.argmax(1, keepdim=True), True)


@dataclass(frozen=True)
class FieldCalibration:
    """What validation data chose for the object and for each column."""

    columns: tuple[ColumnCalibration, ...]
    object_temperature: float = 1.0

    @classmethod
    def unfitted(cls, layout: Layout, vocabularies: Sequence[Vocabulary]) -> "FieldCalibration":
        """Return the form in which a field's probability is a plain sum over the pairs."""
        lists = (
            ListCalibration.unfitted(len(vocabulary.attributes)) if column.several else None
            for column, vocabulary in zip(layout.columns, vocabularies, strict=True)
        )
        return cls(tuple(ColumnCalibration(lists=own) for own in lists))


@dataclass(frozen=True)
class Fields:
    """The probabilities of N images' fields."""

    objects: Tensor
    """(N, O)."""
    attributes: list[Tensor]
    """(N, A) for each column. Those of a column of lists need not add up to 1."""

    @classmethod
    def joined(cls, parts: Sequence["Fields"]) -> "Fields":
        """Stack several runs of images, on the CPU."""
        columns = zip(*(part.attributes for part in parts), strict=True)
        objects = torch.cat([part.objects for part in parts]).cpu()
        return cls(objects, [torch.cat(blocks).cpu() for blocks in columns])


class Chooser:
    """One column's candidates, with the calibration that turns their scores into probabilities."""

    def __init__(
        self,
        bank: PrototypeBank,
        vocabulary: Vocabulary,
        calibration: Calibration,
        allowed: NDArray[np.bool_] | None = None,
    ) -> None:
        self.bank, self.vocabulary, self.calibration = bank, vocabulary, calibration
        allowed = np.ones(len(bank.pairs), dtype=bool) if allowed is None else allowed
        self.allowed, self.seen = (
            torch.from_numpy(mask).to(bank.pair_tensor.device)
            for mask in (allowed, vocabulary.is_seen(bank.pairs))
        )

    def probabilities(self, logits: Tensor) -> Tensor:
        """Turn (B, P) logits into probabilities."""
        logits = logits.masked_fill(~self.allowed, -torch.inf)
        return self.calibration.probabilities(logits, self.seen)

    def _summed(self, values: Tensor, half: int) -> Tensor:
        size = len((self.vocabulary.attributes, self.vocabulary.objects)[half])
        places = self.bank.pair_tensor[:, half].expand(values.shape[0], -1)
        return values.new_zeros(values.shape[0], size).scatter_add(1, places, values)

    def _floored(self, joint: Tensor) -> Tensor:
        # An object that is known to be there needs its conditional, however unlikely it looks.
        return joint.clamp_min(_LEAST_PROBABILITY) * self.allowed

    def objects(self, joint: Tensor) -> Tensor:
        """Return (B, O) probabilities, from those of the pairs."""
        return self._summed(self._floored(joint), 1)

    def _given_object(self, joint: Tensor) -> Tensor:
        totals = self.objects(joint).clamp_min(_LEAST_PROBABILITY)
        return self._floored(joint) / totals.index_select(1, self.bank.pair_tensor[:, 1])

    def attributes(self, joint: Tensor, objects: Tensor) -> Tensor:
        """Return (B, A) probabilities, with the objects' as given."""
        weights = objects.index_select(1, self.bank.pair_tensor[:, 1])
        return self._summed(self._given_object(joint) * weights, 0)

    def likelihood(self, joint: Tensor, values: Tensor) -> Tensor:
        """Return (B, O): the log-probability of a (B, A) mask's values, or 0 for an empty row."""
        listed = values.index_select(1, self.bank.pair_tensor[:, 0])
        found = self._summed(self._given_object(joint) * listed, 1)
        return found.clamp_min(_LEAST_PROBABILITY).log() * values.any(1, keepdim=True)


def list_evidence(log_shares: Tensor) -> Tensor:
    """Return (B, A, 2): each value's log-share, and how far it lies below the leader's.

    Two values that are both present split their share, and the second figure makes up for that.
    """
    floored = log_shares.clamp_min(_LEAST_LOG_SHARE)
    return torch.stack([floored, floored - floored.amax(1, keepdim=True)], 2)


class FieldReader:
    """Reads every field of some images, given each column's embeddings of them."""

    def __init__(self, choosers: Sequence[Chooser], calibration: FieldCalibration) -> None:
        self.choosers, self.calibration = choosers, calibration

    def joints(self, images: Sequence[Embeddings]) -> Iterator[tuple[slice, list[Tensor]]]:
        """Yield runs of images with each column's probabilities of its pairs."""
        step = max(min(c.bank.rows_held for c in self.choosers) // len(self.choosers), 1)
        for start in range(0, count_images(images[0]), step):
            rows, joints = slice(start, start + step), []
            for chooser, own in zip(self.choosers, images, strict=True):
                ((_, logits),) = chooser.bank.logits(select(own, rows))
                joints.append(chooser.probabilities(logits))
            yield rows, joints

    def object_evidence(self, joints: Sequence[Tensor]) -> Tensor:
        """Return the (B, O) mean of the columns' log-probabilities."""
        views = [c.objects(joint).log() for c, joint in zip(self.choosers, joints, strict=True)]
        return torch.stack(views).mean(0)

    def _objects(self, joints: Sequence[Tensor], known: Sequence[ColumnLabels] | None) -> Tensor:
        logits = self.object_evidence(joints) / self.calibration.object_temperature
        if known is None:
            return logits.softmax(1)
        for chooser, joint, own in zip(self.choosers, joints, known, strict=True):
            values = torch.from_numpy(own.mask(len(chooser.vocabulary.attributes)))
            logits = logits + chooser.likelihood(joint, values.to(joint.device))
        given = torch.from_numpy(known[0].objects).to(logits.device)[:, None]
        certain = (torch.arange(logits.shape[1], device=logits.device) == given).to(logits)
        return torch.where(given == BLANK, logits.softmax(1), certain)

    def log_shares(self, joints: Sequence[Tensor], objects: Tensor) -> list[Tensor]:
        """Return each column's (B, A) log-probabilities, before its own calibration."""
        pairs = zip(self.choosers, joints, strict=True)
        return [chooser.attributes(joint, objects).log() for chooser, joint in pairs]

    def fields(
        self, joints: Sequence[Tensor], known: Sequence[ColumnLabels] | None = None
    ) -> Fields:
        """Return the fields of one run of images. `known` holds their cells that are given."""
        objects, attributes = self._objects(joints, known), []
        for shares, own in zip(
            self.log_shares(joints, objects), self.calibration.columns, strict=True
        ):
            if own.lists is None:
                attributes.append((shares / own.temperature).softmax(1))
            else:
                logits = list_evidence(shares) @ shares.new_tensor(own.lists.slopes)
                attributes.append((logits + shares.new_tensor(own.lists.offsets)).sigmoid())
        return Fields(objects, attributes)

    def read(
        self, images: Sequence[Embeddings], known: Sequence[ColumnLabels] | None = None
    ) -> Fields:
        """Return the fields of all the images, on the CPU."""
        parts = [
            self.fields(joints, known and [own[rows] for own in known])
            for rows, joints in self.joints(images)
        ]
        return Fields.joined(parts)
