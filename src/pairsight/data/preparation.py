"""From what a user brings to a verified, split data set."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pairsight.core.console import say
from pairsight.core.errors import InputError
from pairsight.core.outputs import SPLIT, check_output
from pairsight.data.dataset import Dataset, DataSettings, list_problems
from pairsight.data.label_tables import write_label_table
from pairsight.data.overview import describe_reading
from pairsight.data.recognition import SketchesByDigest
from pairsight.data.sources import Source, read_data
from pairsight.data.split_summary import describe_split
from pairsight.data.splits import ensure_split
from pairsight.data.verification import Verified, crossing_duplicates, verify

Splitter = Callable[[Dataset, SketchesByDigest], Dataset]
"""Gives verified data the sides that a run has."""


def prepare_data(
    source: Source,
    settings: DataSettings,
    seed: int,
    verifier: Callable[[Dataset], Verified] = verify,
    splitter: Splitter | None = None,
) -> Dataset:
    """Read, verify and split the data, telling the user what was found and what was held out."""
    data, sketches = verifier(read_data(source, settings))
    lines = data.require_usable(settings.skip_unusable)
    for line in lines + describe_reading(data, from_a_run=splitter is not None):
        say(line)
    data = replace(data, notes=[])
    data = splitter(data, sketches) if splitter else ensure_split(data, settings, seed)
    for line in data.notes + describe_split(data):
        say(line)
    if copies := crossing_duplicates(data, sketches):
        say(
            f"{len(copies):,} held-out images are near-duplicates of training images, which "
            "flatters the figures. A --group-column keeps such images together.\n"
            + list_problems(copies, limit=3)
        )
    return data


def write_split(
    source: Path,
    out: Path,
    settings: DataSettings,
    seed: int,
    overwrite: bool = False,
    splitter: Splitter | None = None,
) -> None:
    """Write the table, with its split column, that training would make from this seed."""
    check_output(out, SPLIT, [source])
    if out.resolve().exists() and not overwrite:
        raise InputError(f"{out}: already exists. Choose another --out, or pass --overwrite.")
    if out.suffix.lower() in (".xlsx", ".tsv", ".json", ".jsonl", ".parquet"):
        raise InputError(
            f"{out}: the split is written as CSV. Give --out a name that ends in .csv."
        )

    def verifier(data: Dataset) -> Verified:
        # Only reading a folder shows which table in it is the input.
        check_output(out, SPLIT, [data.source, *data.tables])
        return verify(data)

    data = prepare_data(source, settings, seed, verifier, splitter)
    write_label_table(data.records, out, data.layout)
