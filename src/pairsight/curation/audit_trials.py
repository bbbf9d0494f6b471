"""A score for every row of a run from a model that did not train on it."""

from dataclasses import replace

import torch

from pairsight.core.console import say
from pairsight.core.errors import InputError
from pairsight.data.dataset import Dataset
from pairsight.features.verified_data import verify_once
from pairsight.model.pretrained import PretrainedModels
from pairsight.model.stored_run import StoredRun
from pairsight.recipes.resolving import load_recipe
from pairsight.recipes.schema import Recipe
from pairsight.scoring.fields import FieldCalibration
from pairsight.scoring.forecasts import Forecast
from pairsight.training.cross_validation import FoldModels, Rows
from pairsight.training.trust import expected_unseen_share

_FOLDS = 5
_FROZEN = {"tune": "none", "tuned_blocks": 0, "augmentation": "none", "token_fraction": 1.0}


def is_stored(run: StoredRun) -> bool:
    """Whether training cross-validated all of the run's rows."""
    return run.is_refitted and run.trust.calibration is not None and not run.manifest.added


def _recipe(run: StoredRun) -> Recipe:
    """Return the blend on the run's backbone, frozen, so that a fold takes seconds."""
    backbone = run.recipe.backbone.model_copy(update=_FROZEN | {"standardise": True})
    blend = run.recipe if run.recipe.method["name"] == "blend" else load_recipe("blend")
    return blend.model_copy(update={"backbone": backbone, "seed": run.recipe.seed})


def _rows(run: StoredRun, data: Dataset) -> Rows:
    found, sketches = verify_once(
        replace(data, records=[replace(r, split=None) for r in data.records])
    )
    current = {record.path: record.digest for record in found.records}
    if lost := [r.path for r in data.records if current.get(r.path) != r.digest]:
        raise InputError(
            f"{run.folder.path}: {len(lost):,} of its {len(data.records):,} images have moved or "
            f"changed, such as {lost[0]}, and this audit needs them. Put them back, or train "
            "again on the table as it is now."
        )
    return Rows.of(data, sketches)


def every_row(run: StoredRun, data: Dataset) -> tuple[Forecast, FieldCalibration]:
    """Return the stored trials, or cross-validate now, which keeps no model."""
    if is_stored(run):
        assert run.trust.calibration is not None
        return Forecast(run.trust.trials, run.layout, run.vocabularies, 0.0), run.trust.calibration
    rows, recipe, models = _rows(run, data), _recipe(run), PretrainedModels()
    if not (folds := rows.folds(rows.places(), recipe.training.folds or _FOLDS, recipe.seed)):
        raise InputError(
            f"{run.folder.path}: groups and near-duplicates tie too many of its photos together "
            "for cross-validation. Train with a finer --group-column, or add photos."
        )
    say("The run holds no score for some of its rows, so they are all cross-validated now.")
    models.weights(recipe.backbone.name, run.manifest.pretrained.get("image"))
    is_same = (
        recipe.method == run.recipe.method and recipe.backbone.tune == run.recipe.backbone.tune
    )
    epochs = run.manifest.best_epoch if is_same else recipe.training.epochs
    fits = FoldModels(recipe, models, run.workers, epochs, run.manifest.mixes if is_same else ())
    with torch.random.fork_rng(devices=[]):
        trials = fits.cross_validate(rows, folds)
    vocabularies = data.vocabularies()
    forecast = Forecast(trials, run.layout, vocabularies, expected_unseen_share(rows, True))
    start = FieldCalibration.unfitted(run.layout, vocabularies)
    return forecast, forecast.calibrate(start, run.recipe.data.unlisted == "absent")
