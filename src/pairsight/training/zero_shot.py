"""A run made from two word lists, with no images and no training."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from pairsight.core.console import say
from pairsight.core.devices import Workers
from pairsight.core.errors import InputError, suggestion
from pairsight.core.version import __version__
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.data.dataset import DataSettings
from pairsight.data.name_lists import read_names, read_other_names
from pairsight.model.model import Model
from pairsight.model.pretrained import PretrainedModels
from pairsight.model.requests import Pairs, allowed_pairs
from pairsight.recipes.resolving import Overrides, load_recipe
from pairsight.recipes.schema import Recipe
from pairsight.runs import folder as files
from pairsight.runs import ownership
from pairsight.scoring.calibration import Calibration
from pairsight.training.preparation import seeded_network
from pairsight.training.reading import show_prompts
from pairsight.training.settling import settle

Names = str | os.PathLike[str] | Iterable[str]


def _names(given: Names, encoding: str | None) -> tuple[str, ...]:
    names = (
        read_names(Path(given), encoding) if isinstance(given, str | os.PathLike) else list(given)
    )
    if not names:
        raise InputError("Zero-shot naming needs at least one attribute and one object.")
    return tuple(sorted(set(names)))


def _aliases(
    given: str | os.PathLike[str] | Mapping[str, str | Sequence[str]],
    vocabulary: Vocabulary,
    encoding: str | None,
) -> Mapping[str, str | Sequence[str]]:
    if isinstance(given, str | os.PathLike):
        return read_other_names(Path(given), vocabulary, encoding)
    known = vocabulary.attributes + vocabulary.objects
    if unknown := [label for label in given if label not in known]:
        raise InputError(f"{unknown[0]!r} is in neither list. {suggestion(unknown[0], known)}")
    return given


def zero_shot(
    attributes: Names,
    objects: Names,
    out: str | os.PathLike[str],
    *,
    backbone: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    templates: str | Iterable[str] | None = None,
    names: str | os.PathLike[str] | Mapping[str, str | Sequence[str]] | None = None,
    pairs: Pairs | None = None,
    settings: Overrides | None = None,
    encoding: str | None = None,
) -> Model:
    """Make a run that names pairs by their words alone, with a dual encoder.

    With no validation images, its probabilities are the backbone's own and are not calibrated.

    Args:
        attributes: The names, or a file with one on each line.
        objects: Likewise.
        out: The run folder to write.
        backbone: A CLIP or SigLIP model, in place of SigLIP 2.
        overwrite: Replace the run that `out` holds, once the new one is whole.
        templates: Prompts with `{attribute}` and `{object}` in them, whose vectors are averaged.
        names: For some labels, the names to read in their place, or a table of them.
        pairs: The allowed (attribute, object) pairs, or a file of them. By default, all.
        settings: Any other changes to the recipe `zero-shot`.
        encoding: That of the files, if it cannot be detected.
    """
    vocabulary = Vocabulary(_names(attributes, encoding), _names(objects, encoding), ())
    allowed = allowed_pairs(vocabulary, pairs, DataSettings(encoding=encoding))
    if templates is not None:
        templates = [templates] if isinstance(templates, str) else list(templates)
    named = {
        "backbone.name": backbone,
        "method.templates": templates,
        "method.listed": None if allowed is None else True,
        "text.aliases": None if names is None else _aliases(names, vocabulary, encoding),
    }
    overrides = {**(settings or {}), **{k: v for k, v in named.items() if v is not None}}
    requested = load_recipe("zero-shot", overrides)
    if requested.method["name"] not in ("zero-shot", "clip"):
        raise InputError(f"{requested.method['name']} needs training. Use `pairsight train`.")
    if requested.feasibility.is_on:
        raise InputError("A feasibility filter needs validation images. List the pairs in --pairs.")
    return _write(requested, vocabulary, allowed, out, overwrite)


def widen_zero_shot(
    model: Model, vocabulary: Vocabulary, out: str | os.PathLike[str], overwrite: bool
) -> Model:
    """Make a run like one that has no data, for more words. Their pairs are all allowed."""
    allowed = None
    if model.feasible is not None:
        pairs, places = vocabulary.all_pairs(), vocabulary.places_in(model.vocabulary)
        old = np.stack([places[0][pairs[:, 0]], places[1][pairs[:, 1]]], 1)
        allowed = pairs[(old < 0).any(1) | model.feasible[model.vocabulary.codes(old.clip(0))]]
    say("Not calibrated: with no labels, every probability is the backbone's own.")
    return _write(model.recipe, vocabulary, allowed, out, overwrite)


def _write(
    requested: Recipe,
    vocabulary: Vocabulary,
    allowed: Indices | None,
    out: str | os.PathLike[str],
    overwrite: bool,
) -> Model:
    folder, models = files.RunFolder(out), PretrainedModels()
    workers = Workers(requested.training.device)
    with ownership.sole_writer(folder):
        place, _ = ownership.place_to_write(folder, resume=False, overwrite=overwrite)
        with torch.random.fork_rng(devices=[]):
            recipe = settle(requested, models, [], 0, workers.device.type)
            network = seeded_network(recipe, vocabulary, models, allowed).place(workers)
        show_prompts(network)
        manifest = files.Manifest(
            pairsight_version=__version__,
            requested=requested.to_tables(),
            pretrained={role: dict(pin) for role, pin in network.pins.items()},
            candidates=None if allowed is None else allowed.tolist(),
        )
        ownership.start_afresh(place, manifest)
        place.write_recipe(recipe)
        place.write_vocabulary(vocabulary)
        place.write_history([])
        place.write_tensors(files.WEIGHTS, network.trained_state())
        if allowed is not None:
            is_allowed = vocabulary.positions(vocabulary.all_pairs(), allowed) >= 0
            place.write_tensors(files.FEASIBILITY, {"scores": torch.from_numpy(is_allowed).float()})
            manifest.feasibility_threshold = 1.0
        place.write_calibration(Calibration())
        manifest.status = "finished"
        place.write_manifest(manifest)
        ownership.conclude(folder, place)
    return Model(out, models=models)
