"""Choosing the labelled images that an evaluation runs on."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pairsight.core.console import say
from pairsight.core.errors import InputError
from pairsight.core.settings import Fact
from pairsight.data.dataset import Dataset, DataSettings, Record
from pairsight.data.sources import Source, read_data
from pairsight.features.verified_data import verify_once
from pairsight.model.columns import column_labels
from pairsight.model.stored_run import StoredRun


def _own_split(run: StoredRun, split: str) -> Dataset:
    if run.manifest.data_source is None:
        raise InputError(
            f"{run.folder.path}: was made without data. Name some DATA to evaluate on."
        )
    stored = run.folder.read_images(run.manifest)
    records = stored.part(split)
    current = {r.path: r.digest for r in verify_once(replace(stored, records=records))[0].records}
    if lost := [record.path for record in records if current.get(record.path) != record.digest]:
        raise InputError(
            f"{len(lost):,} of the run's {len(records):,} {split} images have moved or changed, "
            f"such as {lost[0]}. Give the data's new place after the run: RUN DATA."
        )
    return replace(stored, records=records)


def _label_form(run: StoredRun, settings: DataSettings) -> dict[str, Any]:
    """Return the settings without which other data would not read as the run's did."""
    form: dict[str, Any] = {"partial": run.recipe.data.partial}
    if {"columns", "lists"}.intersection(run.layout.forms):
        columns, given = run.layout.columns, settings.model_copy(update={"several": ()})
        names = given.attribute_columns or [column.name for column in columns]
        lists = [name for name, own in zip(names, columns, strict=False) if own.several]
        form |= {"attribute_column": names, "several": lists}
    return form


def read_like_the_run(run: StoredRun, source: Source, settings: DataSettings | None) -> Dataset:
    """Column names that the run was given are tried first, unless the caller gives others."""
    settings = settings or DataSettings()
    columns = set(DataSettings.keys_with(Fact.NAMES_A_COLUMN))
    given = settings.model_dump(exclude_none=True, exclude_unset=True)
    remembered = run.recipe.data.model_dump(include=columns, exclude_none=True)
    same_table = isinstance(source, str | os.PathLike) and (
        os.path.abspath(source) == run.manifest.data_source
    )
    if same_table:
        remembered = run.recipe.data.model_dump(exclude_none=True)
    source = source if not hasattr(source, "__next__") else list(source)  # type: ignore[arg-type]
    form = _label_form(run, settings)
    as_trained = {"several": run.recipe.data.several, "partial": run.recipe.data.partial}
    for earlier in [as_trained] * ("attribute_column" not in given and len(form) > 1) + [form]:
        with suppress(InputError):
            return read_data(source, DataSettings(**(remembered | earlier | given)))
    return read_data(source, DataSettings(**(form | given)))


def _stored_records(run: StoredRun) -> list[Record]:
    return (
        run.folder.read_images(run.manifest).records if run.manifest.data_source is not None else []
    )


def _sides_from_the_run(run: StoredRun, data: Dataset, split: str) -> Dataset:
    """Give images the sides that they had in the run. Data that is all new is all evaluated."""
    sides = {record.digest: record.split for record in _stored_records(run)}
    records = [replace(record, split=sides.get(record.digest, split)) for record in data.records]
    if new := sum(record.digest not in sides for record in records):
        say(f"{new:,} of the {len(records):,} images are new to the run, and count as {split}.")
    return replace(data, records=records, listed_pairs=None)


def _not_trained_on(run: StoredRun, data: Dataset, split: str) -> Dataset:
    """Set aside training images, unless the run's own split had copies of them on this side too."""
    stored = _stored_records(run)
    trained = {r.digest for r in stored if r.split == "train"}
    trained -= {r.digest for r in stored if r.split == split}
    faults = dict.fromkeys(trained, "the run trained on this image. Leave it out.")
    return data.set_aside("training image", lambda record: faults.get(record.digest))


def require_same_columns(run: StoredRun, data: Dataset) -> None:
    """Refuse data whose attribute columns do not answer to the run's, one by one."""
    if len(data.layout.columns) != len(run.layout.columns):
        names = ", ".join(repr(column.name) for column in run.layout.columns)
        raise InputError(
            f"{data.source}: was read with {len(data.layout.columns)} attribute column(s), and the "
            f"run has {names}. Name one for each, in that order, with --attribute-column."
        )
    for own, theirs in zip(run.layout.columns, data.layout.columns, strict=True):
        if theirs.several and not own.several:
            raise InputError(f"The run names one value of {own.name!r}. Leave out --several.")


def _in_vocabulary(run: StoredRun, data: Dataset) -> Dataset:
    faults = {}
    for labels, record in {(r.values, r.object): r for r in data.records}.items():
        try:
            column_labels([record], run.vocabularies)
        except InputError as error:
            faults[labels] = str(error)
    return data.set_aside("unknown label", lambda r: faults.get((r.values, r.object)))


def held_out_data(
    run: StoredRun, split: str, source: Source | None = None, settings: DataSettings | None = None
) -> Dataset:
    """Return one split, of the run's own data or of `source`, with every image verified."""
    if split not in ("val", "test"):
        raise InputError(f"The split must be val or test, not {split!r}.")
    if source is None:
        data = _own_split(run, split)
    else:
        data = read_like_the_run(run, source, settings)
        require_same_columns(run, data)
        sides = {record.split for record in data.records}
        if split in sides:
            data = _not_trained_on(
                run, verify_once(replace(data, records=data.part(split)))[0], split
            )
        else:
            if sides == {"test"} or sides == {"val"}:
                raise InputError(f"{data.source}: has no {split} rows. Pass --split {sides.pop()}.")
            data = _sides_from_the_run(run, verify_once(data)[0], split)
        data = _in_vocabulary(run, replace(data, records=data.part(split)))
        if data.records or data.problems:
            said = settings is not None and "skip_unusable" in settings.model_fields_set
            skip = (settings if settings and said else run.recipe.data).skip_unusable
            for line in data.require_usable(skip):
                say(line)
    if not data.records:
        raise InputError(
            f"{data.source}: has no {split} images. Choose another --split, or give other DATA."
        )
    return data
