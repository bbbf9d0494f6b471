"""A run's figures on labelled images: the standard protocol's, and those at its operating point."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pairsight.core.errors import InputError
from pairsight.core.files import replacing
from pairsight.core.outputs import SCORES, check_output
from pairsight.core.vocabulary import Indices
from pairsight.data.dataset import Dataset
from pairsight.features.images import ImageSet
from pairsight.methods.interface import Embeddings
from pairsight.metrics import Metrics
from pairsight.metrics.bootstrap import bootstrap_intervals
from pairsight.model.embedding import embed_set
from pairsight.model.predictor import Predictor
from pairsight.model.stored_run import StoredRun
from pairsight.runs.folder import OWN_FILES
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.calibration import calibration_error
from pairsight.scoring.evaluation import candidate_pairs, evaluate_embeddings

MAX_SAVED_SCORES = 500_000_000


@dataclass(frozen=True)
class Evaluation(Metrics):
    """`Metrics`, with top-1 figures at the bias and temperature that validation data chose."""

    split: str = ""
    world: str = ""
    candidates: int = 0
    seen_accuracy: float | None = None
    unseen_accuracy: float | None = None
    calibration_error: float | None = None
    bias: float = 0.0
    temperature: float = 1.0
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Answers:
    """Per image, at the operating point."""

    pairs: Indices
    confidence: NDArray[np.float32]
    label_probability: NDArray[np.float32]
    correct: NDArray[np.bool_]


class Assessment:
    """One split, scored in one world by the run's evaluated model."""

    def __init__(
        self,
        run: StoredRun,
        data: Dataset,
        split: str,
        world: str,
        images: Embeddings | None = None,
    ) -> None:
        """Pass `images` from an assessment of the same data to spare embedding it again."""
        if world not in ("closed", "open"):
            raise InputError(f"The world must be closed or open, not {world!r}.")
        self.run, self.data, self.split, self.world = run, data, split, world
        vocabulary = run.vocabulary
        self.labels = vocabulary.encode(record.pair for record in data.records)
        self.is_seen = vocabulary.is_seen(self.labels)
        self.allowed = run.feasible if world == "open" else None
        pairs = candidate_pairs(vocabulary, vocabulary.encode(data.pairs(split)), world)
        self.bank = run.open_bank if world == "open" else PrototypeBank(run.network.method, pairs)
        self.images = images or embed_set(self.bank, self.image_set, run.workers)

    @cached_property
    def image_set(self) -> ImageSet:
        """The split's images."""
        return ImageSet(self.data.records, self.run.network.tower, self.run.workers)

    @cached_property
    def predictor(self) -> Predictor:
        """The evaluated model at its operating point for this world."""
        run, pairs = self.run, None
        if self.world == "closed" and run.manifest.data_source is not None:
            # A split's own closed world has other pairs, so validation's stands in for it.
            listed = run.vocabulary.encode(run.folder.read_images(run.manifest).pairs("val"))
            pairs = candidate_pairs(run.vocabulary, listed, "closed")
        return Predictor(run.network, self.bank, run.calibration_for(pairs), self.allowed)

    @cached_property
    def answers(self) -> Answers:
        """What `predict` would say of each image."""
        columns = torch.from_numpy(self.run.vocabulary.positions(self.labels, self.bank.pairs))
        parts = []
        for rows, block in self.predictor.probabilities(self.images):
            probabilities = block.cpu()
            parts.append(
                (*probabilities.max(1), probabilities.gather(1, columns[rows, None])[:, 0])
            )
        confidence, best, own = (torch.cat(part).numpy() for part in zip(*parts, strict=True))
        return Answers(self.bank.pairs[best], confidence, own, best == columns.numpy())

    def metrics(self, top_k: int = 1) -> Metrics:
        """Return the standard protocol's figures alone."""
        arguments = self.bank, self.run.vocabulary, self.images, self.labels
        return evaluate_embeddings(*arguments, top_k, self.allowed).result()

    def evaluation(self, top_k: int = 1, intervals: bool = False) -> Evaluation:
        """Return every figure."""
        metrics, answers = self.metrics(top_k), self.answers
        figures: dict[str, Any] = {f.name: getattr(metrics, f.name) for f in fields(metrics)}
        for name, side in (("seen_accuracy", self.is_seen), ("unseen_accuracy", ~self.is_seen)):
            figures[name] = 100 * float(answers.correct[side].mean()) if side.any() else None
        if self.run.is_refitted:
            figures["notes"] += (
                "These figures describe the first model. Predictions come from the refitted one, "
                "which trained on these images too and so cannot be tested on them.",
            )
        if self.split == "val":
            figures["notes"] += (
                "Validation data chose the epoch, any mix and the operating point.",
            )
        if intervals and metrics.outcomes is not None:
            codes = self.run.vocabulary.codes(self.labels)
            figures["intervals"] = bootstrap_intervals(metrics.outcomes, codes)
        return Evaluation(
            **figures,
            split=self.split,
            world=self.world,
            candidates=int(self.predictor.allowed.sum()),
            calibration_error=calibration_error(answers.confidence, answers.correct, self.is_seen),
            bias=self.predictor.calibration.bias,
            temperature=self.predictor.calibration.temperature,
        )

    def save_scores(self, path: Path) -> None:
        """Write an .npz file whose arrays are the arguments of `evaluate_scores`."""
        own = [self.run.folder.path / name for name in OWN_FILES]
        check_output(path, SCORES, [self.data.source, *own])
        vocabulary, pairs = self.run.vocabulary, self.bank.pairs
        if len(self.labels) * len(pairs) > MAX_SAVED_SCORES:
            raise InputError(
                f"{path}: {len(self.labels):,} images x {len(pairs):,} pairs is over the limit "
                f"of {MAX_SAVED_SCORES:,} saved scores. Use the closed world."
            )
        scores = np.empty((len(self.labels), len(pairs)), dtype=np.float32)
        for rows, block in self.bank.rows(self.images):
            scores[rows] = block.cpu().numpy()
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(
                file,
                scores=scores,
                labels=vocabulary.positions(self.labels, pairs),
                seen=vocabulary.is_seen(pairs),
                candidates=self.predictor.allowed,
                pairs=np.array([vocabulary.names(pair) for pair in pairs]),
            )
