"""Putting the report together."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from pairsight.core import outputs
from pairsight.core.errors import InputError
from pairsight.core.files import write_text
from pairsight.curation import auditing
from pairsight.data.dataset import SPLITS, DataSettings, Record
from pairsight.data.sources import Source
from pairsight.data.verification import add_digests
from pairsight.model.assessment import Assessment, Evaluation
from pairsight.model.held_out import read_like_the_run
from pairsight.model.model import Model
from pairsight.reports import doubts, mistakes, plots
from pairsight.reports.expectations import TARGETS, expectations
from pairsight.reports.gallery import common_folder
from pairsight.reports.spaces import SpaceViews
from pairsight.runs.folder import IMAGES, OWN_FILES, REPORT


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("pairsight.reports", "templates")
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters["percent"] = lambda value: "n/a" if value is None else f"{value:.1f}%"
    templates.filters["number"] = lambda value: "n/a" if value is None else f"{value:.1f}"
    templates.filters["counted"] = _counted
    return templates


def _pair_sections(
    assessment: Assessment, result: Evaluation, training: list[Record]
) -> dict[str, Any]:
    run, views = assessment.run, SpaceViews(assessment)
    closed = Assessment(run, assessment.data, assessment.split, "closed", assessment.images)
    closed_figures = closed.metrics()
    return {
        "worlds": [
            ("open", result.candidates, result),
            ("closed", len(closed.bank.pairs), closed_figures),
        ],
        "curve": plots.seen_unseen_curve(result, closed_figures),
        "coverage": plots.accuracy_against_coverage(assessment.answers, assessment.is_seen),
        "thresholds": mistakes.thresholds(assessment),
        "weak": mistakes.weak_pairs(mistakes.answers_by_pair(assessment)),
        "trained": Counter(pair for record in training for pair in record.pairs()),
        "grid": mistakes.pair_grid(assessment, training),
        "confusions": mistakes.confusions(assessment),
        "maps": views.maps(),
        "retrievals": views.retrievals(),
        "swaps": views.swaps(),
    }


def _label_section(
    model: Model,
    assessment: Assessment,
    result: Evaluation,
    data: Source | None,
    settings: DataSettings | None,
) -> dict[str, Any]:
    @cache
    def places() -> dict[bytes, str]:
        given = (
            [] if data is None else add_digests(read_like_the_run(model, data, settings)).records
        )
        return {record.digest: record.path for record in given}

    audit, audited, held_out = None, None, None
    # Auditing a run that stores no scores takes minutes, which is for its user to ask for.
    if auditing.is_stored(model):
        audit = auditing.audit(model)
        audited = doubts.audited_doubts(audit, model.layout, lambda row: places().get(row.digest))
    if result.images and (audit is None or result.new_images):
        held_out = doubts.held_out_doubts(assessment)
    paths = [record.path for record in assessment.records]
    paths += [photo.name for photo in audited.shown if photo.address] if audited else []
    return {
        "audit": audit,
        "audited": audited,
        "held_out": held_out,
        "folder": common_folder(paths, assessment.data.source),
    }


def _basis(result: Evaluation, photos: int) -> str:
    """Say which model the measured figures describe, and on what."""
    kind = "validation photo" if result.split == "val" else "test photo"
    counts = (result.new_images, "new photo"), (photos - result.new_images, kind)
    measured_on = " and ".join(_counted(count, noun) for count, noun in counts if count)
    which = "first model, not the deployed one" if result.model == "first" else "deployed model"
    return f"The {which}, on {measured_on}."


def render_report(
    model: Model, data: Source | None = None, data_settings: DataSettings | None = None
) -> str:
    """Return the HTML of a report on the test split or, for a run without one, on validation."""
    stored = model.folder.read_images(model.manifest) if model.folder.has(IMAGES) else None
    if stored is None and data is None:
        raise InputError(
            f"{model.folder.path}: was made without data. Name some DATA to report on."
        )
    if isinstance(data, Iterator):
        data = list(data)  # It may be read twice.
    split = "val" if stored and not stored.part("test") else "test"
    assessment = model.assess(split, "open", data, data_settings)
    result = assessment.evaluation()
    rows = [record for record in stored.records if record.split in SPLITS] if stored else []
    training = stored.part("train") if stored else []
    learned = rows if model.is_refitted and assessment.is_deployed else training
    history, world = model.folder.read_history(), model.recipe.training.select_on
    template = _templates().get_template("report.html")
    return template.render(
        name=model.folder.path.resolve().name,
        model=model,
        rows=len(rows),
        training_images=len(training),
        expected=expectations(model),
        target_headings=[f"Answered at {target}" for target in TARGETS],
        result=result,
        basis=_basis(result, len(assessment.records)),
        training_curves=plots.training_curves(history, model.manifest.best_epoch, world),
        **_label_section(model, assessment, result, data, data_settings),
        **(_pair_sections(assessment, result, learned) if result.images else {}),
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
