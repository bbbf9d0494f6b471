"""A run's figures on labelled images: the standard protocol's, and those at its operating point."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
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
from pairsight.model.columns import column_labels, open_reader
from pairsight.model.embedding import embed_columns, embed_set
from pairsight.model.predictor import Predictor
from pairsight.model.stored_run import StoredRun
from pairsight.runs.folder import OWN_FILES
from pairsight.scoring.bank import PrototypeBank, select
from pairsight.scoring.calibration import calibration_error
from pairsight.scoring.evaluation import candidate_pairs, evaluate_embeddings
from pairsight.scoring.field_figures import FieldFigures, field_figures
from pairsight.scoring.fields import Chooser, FieldReader, Fields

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
    accuracy: float | None = None
    """Of the pair, over the seen and the unseen images together."""
    columns: dict[str, FieldFigures] = field(default_factory=dict)
    """Each attribute column's own figures, and then the object's."""
    groups: dict[str, dict[str, float]] = field(default_factory=dict)
    """For a run that has gained words: `images` and `accuracy`, by what is new in the pair."""


@dataclass(frozen=True)
class Answers:
    """Per image, at the operating point."""

    pairs: Indices
    confidence: NDArray[np.float32]
    label_probability: NDArray[np.float32]
    correct: NDArray[np.bool_]


class Assessment:
    """One split, scored in one world by the run's evaluated model.

    The protocol needs one pair an image, so `data` holds the images that have exactly one in the
    first column. The fields are measured on all of them.
    """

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
        self.run, self.split, self.world, self.records = run, split, world, data.records
        vocabulary = run.vocabulary
        self.columns = column_labels(data.records, run.vocabularies)
        paired = self.columns[0].with_one_pair()
        self.data = data = replace(data, records=[data.records[row] for row in paired])
        self.labels = self.columns[0][paired].cases()[1]
        self.is_seen = vocabulary.is_seen(self.labels)
        self.allowed = run.feasible if world == "open" else None
        pairs = candidate_pairs(vocabulary, vocabulary.encode(data.pairs(split)), world)
        self.bank = run.open_bank if world == "open" else PrototypeBank(run.network.method, pairs)
        self._is_plain = run.layout.is_one_pair and len(paired) == len(self.records)
        if not images and not self._is_plain:
            images = select(self._embedded[1][0], torch.from_numpy(paired))
        self.images = images or embed_set(self.bank, self.image_set, run.workers)

    @cached_property
    def _embedded(self) -> tuple[FieldReader, list[Embeddings]]:
        """A reader of the fields, and every image's embeddings for it."""
        run = self.run
        if self._is_plain:
            return self.predictor.reader, [self.images]
        # The closed world lists only the pairs of `data`, and the other images may show any.
        calibration = run.field_calibration
        first = Chooser(run.open_bank, run.vocabulary, run.calibration_for(), run.feasible)
        reader = open_reader(run.network, calibration, first)
        images = ImageSet(self.records, run.network.tower, run.workers)
        return reader, embed_columns([c.bank for c in reader.choosers], images, run.workers)

    @cached_property
    def fields(self) -> Fields:
        """The probabilities of the object and of each column, for each of `records`."""
        reader, images = self._embedded
        return reader.read(images)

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
        calibration = run.calibration_for(pairs)
        return Predictor(run.network, self.bank, calibration, self.allowed, run.field_calibration)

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
        if not len(self.labels):
            return Metrics(0, 0, 0, top_k)
        arguments = self.bank, self.run.vocabulary, self.images, self.labels
        return evaluate_embeddings(*arguments, top_k, self.allowed).result()

    def _notes(self) -> Iterator[str]:
        run = self.run
        if len(self.labels) < len(self.records) or run.vocabularies[1:]:
            yield (
                f"The pairs' figures are of the {len(self.labels):,} images, among "
                f"{len(self.records):,}, that have an object and exactly one value of "
                f"{run.layout.columns[0].name!r}. Each field's are of all that have its label."
            )
        if "lists" in run.layout.forms and run.recipe.data.unlisted == "unknown":
            yield "mAP has to count an unlisted value as absent, so here it is a lower bound."
        if run.manifest.added is not None:
            yield "The added words' probabilities are not calibrated on photos of their own."
        if run.is_refitted:
            yield (
                "These figures describe the first model. Predictions come from the refitted one, "
                "which trained on these images too and so cannot be tested on them."
            )
        if self.split == "val":
            yield "Validation data chose the epoch, any mix and the operating point."

    def _at_the_operating_point(self) -> dict[str, Any]:
        if not len(self.labels):
            return {}
        answers, seen = self.answers, self.is_seen
        sides = {"seen_accuracy": seen, "unseen_accuracy": ~seen, "accuracy": seen | ~seen}
        figures = {k: 100 * float(answers.correct[v].mean()) for k, v in sides.items() if v.any()}
        error = calibration_error(answers.confidence, answers.correct, seen)
        return figures | {"calibration_error": error, "groups": self._groups()}

    def _groups(self) -> dict[str, dict[str, float]]:
        if (added := self.run.manifest.added) is None:
            return {}
        vocabulary, correct = self.run.vocabulary, self.answers.correct
        attribute = np.isin(vocabulary.attributes, added.attributes[0])[self.labels[:, 0]]
        object_ = np.isin(vocabulary.objects, added.objects)[self.labels[:, 1]]
        groups = {
            "seen pair": self.is_seen,
            "unseen pair of old words": ~(self.is_seen | attribute | object_),
            "new attribute": attribute & ~object_,
            "new object": object_ & ~attribute,
            "new attribute and object": attribute & object_,
        }
        return {
            name: {"images": int(rows.sum()), "accuracy": 100 * float(correct[rows].mean())}
            for name, rows in groups.items()
            if rows.any()
        }

    def evaluation(self, top_k: int = 1, intervals: bool = False) -> Evaluation:
        """Return every figure."""
        run, metrics = self.run, self.metrics(top_k)
        figures: dict[str, Any] = {f.name: getattr(metrics, f.name) for f in fields(metrics)}
        figures["notes"] += tuple(self._notes())
        if intervals and metrics.outcomes is not None:
            codes = run.vocabulary.codes(self.labels)
            figures["intervals"] = bootstrap_intervals(metrics.outcomes, codes)
        return Evaluation(
            **figures,
            **self._at_the_operating_point(),
            split=self.split,
            world=self.world,
            candidates=int(self.predictor.allowed.sum()),
            bias=self.predictor.calibration.bias,
            temperature=self.predictor.calibration.temperature,
            columns=field_figures(self.fields, self.columns, run.layout, run.vocabularies),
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
