"""Labelled photos' scores from models that did not train on them.

The calibration, the estimate, the thresholds and the audit are all read from these. A trial keeps
its best seen and unseen pairs and its own, and one score for the rest of each kind.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from pairsight.core.layout import BLANK, ColumnLabels
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.methods.interface import Embeddings
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.fields import Chooser

_KEPT_IN_ALL = 4_000_000
_LOWEST = -60_000.0
_TRIAL = "trial"


def kept_scores(photos: int, columns: int) -> int:
    """Choose how many pairs of each kind a trial keeps, so that a run's file stays small."""
    return int(np.clip(_KEPT_IN_ALL // (2 * photos * columns), 12, 256))


@dataclass(frozen=True)
class ColumnTrials:
    """T trials' scores for one column's open world."""

    places: Tensor
    """(T, K) pairs, which may repeat."""
    logits: Tensor
    """(T, K), less the row's highest."""
    rest: Tensor
    """(T, 2): the one logit that stands for the other unseen pairs, and for the other seen."""
    seen: Tensor
    """(M, P) marks each model's seen pairs."""
    values: Tensor
    """(T, V) labels, as in `ColumnLabels`."""

    @classmethod
    def of(
        cls, chooser: Chooser, images: Embeddings, labels: ColumnLabels, kept: int
    ) -> "ColumnTrials":
        """Score images with a chooser among all pairs, whose temperature weighs the rest."""
        seen, temperature = chooser.seen.cpu(), chooser.calibration.temperature
        objects = len(chooser.vocabulary.objects)
        own = torch.from_numpy(labels.values.clip(0) * objects + labels.objects.clip(0)[:, None])
        sides, parts = [(seen == side).nonzero()[:, 0] for side in (False, True)], []
        for rows, block in chooser.bank.logits(images):
            logits = block.float().cpu().nan_to_num(_LOWEST)
            logits = (logits - logits.amax(1, keepdim=True)).clamp_min(_LOWEST)
            best = [side[logits[:, side].topk(min(kept, len(side))).indices] for side in sides]
            places = torch.cat([own[rows], *best], 1)
            others = (logits / temperature).scatter(1, places, -torch.inf)
            means = [
                others[:, side].logsumexp(1) - np.log(max(len(side) - kept, 1)) for side in sides
            ]
            rest = (temperature * torch.stack(means, 1)).clamp_min(_LOWEST)
            parts.append((places.int(), logits.gather(1, places).half(), rest))
        places, logits, rest = (torch.cat(part) for part in zip(*parts, strict=True))
        return cls(places, logits, rest, seen[None], torch.from_numpy(labels.values))

    @classmethod
    def joined(cls, parts: Sequence["ColumnTrials"]) -> "ColumnTrials":
        """Stack several models' trials."""
        kept, listed = (max(getattr(p, k).shape[1] for p in parts) for k in ("places", "values"))

        def widened(own: Tensor) -> Tensor:
            return torch.cat([own, own[:, :1].expand(-1, kept - own.shape[1])], 1)

        return cls(
            torch.cat([widened(part.places) for part in parts]),
            torch.cat([widened(part.logits) for part in parts]),
            torch.cat([part.rest for part in parts]),
            torch.cat([part.seen for part in parts]),
            torch.cat([pad(p.values, (0, listed - p.values.shape[1]), value=BLANK) for p in parts]),
        )


@dataclass(frozen=True)
class Trials:
    """T trials by M models. A photo has one trial of its own, and may have others as a guest."""

    rows: Indices
    """Places among all of the run's records, in content order."""
    models: Indices
    is_own: NDArray[np.bool_]
    objects: Indices
    columns: list[ColumnTrials]

    @classmethod
    def of(
        cls,
        choosers: Sequence[Chooser],
        images: Sequence[Embeddings],
        labels: Sequence[ColumnLabels],
        rows: Indices,
        kept: int,
        guests: int = 0,
    ) -> "Trials":
        """Record one model's scores. The last `guests` images have their own trial elsewhere."""
        each = zip(choosers, images, labels, strict=True)
        columns = [ColumnTrials.of(*own, kept) for own in each]
        is_own = np.arange(len(rows)) < len(rows) - guests
        return cls(rows, np.zeros_like(rows), is_own, labels[0].objects, columns)

    @classmethod
    def joined(cls, parts: Sequence["Trials"]) -> "Trials":
        """Stack several models' trials."""
        starts = np.cumsum([0, *(len(part.columns[0].seen) for part in parts)])
        return cls(
            np.concatenate([part.rows for part in parts]),
            np.concatenate([p.models + start for p, start in zip(parts, starts, strict=False)]),
            np.concatenate([part.is_own for part in parts]),
            np.concatenate([part.objects for part in parts]),
            [ColumnTrials.joined(own) for own in zip(*(p.columns for p in parts), strict=True)],
        )

    def __len__(self) -> int:
        return len(self.rows)

    def labels(self, column: int) -> ColumnLabels:
        """Return what the trials' photos are labelled."""
        return ColumnLabels(self.columns[column].values.numpy(), self.objects)

    def unseen_pairs(self, vocabularies: Sequence[Vocabulary]) -> Indices:
        """Give each trial the number of a pair of its own that its model never saw, or -1."""
        found = np.full(len(self), -1)
        for number, (column, vocabulary) in enumerate(zip(self.columns, vocabularies, strict=True)):
            trials, pairs = self.labels(number).cases()
            codes = vocabulary.codes(pairs.clip(0))
            new = (pairs != BLANK).all(1) & ~column.seen.numpy()[self.models[trials], codes]
            found[trials[new]] = codes[new] * len(self.columns) + number
        return found

    def vocabulary_of(self, model: int, column: int, vocabulary: Vocabulary) -> Vocabulary:
        """Return a column's vocabulary with the pairs that one model saw."""
        pairs = vocabulary.from_codes(self.columns[column].seen[model].nonzero()[:, 0].numpy())
        return replace(vocabulary, seen=tuple((a, o) for a, o in pairs.tolist()))

    def to_tensors(self) -> dict[str, Tensor]:
        """Flatten for a tensor file."""
        tensors = {f.name: torch.from_numpy(getattr(self, f.name)) for f in fields(self)[:-1]}
        for number, own in enumerate(self.columns):
            tensors |= {f"{number}.{f.name}": getattr(own, f.name) for f in fields(own)}
        return tensors

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "Trials":
        """Invert `to_tensors`."""
        columns = [
            ColumnTrials(*(tensors[f"{number}.{f.name}"] for f in fields(ColumnTrials)))
            for number in range(sum(name.endswith(".places") for name in tensors))
        ]
        return cls(**{f.name: tensors[f.name].numpy() for f in fields(cls)[:-1]}, columns=columns)


def as_images(trials: Indices) -> Embeddings:
    """Name some trials in the form in which a `Replay` takes images."""
    return {_TRIAL: torch.from_numpy(trials)}


class Replay(PrototypeBank):
    """Gives one column's stored scores in place of a method's."""

    def __init__(
        self,
        trials: Trials,
        column: int,
        vocabulary: Vocabulary,
        bias: float = 0.0,
        allowed: NDArray[np.bool_] | None = None,
    ) -> None:
        """`bias` is added here, as each trial's model has other unseen pairs.

        A trial's own pair is a candidate even if it is not `allowed`.
        """
        self._own, self._models = trials.columns[column], torch.from_numpy(trials.models)
        self._bias, self._barred = bias, None if allowed is None else torch.from_numpy(~allowed)
        self.pairs = vocabulary.all_pairs()
        self.pair_tensor = torch.from_numpy(self.pairs)

    def rows(self, images: Embeddings) -> Iterator[tuple[slice, Tensor]]:
        own = self._own
        for start in range(0, len(images[_TRIAL]), self.rows_held):
            rows = slice(start, start + self.rows_held)
            trials = images[_TRIAL][rows]
            seen, rest = own.seen[self._models[trials]], own.rest[trials]
            logits = torch.where(seen, rest[:, 1:], rest[:, :1])
            logits.scatter_(1, own.places[trials].long(), own.logits[trials].float())
            logits += self._bias * ~seen
            if self._barred is not None:
                spared = own.places[trials, :1].long()
                barred = self._barred.repeat(len(trials), 1).scatter_(1, spared, False)
                logits.masked_fill_(barred, 2 * _LOWEST)
            yield rows, logits

    def logits(self, images: Embeddings) -> Iterator[tuple[slice, Tensor]]:
        return self.rows(images)
