"""A whole training run, from data and a recipe to a finished run folder."""

import os
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from pairsight.core.console import duration, say
from pairsight.core.devices import Workers
from pairsight.core.errors import InputError, import_extra
from pairsight.core.version import __version__
from pairsight.data.sources import Source
from pairsight.methods.registry import code_digest
from pairsight.model.model import Model
from pairsight.model.pretrained import PretrainedModels
from pairsight.recipes.resolving import Overrides, built_in_recipes, load_recipe
from pairsight.recipes.schema import Recipe, parse_recipe
from pairsight.runs import folder as files
from pairsight.runs import ownership
from pairsight.runs.fingerprint import data_fingerprint, in_content_order
from pairsight.runs.integrity import check_resumed
from pairsight.runs.own_method import warn_of_changed_code
from pairsight.runs.replacement import draft_of
from pairsight.training.checkpoint import read_checkpoint
from pairsight.training.divergence import DivergedError
from pairsight.training.earlier_recipes import as_begun, as_named_then
from pairsight.training.forecast import expected_seconds
from pairsight.training.label_forms import require_label_forms, require_labels
from pairsight.training.run_data import run_data
from pairsight.training.settling import settle, settle_patchwise, settle_training
from pairsight.training.stages import FIRST, Stages
from pairsight.training.trackers import require_tracker


def _execute(
    source: Source,
    recipe: Recipe,
    folder: files.RunFolder,
    earlier: files.Manifest | None,
    models: PretrainedModels,
    workers: Workers,
    out: Path,
) -> None:
    started = time.monotonic()
    data = run_data(source, recipe, folder, earlier)
    require_label_forms(recipe, data.layout.forms)
    require_labels(data)
    fingerprint, checkpoint = data_fingerprint(data), None
    if earlier is not None:
        ownership.require_same_data(folder, earlier, data.source, fingerprint)
        finished = earlier.status == "finished"
        checkpoint = None if finished else read_checkpoint(folder, earlier)
        refitting = checkpoint is not None and checkpoint.position.stage != FIRST
        check_resumed(folder, earlier, has_first_model=finished or refitting)
        if finished:
            return
        warn_of_changed_code(folder, earlier, recipe)
    training = in_content_order(data.part("train"))
    chosen = folder.read_recipe(earlier) if earlier else None
    settled = settle(recipe, models, training, len(data.records), workers.device.type, chosen)
    settled = settle_patchwise(settled, models, data, chosen)
    settled = workers.collect(settled)[0]  # Another machine's engine may earn other choices.
    made_split = not data.split_origin
    settled = settle_training(settled, data, chosen)
    run = Stages(settled, models, data, folder, workers)
    manifest = files.Manifest(
        pairsight_version=__version__,
        requested=recipe.to_tables(),
        pretrained={role: dict(pin) for role, pin in run.network.pins.items()},
        method_digest=code_digest(recipe.method["name"]),
        layout=data.layout,
        data_source=data.source,
        data_fingerprint=fingerprint,
        listed_pairs=data.listed_pairs,
        made_split=made_split,
        candidates=run.candidates.tolist() if run.network.needs.candidates else None,
    )
    if earlier is not None:
        ownership.require_same_weights(folder, earlier, manifest)
        manifest = earlier.model_copy(update={"data_source": data.source, "made_split": made_split})
    with run.tracker.started(out, workers.is_main):
        workers.collect(None)
        if workers.is_main:
            folder.write_images(data) if earlier else run.begin(manifest)
        if earlier is None and "auto" in (recipe.backbone.area, recipe.backbone.tune):
            seconds = expected_seconds(run.network, data, settled.training, workers)
            say(f"This should take about {duration(max(seconds, 5))}.")
        if checkpoint is None or checkpoint.position.stage == FIRST:
            run.first_model(manifest, checkpoint)
        if settled.training.refit:
            run.refit(manifest, checkpoint)
        run.estimate(manifest)
        if workers.is_main:
            manifest.status = "finished"
            manifest.seconds = (
                time.monotonic() - started + (checkpoint.position.seconds if checkpoint else 0)
            )
            folder.write_manifest(manifest)
            (folder.path / files.CHECKPOINT).unlink(missing_ok=True)
            run.tracker.log_result(folder, manifest)


