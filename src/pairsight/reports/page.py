"""Putting the report together."""

import os
from pathlib import Path
from typing import Any

import jinja2

from pairsight.core import outputs
from pairsight.core.errors import InputError
from pairsight.core.files import write_text
from pairsight.data.dataset import DataSettings, Record
from pairsight.data.sources import Source
from pairsight.model.assessment import Assessment, Evaluation
from pairsight.model.model import Model
from pairsight.reports import mistakes, plots
from pairsight.reports.spaces import SpaceViews
from pairsight.runs.folder import IMAGES, OWN_FILES, REPORT


def _pair_sections(
    assessment: Assessment, result: Evaluation, training: list[Record]
) -> dict[str, Any]:
    run, views = assessment.run, SpaceViews(assessment)
    closed = Assessment(run, assessment.data, assessment.split, "closed", assessment.images)
    return {
        "worlds": [
            ("open", result.candidates, result),
            ("closed", len(closed.bank.pairs), closed.metrics()),
        ],
        "curve": plots.seen_unseen_curve(result),
        "coverage": plots.accuracy_against_coverage(assessment.answers, assessment.is_seen),
        "thresholds": mistakes.thresholds(assessment),
        "grid": mistakes.pair_grid(assessment, training),
        "confusions": mistakes.confusions(assessment),
        "suspects": mistakes.label_suspects(assessment),
        "maps": views.maps(),
        "retrievals": views.retrievals(),
        "swaps": views.swaps(),
    }


def render_report(
    model: Model, data: Source | None = None, data_settings: DataSettings | None = None
) -> str:
    """Return the HTML of a report on the test split or, for a run without one, on validation."""
    stored = model.folder.read_images(model.manifest) if model.folder.has(IMAGES) else None
    if stored is None and data is None:
        raise InputError(
            f"{model.folder.path}: was made without data. Name some DATA to report on."
        )
    split = "val" if stored and not stored.part("test") else "test"
    assessment = model.assess(split, "open", data, data_settings)
    result = assessment.evaluation()
    training = stored.part("train") if stored else []
    loader = jinja2.PackageLoader("pairsight.reports", ".")
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters["percent"] = lambda value: "n/a" if value is None else f"{value:.1f}%"
    templates.filters["number"] = lambda value: "n/a" if value is None else f"{value:.1f}"
    return templates.get_template("report.html").render(
        name=model.folder.path.resolve().name,
        model=model,
        training_images=len(training),
        result=result,
        training_curves=plots.training_curves(
            model.folder.read_history(), model.manifest.best_epoch
        ),
        photo_count=len(assessment.records),
        **(_pair_sections(assessment, result, training) if result.images else {}),
    )


def write_report(
    model: Model,
    out: str | os.PathLike[str] | None = None,
    data: Source | None = None,
    data_settings: DataSettings | None = None,
) -> Path:
    """Write the report, by default into the run folder, and return its path."""
    path = model.folder.path / REPORT if out is None else Path(out)
    own = [model.folder.path / name for name in OWN_FILES if name != REPORT]
    source = data if isinstance(data, str | os.PathLike) else None
    outputs.check_output(path, outputs.REPORT, [source, *own])
    write_text(path, render_report(model, data, data_settings))
    return path
