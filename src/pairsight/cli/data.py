"""The `data` commands."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pairsight.cli import data_options, options
from pairsight.cli.output import print_json
from pairsight.core.console import printable, say
from pairsight.core.errors import InputError

app = typer.Typer(no_args_is_help=True, help="Check, split and download data.")


@app.command()
@data_options.for_checking
def check(
    data: options.Data,
    as_json: options.Json = False,
    *,
    data_settings: data_options.Given,
) -> None:
    """Count the data and list its problems. Exits with 2 on unusable rows or too many pairs."""
    from pairsight.data.dataset import DataSettings, Problem, list_problems
    from pairsight.data.held_pairs import OBJECT, concepts_of
    from pairsight.data.overview import count_labels, describe_reading, split_source
    from pairsight.data.sources import read_data
    from pairsight.data.split_summary import describe_split, split_counts
    from pairsight.data.splits import ensure_split
    from pairsight.data.verification import crossing_duplicates, verify

    settings = DataSettings(**data_settings)
    listed = read_data(data, settings)
    usable, sketches = verify(listed)
    if not usable.records and not usable.problems:
        usable.require_usable(skip=False)
    problems = usable.problems + crossing_duplicates(usable, sketches)
    refusal = None
    try:
        usable.vocabularies()
    except InputError as error:
        refusal = error
        problems.insert(0, Problem("too many pairs", str(error), unusable=0))
    if any(record.split in (None, "train") for record in usable.records):
        try:
            ensure_split(usable, settings, seed=0)
        except InputError as error:
            problems.append(Problem("cannot be split", str(error), unusable=0))
    problems.sort(key=lambda problem: not problem.unusable)
    unusable, columns = sum(p.unusable for p in problems), range(len(listed.layout.columns))
    pairs = {(k, *pair) for k in columns for pair in listed.all_pairs(k)}
    concepts = {c for k, a, o in pairs for c in ((k, a), (OBJECT, o))}
    concepts.update(*map(concepts_of, listed.records))
    objects = sum(kind == OBJECT for kind, _ in concepts)
    counts = {
        "images": len(listed.records),
        "attributes": len(concepts) - objects,
        "objects": objects,
        "pairs": len(pairs),
    }
    shown = usable if usable.records else listed
    for note in listed.notes:
        say(note)
    if as_json:
        attributes, objects_read = count_labels(shown)
        details = {
            "labels": {"attributes": attributes, "objects": objects_read},
            "split_source": split_source(listed),
            "splits": split_counts(listed),
            "problems": list(map(asdict, problems)),
        }
        print_json({**counts, "usable_images": len(usable.records), **details})
    else:
        counts["images"] = len(usable.records)
        headline = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        print(headline + (f", and {unusable:,} rows that cannot be used." if unusable else "."))
        for line in describe_reading(shown) if shown.records else []:
            print(printable(line))
        for line in describe_split(shown) if shown.part("train") else []:
            print(printable(line))
        print(printable(f"Problems:\n{list_problems(problems)}") if problems else "No problems.")
    if unusable:
        say(f"{data}: {unusable:,} rows cannot be used. Fix them, or train with --skip-unusable.")
    if refusal:
        raise refusal
    if unusable:
        raise typer.Exit(2)


@app.command()
@data_options.for_splitting
def split(
    data: options.Data,
    out: Annotated[Path, Option(metavar="FILE", help="The CSV file to write.")],
    seed: Annotated[
        int, Option(min=0, help="`train` makes the same split from the same seed.")
    ] = 0,
    overwrite: options.Overwrite = False,
    *,
    data_settings: data_options.Given,
) -> None:
    """Hold out whole pairs, and write a table with a split column."""
    from pairsight.data.dataset import DataSettings
    from pairsight.data.preparation import write_split

    settings, splitter = DataSettings(**data_settings), None
    if settings.split_like is not None:
        from pairsight.training.run_data import splitter_for  # Reading a run loads torch.

        splitter = splitter_for(settings, seed)
    write_split(data, out, settings, seed, overwrite, splitter)
    print(printable(f"Wrote {out}."))


@app.command()
def download(
    name: Annotated[str, Argument(metavar="NAME", help="ut-zappos, mit-states or c-gqa.")],
    folder: Annotated[Path, Argument(metavar="DIR", help="A new folder for the benchmark.")],
    mirror: Annotated[
        str | None, Option(metavar="URL", help="Another address that serves the same archives.")
    ] = None,
) -> None:
    """Fetch a benchmark and lay it out."""
    from pairsight.data.download import download as fetch

    fetch(name, folder, mirror)
    print(printable(f"{folder} holds {name}."))
