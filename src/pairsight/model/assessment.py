"""A run's figures on labelled images: the standard protocol's, and those at its operating point."""

from dataclasses import asdict, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pairsight.core.errors import InputError
from pairsight.core.outputs import SCORES, check_output
from pairsight.core.vocabulary import Indices
from pairsight.data.dataset import Dataset
from pairsight.data.folds import tie_together
from pairsight.features.images import ImageSet
from pairsight.methods.interface import Embeddings
from pairsight.metrics import Metrics
from pairsight.metrics.bootstrap import bootstrap_intervals
from pairsight.metrics.shares import share_interval
from pairsight.model.columns import column_labels
from pairsight.model.embedding import embed_columns, embed_set
from pairsight.model.evaluation_notes import describe_images, describe_labels, describe_limits
from pairsight.model.figures import Answers as Answers
from pairsight.model.figures import Evaluation as Evaluation
from pairsight.model.held_out import HeldOut
from pairsight.model.open_predictors import open_predictor
from pairsight.model.predictor import Predictor
from pairsight.model.saved_scores import write_scores
from pairsight.model.stored_run import StoredRun
from pairsight.model.unknown_labels import UnknownLabels
from pairsight.runs.folder import OWN_FILES
from pairsight.scoring.bank import PrototypeBank, select
from pairsight.scoring.calibration import calibration_error
from pairsight.scoring.evaluation import candidate_pairs, evaluate_embeddings
from pairsight.scoring.field_figures import field_figures
from pairsight.scoring.fields import FieldReader, Fields


class Assessment:
    """Images scored in one world: new ones by the deployed model, a run's own by its first.

    The protocol needs one pair an image, so `data` holds the images that have exactly one in the
    first column. The fields are measured on all of them. In `records`, a label that the model does
    not know is blank.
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
        self._given = given = HeldOut.of(data)
        self._unknown = UnknownLabels.among(given.records, run.vocabularies)
        self.run, self.split, self.world, self.records = run, split, world, self._unknown.known
        self.is_deployed = bool(given.new_images) or not run.is_refitted
        self.network = run.deployed if self.is_deployed else run.network
        self.columns = column_labels(self.records, run.vocabularies)
        self._paired = paired = self.columns[0].with_one_pair()
        self.data: Dataset = replace(given, records=[self.records[row] for row in paired])
        self.labels = self.columns[0][paired].cases()[1]
        self.is_seen = self.network.vocabulary.is_seen(self.labels)
        self.allowed = run.feasible if world == "open" else None
        if given.new_images:
            self.bank: PrototypeBank = self.predictor.bank
            self.allowed = None if self.allowed is None else self.predictor.allowed
        elif world == "open":
            self.bank = run.open_bank
        else:
            self.bank = PrototypeBank(self.network.method, self._closed_world())
        self._is_plain = run.layout.is_one_pair and len(paired) == len(self.records)
        if not images and not self._is_plain:
            images = select(self._embedded[1][0], torch.from_numpy(paired))
        self.images = images or embed_set(self.bank, self.image_set, run.workers)

    def _closed_world(self) -> Indices:
        vocabulary = self.network.vocabulary
        listed = (
            (attribute, object_)
            for attribute, object_ in self.data.pairs(self.split)
            if None
            not in (vocabulary.find("attribute", attribute), vocabulary.find("object", object_))
        )
        return candidate_pairs(vocabulary, vocabulary.encode(listed), "closed")

    @cached_property
    def _open_predictor(self) -> Predictor:
        return open_predictor(self.run, self.is_deployed)

    @cached_property
    def _embedded(self) -> tuple[FieldReader, list[Embeddings]]:
        """A reader of the fields, and every image's embeddings for it."""
        if self._is_plain:
            return self.predictor.reader, [self.images]
        # The closed world lists only the pairs of `data`, and the other images may show any.
        reader, workers = self._open_predictor.reader, self.run.workers
        images = ImageSet(self.records, self.network.tower, workers)
        return reader, embed_columns([c.bank for c in reader.choosers], images, workers)

    @cached_property
    def fields(self) -> Fields:
        """The probabilities of the object and of each column, for each of `records`."""
        reader, images = self._embedded
        return reader.read(images)

    @cached_property
    def image_set(self) -> ImageSet:
        """The split's images."""
        return ImageSet(self.data.records, self.network.tower, self.run.workers)

    @cached_property
    def predictor(self) -> Predictor:
        """The evaluated model at its operating point for this world."""
        run, pairs = self.run, None
        if self.world == "open":
            return self._open_predictor
        if self._given.new_images:
            return run.predictor_for(self._closed_world())
        if run.manifest.data_source is not None:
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
        arguments = self.bank, self.network.vocabulary, self.images, self.labels
        return evaluate_embeddings(*arguments, top_k, self.allowed).result()

    def _notes(self) -> list[str]:
        run, unknown = self.run, self._unknown
        notes = list(describe_images(run, self._given))
        if unknown.images:
            notes.append(
                f"{unknown.images:,} images have a label that the model does not know: "
                f"{describe_labels(unknown.counts(run.layout))}. They count as wrong in the "
                "accuracies over all images, and are in no other figure. `pairsight extend` adds "
                "labels to a run."
            )
        paired = len(self.labels) + int(unknown.spoilt_pairs().sum())
        return [*notes, *describe_limits(run, self._given, self.split, paired)]

    def _accuracy(self) -> dict[str, Any]:
        counted, correct = self._unknown.spoilt_pairs(), np.zeros(len(self.records), dtype=bool)
        if len(self.labels):
            counted[self._paired], correct[self._paired] = True, self.answers.correct
        if not counted.any():
            return {}
        units = tie_together(self.records, np.zeros((0, 2), dtype=np.int64))[counted]
        interval = share_interval(correct[counted], np.ones(len(units)), units)
        return {
            "accuracy": 100 * float(correct[counted].mean()),
            "accuracy_interval": (interval.low, interval.high),
            "accuracy_images": len(units),
        }

    def _at_the_operating_point(self) -> dict[str, Any]:
        if not len(self.labels):
            return {}
        answers, seen = self.answers, self.is_seen
        sides = {"seen_accuracy": seen, "unseen_accuracy": ~seen}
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
        columns = field_figures(self.fields, self.columns, run.layout, self.network.vocabularies)
        self._unknown.counted_in(columns, run.layout)
        return Evaluation(
            **figures,
            **self._accuracy(),
            **self._at_the_operating_point(),
            split=self.split,
            world=self.world,
            candidates=int(self.predictor.allowed.sum()),
            bias=self.predictor.calibration.bias,
            temperature=self.predictor.calibration.temperature,
            columns=columns,
            model="deployed" if self.is_deployed else "first",
            new_images=self._given.new_images,
            unknown_images=self._unknown.images,
            unknown_labels=self._unknown.counts(run.layout),
            left_out=asdict(self._given.left_out),
        )

    def save_scores(self, path: Path) -> None:
        """Write an .npz file whose arrays are the arguments of `evaluate_scores`."""
        own = [self.run.folder.path / name for name in OWN_FILES]
        check_output(path, SCORES, [self.data.source, *own])
        names = [record.path for record in self.data.records]
        write_scores(path, self.predictor, self.images, self.labels, names)
