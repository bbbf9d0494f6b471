"""Printing predictions as a table, CSV or JSON Lines."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from pairsight.cli.output import print_csv, print_json, print_table

if TYPE_CHECKING:
    from pairsight.core.layout import Layout
    from pairsight.data.photo_lists import ListedPhoto
    from pairsight.model.results import ImageResult

_COLUMNS = ("image", "rank", "attribute", "object", "probability", "seen")
_RESERVED = {*_COLUMNS, "unsure", "error", "predictions"}


def _carried_names(columns: list[str], ours: Iterable[str]) -> dict[str, str]:
    """Rename the table's own columns where they would collide with ours."""
    names, reserved = {}, _RESERVED.union(ours)
    for column in columns:
        name = column
        while name in reserved or (name != column and name in columns):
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


def _field_cells(result: "ImageResult", for_reading: bool) -> list[str]:
    """Return one cell, or for CSV two, for each column and then for the object."""
    from pairsight.data.cells import list_cell
    from pairsight.model.results import cell_choices

    if result.object is None:
        return []
    answers, cells = [*map(cell_choices, result.attributes.values()), [result.object]], []
    if for_reading:
        return [", ".join(f"{c.name} {c.probability:.0%}" for c in own) for own in answers]
    for own in answers:
        cells.append(own[0].name if own[0].chosen is None else list_cell([c.name for c in own]))
        cells.append("; ".join(f"{choice.probability:.6g}" for choice in own))
    return cells


def print_results(
    results: Iterable[tuple["ListedPhoto", "ImageResult"]],
    layout: "Layout",
    own_columns: list[str],
    style: str,
    marks_unsure: bool,
) -> None:
    """Print each result with the rest of its table's row. The fields come after the pairs."""
    if style == "jsonl":
        carried = _carried_names(own_columns, ["attributes"])
        for photo, result in results:
            print_json(result.to_dict() | {carried[k]: v for k, v in photo.columns.items()})
        return
    for_reading, names = style == "table", [*(c.name for c in layout.columns), layout.object]
    endings = ("",) if for_reading else ("", "_probability")
    fields = [f"predicted_{name}{ending}" for name in names for ending in endings]
    carried = _carried_names(own_columns, fields)

    def arranged(cells: list[str], own: Iterable[str], more: list[str]) -> list[str]:
        last = [*cells[6:7] * marks_unsure, *cells[7:] * (not for_reading)]
        return [cells[0], *own, *cells[1:6], *last, *(more or [""] * len(fields))]

    rows = (
        arranged(
            cells,
            (photo.columns.get(column, "") for column in carried),
            [] if for_reading and rank else _field_cells(result, for_reading),
        )
        for photo, result in results
        if not for_reading or result.error is None
        for rank, cells in enumerate(_rows(result, for_reading))
    )
    header = arranged([*_COLUMNS, "unsure", "error"], carried.values(), fields)
    (print_table if for_reading else print_csv)(header, rows)
