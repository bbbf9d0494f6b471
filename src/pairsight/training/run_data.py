"""A run's data, with sides that are given, made from the seed, or taken from a run."""

import os
from dataclasses import replace

from pairsight.core.errors import InputError
from pairsight.data.dataset import Dataset, DataSettings
from pairsight.data.earlier_splits import EarlierSplit, split_as_begun, split_like
from pairsight.data.preparation import Splitter, prepare_data
from pairsight.data.recognition import KnownPhotos, SketchesByDigest
from pairsight.data.sources import Source, read_data
from pairsight.data.splits import ensure_split
from pairsight.features.verified_data import verify_once
from pairsight.recipes.schema import Recipe
from pairsight.runs.fingerprint import data_fingerprint
from pairsight.runs.folder import RunFolder
from pairsight.runs.manifest import Manifest
from pairsight.runs.sketches import read_sketches


def _made_its_split(manifest: Manifest) -> bool:
    """A run that did not record it is judged by its data. Without that, its split is given."""
    if "made_split" in manifest.model_fields_set:
        return manifest.made_split
    settings = DataSettings(**manifest.requested.get("data", {}))
    if settings.new_split:
        return True
    try:
        records = read_data(manifest.data_source or os.devnull, settings).records
    except InputError:
        return False
    return all(record.split in (None, "train") for record in records)


def splitter_for(settings: DataSettings, seed: int) -> Splitter | None:
    """Return what follows the run that `split_like` names, if it names one."""
    if settings.split_like is None:
        return None
    folder = RunFolder(settings.split_like)
    manifest = folder.read_manifest()
    if manifest.data_source is None:
        raise InputError(
            f"{folder.path}: was made without data, so it has no split. Give --split-like a run "
            "that `pairsight train` wrote."
        )
    photos = KnownPhotos(folder.read_images(manifest).records, read_sketches(folder, manifest))
    earlier = EarlierSplit(str(folder.path), photos, _made_its_split(manifest))
    return lambda data, sketches: split_like(data, sketches, earlier, settings, seed)


def _resuming(recipe: Recipe, folder: RunFolder, manifest: Manifest) -> Splitter:
    def split(data: Dataset, sketches: SketchesByDigest) -> Dataset:
        try:
            records = folder.read_images(manifest).records
        except InputError:
            # Resuming writes that file again, so the seed may stand in for it.
            like = splitter_for(recipe.data, recipe.seed)
            data = like(data, sketches) if like else ensure_split(data, recipe.data, recipe.seed)
            if data_fingerprint(data) != manifest.data_fingerprint:
                raise
            return data
        earlier = EarlierSplit(
            str(folder.path), KnownPhotos(records, {}), _made_its_split(manifest)
        )
        data = split_as_begun(data, earlier)
        return replace(data, notes=[f"Keeping the sides that {folder.path} began with."])

    return split


def run_data(
    source: Source, recipe: Recipe, folder: RunFolder, earlier: Manifest | None
) -> Dataset:
    """Read, verify and split the data. `earlier` is the folder's manifest if the run is resumed.

    The result's `split_origin` is empty if, and only if, pairsight made every side.
    """
    if earlier is None:
        splitter = splitter_for(recipe.data, recipe.seed)
    else:
        splitter = _resuming(recipe, folder, earlier)
    return prepare_data(source, recipe.data, recipe.seed, verify_once, splitter)
