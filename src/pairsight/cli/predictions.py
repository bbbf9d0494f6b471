"""Predictions as a table, CSV, JSON Lines, or a file with one row a photo."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pairsight.cli.output import print_csv, print_json, print_table
from pairsight.core.layout import Layout
from pairsight.data.cells import list_cell
from pairsight.data.photo_lists import ListedPhoto
from pairsight.data.table_files import Cell, TableFile, cell_text
from pairsight.model.results import Choice, ImageResult, cell_choices

Results = Iterable[tuple[ListedPhoto, ImageResult]]
_PAIR = ("attribute", "object", "probability", "seen")
_FAMILIAR = ("familiarity", "unfamiliar")
_RESERVED = {"image", "rank", *_PAIR, "unsure", "error", "predictions", *_FAMILIAR}
PREDICTIONS = TableFile(
    "table of predictions",
    lambda header: header[:1] == ["image"] and tuple(header[-2:]) == _FAMILIAR,
)


def _answers(result: ImageResult) -> list[list[Choice]]:
    """Return what belongs in each column's cell, and then in the object's."""
    return (
        [*map(cell_choices, result.attributes.values()), [result.object]] if result.object else []
    )


@dataclass(frozen=True)
class Columns:
    """What is printed beside the pairs: the rest of a table's row, and the fields."""

    layout: Layout
    own_columns: list[str]
    marks_unsure: bool = False
    marks_fields: bool = False

    def _fields(self, *endings: str) -> list[str]:
        names = [*(column.name for column in self.layout.columns), self.layout.object]
        return [f"predicted_{name}{ending}" for name in names for ending in endings]

    @cached_property
    def _after(self) -> list[str]:
        unsure = self._fields("_unsure") * self.marks_fields
        return [*self._fields("", "_probability"), *unsure, *_FAMILIAR]

    def _carried(self, ours: Iterable[str]) -> dict[str, str]:
        """Rename the table's own columns where they would collide with ours."""
        names, reserved = {}, _RESERVED.union(ours)
        for column in self.own_columns:
            name = column
            while name in reserved or (name != column and name in self.own_columns):
                name = f"input_{name}"
            names[column] = name
        return names

    def _start(self, photo: ListedPhoto, result: ImageResult) -> list[str]:
        return [result.image, *(photo.columns.get(column, "") for column in self.own_columns)]

    def _cells_after(self, result: ImageResult) -> list[Cell]:
        if not (answers := _answers(result)):
            return [None] * len(self._after)
        cells: list[Cell] = []
        for own in answers:
            if own[0].chosen is None:
                cells += [own[0].name, own[0].probability]
            else:
                shares = "; ".join(cell_text(choice.probability) for choice in own)
                cells += [list_cell([choice.name for choice in own]), shares]
        if self.marks_fields:
            cells += [any(choice.unsure for choice in own) for own in answers]
        return [*cells, result.familiarity, result.unfamiliar]

    def print_lines(self, results: Results) -> None:
        """Print an object for each photo."""
        carried = self._carried(["attributes"])
        for photo, result in results:
            print_json(result.to_dict() | {carried[k]: v for k, v in photo.columns.items()})

    def print_csv(self, results: Results) -> None:
        """Print a row for each of a photo's pairs."""

        def rows(photo: ListedPhoto, result: ImageResult) -> Iterator[list[Cell]]:
            start, after = self._start(photo, result), self._cells_after(result)
            if result.error is not None:
                yield [*start, *[None] * (5 + self.marks_unsure), result.error, *after]
            for rank, pair in enumerate(result.predictions, 1):
                unsure = [bool(result.unsure)] * self.marks_unsure
                yield [*start, rank, *(getattr(pair, key) for key in _PAIR), *unsure, None, *after]

        header = ["image", *self._carried(self._after).values(), "rank", *_PAIR]
        header += [*["unsure"] * self.marks_unsure, "error", *self._after]
        print_csv(header, (list(map(cell_text, row)) for own in results for row in rows(*own)))

    def print_table(self, results: Results) -> None:
        """Print the readable photos' pairs for a person."""

        def spelt(choice: Choice) -> str:
            return f"{choice.name} {choice.probability:.0%}" + " (unsure)" * bool(choice.unsure)

        def rows(photo: ListedPhoto, result: ImageResult) -> Iterator[list[str]]:
            fields = [", ".join(map(spelt, own)) for own in _answers(result)]
            fields.append("unfamiliar" * bool(result.unfamiliar))
            for rank, p in enumerate(result.predictions, 1):
                pair = p.attribute, p.object, f"{p.probability:.1%}", "seen" if p.seen else "unseen"
                unsure = ["unsure" * bool(result.unsure)] * self.marks_unsure
                more = fields if rank == 1 else [""] * len(fields)
                yield [*self._start(photo, result), str(rank), *pair, *unsure, *more]

        header = ["image", *self._carried(self._fields("")).values(), "rank", *_PAIR]
        header += [*["unsure"] * self.marks_unsure, *self._fields(""), "unfamiliar"]
        print_table(header, (row for own in results for row in rows(*own)))

    def write(self, path: Path, results: Results, top_k: int) -> None:
        """Write one row a photo, with the later pairs in columns such as `attribute_2`."""
        pairs = [key + f"_{rank}" * (rank > 1) for rank in range(1, top_k + 1) for key in _PAIR]

        def row(photo: ListedPhoto, result: ImageResult) -> list[Cell]:
            cells = [getattr(pair, key) for pair in result.predictions for key in _PAIR]
            cells += [None] * (len(pairs) - len(cells))
            if photo.name == photo.path:  # A table's paths start from its own folder.
                result = replace(result, image=os.path.abspath(photo.path))
            unsure = None if result.error else bool(result.unsure)
            return [
                *self._start(photo, result),
                *cells,
                unsure,
                result.error,
                *self._cells_after(result),
            ]

        ours = [*pairs, "unsure", "error", *self._after]
        header = ["image", *self._carried(ours).values(), *ours]
        PREDICTIONS.write(path, header, (row(*own) for own in results))
