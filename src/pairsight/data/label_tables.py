"""From a table of labels to records, and back."""

import csv
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pairsight.core.errors import InputError
from pairsight.core.files import write_text
from pairsight.core.layout import Layout
from pairsight.data.cells import is_blank, list_cell
from pairsight.data.dataset import SPLITS, UNUSED, Dataset, DataSettings, Problem, Record
from pairsight.data.endings import without_shared_start
from pairsight.data.given_splits import GivenSides, sides_in_columns, sides_in_paths
from pairsight.data.image_files import ImageLocator
from pairsight.data.label_columns import chosen_columns as chosen_columns
from pairsight.data.label_columns import find_labels
from pairsight.data.labels import clean_labels, group_key
from pairsight.data.sides import find_sides, side_in
from pairsight.data.tables import Table, from_inert, inert


@dataclass(frozen=True)
class Part:
    """A table, the folder that its image paths start from, and the side that it is for, if any."""

    table: Table
    root: Path
    side: str | None = None

    def is_on_its_side(self, relative: str) -> bool:
        """Whether a photo lies in a folder that is named for this table's side."""
        folders = relative.split("/")[:-1]
        return side_in(folders, find_sides(folders)) == self.side


def _fault(photos: list[str], overflow: list[str], side: str | None) -> tuple[str, str] | None:
    if any(cell.strip() for cell in overflow):
        return "too many cells", (
            "has more cells than the header. Put quotes around a cell that holds the separator, "
            "or give the column a name."
        )
    if not photos:
        return "no image", "names no image. Fill it in or delete the row."
    if side not in (None, *SPLITS, UNUSED):
        return "unknown split", f"the split is {side!r}. Use train, val or test, or --new-split."
    return None


def _read_rows(
    part: Part, name: str, locator: ImageLocator, settings: DataSettings, written: dict[str, str]
) -> Dataset:
    """Turn each row into a problem, or a record for each photo. Labels stay as they were typed.

    Each photo's cell is added to `written`.
    """
    labelled = find_labels(part.table, chosen_columns(settings), settings)
    table, rows, columns = labelled.table, labelled.rows, labelled.columns
    given = GivenSides() if settings.new_split else sides_in_columns(labelled)
    sides: Sequence[str | None] = given.sides or [None if settings.new_split else part.side] * len(
        rows
    )
    listed = (locator.photos_in(from_inert(row[columns["image"]])) for _, row in rows)
    photos = [[photo for photo in own if not is_blank(photo)] for own in listed]
    located = locator.locate_all(
        (photo for own in photos for photo in own),
        part.is_on_its_side if part.side else None,
    )
    written.update((path, cell) for cell, path in located.items() if isinstance(path, str))
    roles, records, problems = labelled.attribute_roles, [], []
    for (number, row), side, own in zip(rows, sides, photos, strict=True):
        origin = f"{name}, row {number}"
        if fault := _fault(own, row[len(table.header) :], side):
            problems.append(Problem(fault[0], f"{origin}: {fault[1]}"))
            continue
        cells = {role: from_inert(row[position]) for role, position in columns.items()}
        group = group_key(cells["group"]) if "group" in cells else None
        group = group or (min(own) if len(own) > 1 else None)
        typed = tuple((cells[role],) for role in roles)
        for path in map(located.__getitem__, own):
            if isinstance(path, str):
                records.append(Record(path, "", cells["object"], side, group, origin, cells=typed))
            else:
                problems.append(Problem("ambiguous image", f"{origin}: {path}"))
    if several := sum(len(own) > 1 for own in photos):
        table.notes.append(
            f"{table.name}: {several:,} rows list several photos, which share a side."
        )
    problems += [] if part.side else given.warnings
    source = given.origin or "a table for each side"
    return Dataset(table.name, records, problems, table.notes, None, labelled.layout, source)


def read_label_tables(parts: list[Part], settings: DataSettings) -> Dataset:
    """Read tables with the same labels as one."""
    roots = [Path(settings.images or part.root).expanduser() for part in parts]
    locators = {root: ImageLocator(root, bool(settings.images)) for root in roots}
    names = without_shared_start([part.table.name for part in parts])
    written: dict[str, str] = {}
    read = [
        _read_rows(part, "/".join(names[part.table.name]), locators[root], settings, written)
        for part, root in zip(parts, roots, strict=True)
    ]
    moved = [note for locator in locators.values() for note in locator.notes]
    data = replace(
        read[0],
        records=[record for own in read for record in own.records],
        problems=[problem for own in read for problem in own.problems],
        notes=[note for own in read for note in own.notes] + moved,
    )
    given = [any(record.split for record in own.records) for own in read if own.records]
    if any(given) and not all(given):
        raise InputError(
            f"{data.source}: only some of the tables with it have a split. Give each a split "
            "column, or pass --new-split."
        )
    if not any(given) and not settings.new_split:
        data = sides_in_paths(data, written)
    return clean_labels(data, settings.partial)


def read_label_table(table: Table, root: Path, settings: DataSettings) -> Dataset:
    """Turn each row into a record or a problem. Image paths start from `root`."""
    return read_label_tables([Part(table, root)], settings)


def write_label_table(records: list[Record], path: Path, layout: Layout | None = None) -> None:
    """Write a CSV file that reads back as the same records. Paths below it are relative."""
    folder = os.path.realpath(path.parent)
    grouped = any(record.group for record in records)
    text = io.StringIO()
    writer = csv.writer(text)
    layout = layout or Layout()
    names = ["attribute"] if layout.forms in ([], ["blanks"]) else [c.name for c in layout.columns]
    writer.writerow(map(inert, ["image", *names, "object", "split"] + ["group"] * grouped))
    for record in records:
        inside = record.path.startswith(folder + os.sep)
        image = Path(os.path.relpath(record.path, folder)).as_posix() if inside else record.path
        labels = (
            list_cell(values) if column.several else "".join(values)
            for column, values in zip(layout.columns, record.values, strict=True)
        )
        cells = [image, *labels, record.object, record.split or ""] + [record.group or ""] * grouped
        writer.writerow(map(inert, cells))
    write_text(path, text.getvalue())
