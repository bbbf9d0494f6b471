"""Commands that compare photos, with a query or with each other."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pairsight.cli import data_options, options
from pairsight.cli.listed import readable_paths
from pairsight.cli.output import print_csv, print_json, print_table
from pairsight.core.console import printable, say

Query = Annotated[str, Argument(metavar="QUERY", help="Labels, free text, or an example photo.")]


@data_options.for_photos
def search(
    run: options.Run,
    query: Query,
    paths: options.Paths,
    top_k: Annotated[int, Option(min=1, help="How many photos to list.")] = 10,
    style: options.Format = "table",
    changes: options.Set = None,
    device: options.Device = "auto",
    *,
    data_settings: data_options.Given,
) -> None:
    """Rank photos by how well they match a query."""
    errors: list[str] = []
    model = options.open_run(run, changes, device)
    found = model.search(query, readable_paths(paths, data_settings, errors), top_k)
    for error in errors + found.errors:
        say(error)
    ranked = [(k, m.image, getattr(m, found.measure)) for k, m in enumerate(found.matches, 1)]
    header = "rank", "image", found.measure
    if style == "jsonl":
        for row in ranked:
            print_json({"probability": None} | dict(zip(header, row, strict=True)))
    else:
        spelling = ".6g" if style == "csv" else ".1%" if found.measure == "probability" else ".3f"
        rows = ([str(rank), image, format(value, spelling)] for rank, image, value in ranked)
        (print_csv if style == "csv" else print_table)(header, rows)
    if errors or found.errors:
        raise typer.Exit(1)


@data_options.for_photos
def embed(
    run: options.Run,
    paths: options.Paths,
    out: Annotated[Path, Option(metavar="FILE", help="An .npz or .csv file to write.")],
    changes: options.Set = None,
    device: options.Device = "auto",
    *,
    data_settings: data_options.Given,
) -> None:
    """Write photos' features, with their names. Exits with 1 if any cannot be read."""
    from pairsight.model.embedded import check_features_file

    errors: list[str] = []
    check_features_file(out, paths)
    model = options.open_run(run, changes, device)
    found = model.embed(readable_paths(paths, data_settings, errors), out)
    for error in errors + found.errors:
        say(error)
    count, width = found.features.shape
    print(printable(f"Wrote {width:,} features for each of {count:,} photos to {out}."))
    if errors or found.errors:
        raise typer.Exit(1)
