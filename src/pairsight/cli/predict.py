"""Commands that look at new photos."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pairsight.cli import data_options, options
from pairsight.cli.output import print_csv, print_json, print_table
from pairsight.cli.predictions import print_results
from pairsight.core.console import say
from pairsight.core.errors import InputError

if TYPE_CHECKING:
    from pairsight.data.photo_lists import ListedPhoto
    from pairsight.model.model import Model
    from pairsight.model.results import ImageResult

Paths = Annotated[
    list[Path], Argument(metavar="PATH...", help="Photos, folders, or tables with an image column.")
]


def _fill(
    model: "Model", paths: list[Path], style: str, least: float | None, given: data_options.Given
) -> None:
    if len(paths) > 1:
        raise InputError("--fill takes one table. Run it once for each.")
    table = model.fill(paths[0], min_probability=least or 0.0, **given)
    if style == "jsonl":
        for row in table.rows:
            print_json(row)
    else:
        rows = ([row[name] for name in table.header] for row in table.rows)
        (print_csv if style == "csv" else print_table)(table.header, rows)
    for message in [*table.errors, f"Filled {table.filled:,} blank cells."]:
        say(message)
    if table.errors:
        raise typer.Exit(1)


@data_options.for_photos
def predict(
    run: options.Run,
    paths: Paths,
    top_k: Annotated[int, Option(min=1, help="How many pairs to give for each photo.")] = 1,
    pairs: options.Pairs = None,
    style: options.Format = "table",
    object_: Annotated[
        str | None, Option("--object", help="Every photo shows this object.")
    ] = None,
    attribute: Annotated[str | None, Option(help="Every photo has this attribute.")] = None,
    min_probability: Annotated[
        float | None, Option(min=0, max=1, help="Answer 'unsure' below this probability.")
    ] = None,
    fill: Annotated[
        bool, Option(help="Print the table with its blank labels filled, given the other cells.")
    ] = False,
    changes: options.Set = None,
    device: options.Device = "auto",
    *,
    data_settings: data_options.Given,
) -> None:
    """Name the attribute and the object in photos. Exits with 1 if any cannot be read."""
    from pairsight.data.dataset import DataSettings
    from pairsight.data.photo_lists import PhotoList

    if fill and (pairs or attribute or object_ or top_k > 1):
        raise InputError(
            "--fill reads what is known from the table. Leave out --pairs, --attribute, --object "
            "and --top-k."
        )
    model = options.open_run(run, changes, device)
    if fill:
        return _fill(model, paths, style, min_probability, data_settings)
    photos = PhotoList(paths, DataSettings(**data_settings))
    predictor = model.predictor(pairs, attribute, object_, encoding=data_settings.get("encoding"))
    waiting: deque[ListedPhoto] = deque()
    failures = 0

    def sent() -> Iterator[str]:
        for photo in photos:
            waiting.append(photo)
            yield photo.path

    def results() -> Iterator[tuple["ListedPhoto", "ImageResult"]]:
        nonlocal failures
        for result in predictor.stream(sent(), top_k, min_probability):
            photo = waiting.popleft()
            result = replace(result, image=photo.name, error=photo.error or result.error)
            if result.error is not None:
                failures += 1
                say(f"{photo.path or photo.name}: {result.error}")
            yield photo, result

    print_results(results(), model.layout, photos.columns, style, min_probability is not None)
    if failures:
        raise typer.Exit(1)


@data_options.for_photos
def search(
    run: options.Run,
    query: Annotated[str, Argument(metavar="QUERY", help="A pair, an attribute or an object.")],
    paths: Paths,
    top_k: Annotated[int, Option(min=1, help="How many photos to list.")] = 10,
    style: options.Format = "table",
    changes: options.Set = None,
    device: options.Device = "auto",
    *,
    data_settings: data_options.Given,
) -> None:
    """Rank photos by how likely they are to show something."""
    from pairsight.data.dataset import DataSettings
    from pairsight.data.photo_lists import PhotoList

    model, errors = options.open_run(run, changes, device), []

    def listed() -> Iterator[str]:
        for photo in PhotoList(paths, DataSettings(**data_settings)):
            if photo.error is None:
                yield photo.path
            else:
                errors.append(f"{photo.name}: {photo.error}")

    found = model.search(query, listed(), top_k)
    for error in errors + found.errors:
        say(error)
    ranked = list(enumerate(found.matches, 1))
    if style == "jsonl":
        for rank, match in ranked:
            print_json({"rank": rank, "image": match.image, "probability": match.probability})
    else:
        spelling = ".6g" if style == "csv" else ".1%"
        rows = ([str(rank), m.image, format(m.probability, spelling)] for rank, m in ranked)
        (print_csv if style == "csv" else print_table)(("rank", "image", "probability"), rows)
    if errors or found.errors:
        raise typer.Exit(1)
