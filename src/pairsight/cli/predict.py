"""Commands that look at new photos."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pairsight.cli import data_options, options
from pairsight.cli.output import print_csv, print_json, print_table
from pairsight.core.console import say

if TYPE_CHECKING:
    from pairsight.data.photo_lists import ListedPhoto
    from pairsight.model.predictor import ImageResult

Paths = Annotated[
    list[Path], Argument(metavar="PATH...", help="Photos, folders, or tables with an image column.")
]
_COLUMNS = ("image", "rank", "attribute", "object", "probability", "seen")
_RESERVED = {*_COLUMNS, "unsure", "error", "predictions"}


def _carried_names(columns: list[str]) -> dict[str, str]:
    """Rename the table's own columns where they would collide with ours."""
    names = {}
    for column in columns:
        name = column
        while name in _RESERVED or (name != column and name in columns):
            name = f"input_{name}"
        names[column] = name
    return names


def _rows(result: "ImageResult", for_reading: bool) -> Iterator[list[str]]:
    """Yield the cells of `_COLUMNS`, then of unsure and error."""
    if result.error is not None:
        yield [result.image, "", "", "", "", "", "", result.error]
    for rank, p in enumerate(result.predictions, 1):
        probability = f"{p.probability:.1%}" if for_reading else f"{p.probability:.6g}"
        seen = ("seen" if p.seen else "unseen") if for_reading else str(p.seen).lower()
        unsure = "unsure" * bool(result.unsure) if for_reading else str(result.unsure).lower()
        yield [result.image, str(rank), p.attribute, p.object, probability, seen, unsure, ""]


def _print_results(
    results: Iterable[tuple["ListedPhoto", "ImageResult"]],
    carried: dict[str, str],
    style: str,
    marks_unsure: bool,
) -> None:
    if style == "jsonl":
        for photo, result in results:
            print_json(result.to_dict() | {carried[k]: v for k, v in photo.columns.items()})
        return

    def arranged(cells: list[str], own: Iterable[str]) -> list[str]:
        return [
            cells[0],
            *own,
            *cells[1:6],
            *cells[6:7] * marks_unsure,
            *cells[7:] * (style == "csv"),
        ]

    rows = (
        arranged(cells, (photo.columns.get(column, "") for column in carried))
        for photo, result in results
        if style == "csv" or result.error is None
        for cells in _rows(result, style == "table")
    )
    header = arranged([*_COLUMNS, "unsure", "error"], carried.values())
    (print_csv if style == "csv" else print_table)(header, rows)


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
    changes: options.Set = None,
    device: options.Device = "auto",
    *,
    data_settings: data_options.Given,
) -> None:
    """Name the attribute and the object in photos. Exits with 1 if any cannot be read."""
    from pairsight.data.dataset import DataSettings
    from pairsight.data.photo_lists import PhotoList

    model = options.open_run(run, changes, device)
    photos = PhotoList(paths, DataSettings(**data_settings))
    predictor = model.predictor(pairs, attribute, object_)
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

    _print_results(results(), _carried_names(photos.columns), style, min_probability is not None)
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
