"""A run made from two word lists, with no images and no training."""

import os
from collections.abc import Iterable
from pathlib import Path

import torch

from pairsight.core.errors import InputError
from pairsight.core.version import __version__
from pairsight.core.vocabulary import Vocabulary
from pairsight.data.name_lists import read_names
from pairsight.model.model import Model
from pairsight.model.pretrained import PretrainedModels
from pairsight.recipes.resolving import load_recipe
from pairsight.runs import folder as files
from pairsight.runs import ownership
from pairsight.scoring.calibration import Calibration
from pairsight.training.preparation import seeded_network
from pairsight.training.settling import settle

Names = str | os.PathLike[str] | Iterable[str]


def _names(given: Names) -> tuple[str, ...]:
    names = read_names(Path(given)) if isinstance(given, str | os.PathLike) else list(given)
    if not names:
        raise InputError("Zero-shot naming needs at least one attribute and one object.")
    return tuple(sorted(set(names)))


def zero_shot(
    attributes: Names,
    objects: Names,
    out: str | os.PathLike[str],
    *,
    backbone: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Model:
    """Make a run that names every pair of two lists with CLIP. Each is a file, or the names.

    With no validation images, its probabilities are CLIP's own and are not calibrated.
    """
    vocabulary = Vocabulary(_names(attributes), _names(objects), ())
    requested = load_recipe("clip", {"backbone.name": backbone} if backbone else None)
    folder, models = files.RunFolder(out), PretrainedModels()
    with ownership.sole_writer(folder):
        place, _ = ownership.place_to_write(folder, resume=False, overwrite=overwrite)
        with torch.random.fork_rng(devices=[]):
            recipe = settle(requested, models, [], 0, "cpu")
            network = seeded_network(recipe, vocabulary, models)
        manifest = files.Manifest(
            pairsight_version=__version__,
            requested=requested.to_tables(),
            pretrained={role: dict(pin) for role, pin in network.pins.items()},
        )
        ownership.start_afresh(place, manifest)
        place.write_recipe(recipe)
        place.write_vocabulary(vocabulary)
        place.write_history([])
        place.write_tensors(files.WEIGHTS, network.trained_state())
        place.write_calibration(Calibration())
        manifest.status = "finished"
        place.write_manifest(manifest)
        ownership.conclude(folder, place)
    return Model(out, models=models)