def _write_run(
    source: Source,
    recipe: Recipe,
    folder: files.RunFolder,
    resume: bool,
    overwrite: bool,
    models: PretrainedModels,
    workers: Workers,
) -> bool:
    """Leave a finished run in the folder. Return whether it was there already."""
    workers.collect(None)  # Taking the lock can move files, so the others wait for it.
    place, earlier = ownership.place_to_write(folder, resume, overwrite)
    if earlier is not None:
        recipe = as_begun(recipe, earlier)
        try:
            ownership.require_same_recipe(place, earlier, recipe.to_tables())
        except InputError as error:
            if place.path == folder.path:
                raise
            raise InputError(
                f"{error} Deleting that folder brings back the earlier run."
            ) from error
    try:
        with torch.random.fork_rng(devices=[]):
            _execute(source, recipe, place, earlier, models, workers, folder.path)
    except DivergedError as error:
        if workers.is_main:
            ownership.abandon(folder, place)
        if place.path == folder.path:
            raise
        raise DivergedError(f"{error} The earlier run in {folder.path} is unchanged.") from error
    workers.collect(None)
    if workers.is_main:
        ownership.conclude(folder, place)
    workers.collect(None)
    return earlier is not None and earlier.status == "finished"


def train(
    data: Source,
    out: str | os.PathLike[str],
    recipe: str | os.PathLike[str] | Recipe | None = None,
    *,
    backbone: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    epochs: int | None = None,
    settings: Overrides | None = None,
    resume: bool = False,
    overwrite: bool = False,
    refit: bool | None = None,
    **data_settings: Any,
) -> Model:
    """Train a model, keep its best epoch on validation data, and calibrate it.

    Args:
        data: A benchmark folder, labelled folders, a table, a data frame or a list of records.
        out: The run folder to write.
        recipe: A name or a TOML file. By default "default" or, when resuming, the run's own.
        backbone: A hub name or a local folder, in place of the recipe's.
        seed: In place of the recipe's.
        epochs: In place of the recipe's.
        settings: Any other changes to the recipe, as in `{"method.alpha": 0.2}`.
        resume: Go on from the run's last checkpoint, if it has one.
        overwrite: Replace the run that `out` holds, once the new one is whole.
        refit: Then train a second model on all the rows, which `predict` uses. "default",
            "fast" and "best" do so unless the data gives a split.
        **data_settings: Keys of the recipe's `[data]` table, such as `group_column`,
            `attribute_column` (one name or several), `several` and `partial`.
    """
    folder = files.RunFolder(out)
    named = {
        "backbone.name": backbone,
        "seed": seed,
        "training.epochs": epochs,
        "training.refit": refit,
    }
    named |= {f"data.{key}": value for key, value in data_settings.items()}
    overrides = {**(settings or {}), **{k: v for k, v in named.items() if v is not None}}
    if recipe in (None, *built_in_recipes()) and resume and folder.has(files.MANIFEST):
        begun = draft_of(folder) if ownership.has_replacement(folder) else folder
        own = parse_recipe(begun.read_manifest().requested, str(begun.file(files.MANIFEST)))
        recipe = own if recipe is None else as_named_then(str(recipe), own)
    resolved = load_recipe("default" if recipe is None else recipe, overrides)
    require_label_forms(resolved)
    if resolved.training.tensorboard:
        import_extra("tensorboard", "tensorboard")
    require_tracker(resolved.training.tracker)
    workers = Workers(resolved.training.device, resolved.training.precision, join=True)
    models = PretrainedModels()
    with ownership.sole_writer(folder) if workers.is_main else nullcontext():
        was_finished = _write_run(data, resolved, folder, resume, overwrite, models, workers)
    model = Model(out, device=str(workers.device), models=models)
    if was_finished:
        say(f"{folder.path} has already finished.")
    else:
        took = duration(model.manifest.seconds)
        say(f"Kept epoch {model.manifest.best_epoch} in {folder.path}, after {took}.")
    return model
