"""A run's rows as its user gave them, without the split that pairsight added."""

import os
from dataclasses import replace

from pairsight.core.console import say
from pairsight.core.errors import InputError
from pairsight.data.dataset import Record
from pairsight.data.sources import read_data
from pairsight.model.opened_run import OpenedRun


def _given_sides(run: OpenedRun) -> dict[str, str | None] | None:
    """Ask the run's data, unless the run says that it made every side. None if that has gone."""
    source = run.manifest.data_source
    if run.manifest.made_split or run.recipe.data.new_split:
        return {}
    if not source or not os.path.isabs(source):
        return None
    try:
        records = read_data(source, run.recipe.data).records
    except InputError:
        return None
    return {record.path: record.split for record in records} or None


def carried_options(run: OpenedRun, rows: list[Record]) -> list[str]:
    """Return the options of `train` that the table cannot show, and that keep the runs alike."""
    makes_sides = bool(rows) and not any(row.split == "val" for row in rows)
    unlisted = ["--unlisted", "unknown"] * (run.recipe.data.unlisted == "unknown")
    return unlisted + ["--split-like", str(run.folder.path)] * makes_sides


def run_rows(run: OpenedRun) -> list[Record]:
    """Return the rows, which have sides only if the user gave a split."""
    if run.manifest.data_source is None:
        return []
    records = run.folder.read_images(run.manifest).records
    if lost := [record.path for record in records if not os.path.isfile(record.path)]:
        say(
            f"{len(lost):,} of the run's {len(records):,} photos are no longer in place, such as "
            f"{lost[0]}. They keep their rows, and `train --images DIR` finds them."
        )
    if run.recipe.data.sample:
        say(f"The run used a sample, so the table starts from those {len(records):,} rows only.")
    if (given := _given_sides(run)) is None:
        say(
            "The run's data cannot be read again to tell whether its split was given, so the table "
            "keeps it. `train --new-split` drops it."
        )
        return records
    if run.recipe.data.split_like and not run.manifest.made_split:
        return records  # The split was given to the run that this one follows.
    if not any(given.values()):
        return [replace(record, split=None) for record in records]
    if "val" in given.values():
        return records
    # Validation, and perhaps test, were taken from the given training rows.
    return [replace(record, split=given.get(record.path) or "train") for record in records]
