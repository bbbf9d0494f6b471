"""Picking the unlabelled photos that would teach a model most."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import pad

from pairsight.core.batch import ImageFeatures
from pairsight.core.errors import InputError
from pairsight.core.outputs import PathLike
from pairsight.core.parallel import chunks
from pairsight.data.dataset import Dataset, Record
from pairsight.data.image_files import image_paths
from pairsight.data.near_duplicates import copy_pairs, originals
from pairsight.data.table_files import TableFile
from pairsight.data.verification import Sketch, stacked
from pairsight.features.images import ImageSet, worth_caching
from pairsight.features.verified_data import verify_once
from pairsight.model.model import Model, load
from pairsight.model.predictor import Predictor
from pairsight.runs.sketches import read_sketches

MOST_PHOTOS, MOST_PICKED = 1_000_000, 2_000
HEADER = ("image", "rank", "doubt", "predicted_attribute", "predicted_object")
_TABLE = TableFile("list of suggestions", lambda header: tuple(header) == HEADER)
_SHORTLIST = 3
"""Times the number that is asked for."""


@dataclass(frozen=True)
class Suggestion:
    """A photo to label, with the model's present guess."""

    image: str
    doubt: float
    """1 less the lead of the likeliest pair over the next, as a mean over the columns."""
    attribute: str
    object: str


@dataclass(frozen=True)
class Suggestions:
    """The photos to label, most doubtful first."""

    photos: list[Suggestion]
    copies: int
    """How many photos were passed over as copies of the run's own, or of each other."""
    errors: list[str]

    def rows(self) -> list[list[str | float]]:
        """Return the cells under `HEADER`."""
        ranked = enumerate(self.photos, 1)
        return [[own.image, rank, own.doubt, own.attribute, own.object] for rank, own in ranked]


def spread_picks(doubts: np.ndarray, points: np.ndarray, count: int) -> list[int]:
    """Choose doubtful photos, each discounted by its likeness to those that are chosen."""
    worth, nearest, picked = doubts + 1e-6, np.zeros(len(doubts)), []
    for _ in range(min(count, len(doubts))):
        picked.append(best := int((worth * (1 - nearest.clip(max=0.999))).argmax()))
        worth[best], nearest = -1, np.maximum(nearest, points @ points[best])
    return sorted(picked)


def _new(model: Model, records: list[Record], sketches: dict[bytes, Sketch]) -> list[Record]:
    own = stacked(sketches, (record.digest for record in records))
    is_copy = np.zeros(len(records), dtype=bool)
    is_copy[copy_pairs(own)[:, 1]] = True
    if model.manifest.data_source is not None:
        labelled = read_sketches(model.folder, model.manifest)
        is_copy |= originals(own, stacked(labelled, labelled)) >= 0
    return [record for record, copy in zip(records, is_copy, strict=True) if not copy]


@torch.no_grad()
def _look(predictor: Predictor, features: ImageFeatures) -> tuple[np.ndarray, ...]:
    doubts, guesses = [], []
    for _, joints in predictor.reader.joints(predictor.embed(features)):
        leaders = torch.stack([pad(joint, (0, 1)).topk(2).values for joint in joints]).mean(0)
        doubts.append(1 - leaders[:, 0] + leaders[:, 1])
        guesses.append(joints[0].argmax(1))
    return torch.cat(doubts).cpu().numpy(), torch.cat(guesses).cpu().numpy()


def check_suggestions_file(out: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse a path that `suggest` would not write."""
    _TABLE.check(out, inputs)


def suggest(
    run: Model | PathLike,
    images: PathLike | Iterable[PathLike],
    top_k: int = 50,
    out: PathLike | None = None,
) -> Suggestions:
    """Pick the photos that are most worth labelling next.

    Args:
        run: A model, or its folder.
        images: Unlabelled photos, or folders of them.
        top_k: How many to pick.
        out: A .csv or .xlsx file to list them in.
    """
    if not 1 <= top_k <= MOST_PICKED:
        raise InputError(f"top_k must lie between 1 and {MOST_PICKED:,}.")
    if out is not None:
        check_suggestions_file(out)
    model = run if isinstance(run, Model) else load(run)
    places = [images] if isinstance(images, str | os.PathLike) else images
    paths = next(
        chunks((path for place in places for path in image_paths(place)), MOST_PHOTOS + 1), []
    )
    if len(paths) > MOST_PHOTOS:
        raise InputError(f"`suggest` takes up to {MOST_PHOTOS:,} photos. Give it a part of them.")
    data, sketches = verify_once(Dataset("", [Record(path, "", "") for path in paths]))
    distinct = list({record.digest: record for record in reversed(data.records)}.values())[::-1]
    records, predictor, picked = _new(model, distinct, sketches), model.predictor(), []
    if records:
        runner = predictor.network.tower, model.workers
        image_set = ImageSet(records, *runner, worth_caching(*runner, len(records)))
        looks = zip(*(_look(predictor, batch) for batch in image_set.features()), strict=True)
        doubts, guesses = map(np.concatenate, looks)
        shortlist = (-doubts).argsort(kind="stable")[: _SHORTLIST * top_k]
        points = torch.cat(
            [model.trust.directions(b.pooled) for b in image_set.features(shortlist)]
        )
        for i in shortlist[spread_picks(doubts[shortlist], points.numpy(), top_k)]:
            guess = model.vocabulary.names(predictor.bank.pairs[guesses[i]])
            picked.append(Suggestion(records[i].path, float(doubts[i]), *guess))
    errors = [problem.message for problem in data.problems]
    result = Suggestions(picked, len(data.records) - len(records), errors)
    if out is not None:
        # A table's paths start from its own folder, which need not be this one.
        _TABLE.write(out, HEADER, ([os.path.abspath(str(a)), *rest] for a, *rest in result.rows()))
    return result
