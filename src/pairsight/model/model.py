"""A trained model, as Python programs use it."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pairsight.core.photos import Photo
from pairsight.data.dataset import DataSettings
from pairsight.data.image_files import image_paths
from pairsight.data.sources import Source
from pairsight.model.assessment import Assessment, Evaluation
from pairsight.model.embedded import Embedded, check_features_file, embed
from pairsight.model.filling import FilledTable, fill_table
from pairsight.model.held_out import held_out_data
from pairsight.model.predictor import ImageResult, Predictor
from pairsight.model.requests import Pairs, PathLike, allowed_pairs, each_photo, known_concept
from pairsight.model.search import SearchResult, search
from pairsight.model.stored_run import StoredRun
from pairsight.recipes.resolving import Overrides


class Model(StoredRun):
    """What `pairsight.train` and `pairsight.load` return."""

    _latest: tuple[object, Predictor] | None = None

    def predictor(
        self,
        pairs: Pairs | None = None,
        attribute: str | None = None,
        object: str | None = None,
        *,
        encoding: str | None = None,
    ) -> Predictor:
        """Return a predictor for some candidates. The arguments are `predict`'s.

        `encoding` is that of a file of pairs.
        """
        reading = self.recipe.data.model_copy(update={"encoding": encoding})
        allowed = allowed_pairs(self.vocabulary, pairs, reading)
        known = known_concept(self.vocabulary, attribute, object)
        key = None if allowed is None else allowed.tobytes(), known
        latest = self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, self.predictor_for(allowed, known)
        return latest[1]

    def predict(
        self,
        images: Photo | Iterable[Photo],
        top_k: int = 1,
        *,
        pairs: Pairs | None = None,
        attribute: str | None = None,
        object: str | None = None,
        min_probability: float | None = None,
        target_accuracy: float | None = None,
        cache: bool = True,
    ) -> list[ImageResult]:
        """Return a result for each image. An unreadable one has an `error` and no predictions.

        Args:
            images: Paths, folders, encoded bytes or PIL images.
            top_k: How many pairs to give for each.
            pairs: The allowed (attribute, object) pairs, or a file of them. By default, all.
            attribute: An attribute that every image is known to have.
            object: An object that every image is known to be.
            min_probability: Mark a result `unsure` if its best probability is lower.
            target_accuracy: Mark the pair and each field `unsure` unless this share of such
                answers should be right. `predictor().promise(...)` tells how many that leaves.
            cache: Keep the features of files, and use those that are kept.
        """
        predictor = self.predictor(pairs, attribute, object)
        promise = None if target_accuracy is None else predictor.promise(target_accuracy)
        return list(predictor.stream(each_photo(images), top_k, min_probability, promise, cache))

    def embed(self, images: Photo | Iterable[Photo], out: PathLike | None = None) -> Embedded:
        """Return the photos' features with their names, and write them to an .npz or .csv file."""
        if out is not None:
            check_features_file(out)
        found = embed(self, each_photo(images))
        if out is not None:
            found.save(out)
        return found

    def fill(
        self, table: PathLike, *, min_probability: float = 0.0, **data_settings: Any
    ) -> FilledTable:
        """Fill a table's blank labels from its photos, given each row's other labels.

        A blank stays if its answer's probability is below `min_probability`.
        """
        settings = DataSettings(**data_settings)
        return fill_table(self, self.predictor(), Path(table), settings, min_probability)

    def assess(
        self,
        split: str = "test",
        world: str = "closed",
        data: Source | None = None,
        data_settings: DataSettings | None = None,
    ) -> Assessment:
        """Like `evaluate`, but keep each image's scores and answers within reach."""
        return Assessment(self, held_out_data(self, split, data, data_settings), split, world)

    def evaluate(
        self,
        split: str = "test",
        world: str = "closed",
        top_k: int = 1,
        *,
        data: Source | None = None,
        data_settings: DataSettings | None = None,
        intervals: bool = False,
    ) -> Evaluation:
        """Measure the model on a split of its own data, or of `data`.

        With `intervals`, add 95% bootstrap intervals over pairs.
        """
        return self.assess(split, world, data, data_settings).evaluation(top_k, intervals)

    def search(
        self, query: Photo, images: PathLike | Iterable[PathLike], top_k: int = 10
    ) -> SearchResult:
        """Rank files, or the photos in folders, by labels, free text or an example photo."""
        places = [images] if isinstance(images, str | os.PathLike) else images
        return search(self, query, (p for place in places for p in image_paths(place)), top_k)


def load(run: PathLike, *, settings: Overrides | None = None, device: str = "auto") -> Model:
    """Open a run folder. `settings` changes how it scores, as in `{"method.alpha": 0.2}`."""
    return Model(run, settings, device)
