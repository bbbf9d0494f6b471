"""From a table of labels to records, and back."""

import csv
import io
import os
from pathlib import Path

from pairsight.core.errors import InputError
from pairsight.core.files import write_text
from pairsight.core.layout import MAX_COLUMNS, Column, Layout
from pairsight.data.cells import is_blank, list_cell
from pairsight.data.columns import Chosen, column_key, find_columns
from pairsight.data.dataset import Dataset, DataSettings, Problem, Record
from pairsight.data.image_files import AmbiguousImageError, ImageLocator
from pairsight.data.labels import clean_labels, group_key, split_name
from pairsight.data.tables import Table, from_inert, inert


def chosen_columns(settings: DataSettings) -> Chosen:
    """Return the roles that a label table has, with any names that the user gave."""
    distinct: dict[str, str] = {}
    for name in settings.attribute_columns:
        distinct.setdefault(column_key(name), name)
    if len(distinct) > MAX_COLUMNS:
        raise InputError(
            f"{len(distinct)} attribute columns are over the limit of {MAX_COLUMNS}. Name fewer."
        )
    names = list(distinct.values())
    return {
        "image": settings.image_column,
        "attribute": names[0] if names else None,
        **{f"attribute {number}": name for number, name in enumerate(names[1:], 2)},
        "object": settings.object_column,
        "split": None,
        "group": settings.group_column,
    }


def _fault(cells: dict[str, str], overflow: list[str], has_splits: bool) -> tuple[str, str] | None:
    if any(cell.strip() for cell in overflow):
        return "too many cells", (
            "has more cells than the header. Put quotes around a cell that holds the separator, "
            "or give the column a name."
        )
    if is_blank(cells["image"]):
        return "no image", "names no image. Fill it in or delete the row."
    if has_splits and split_name(cells["split"]) is None:
        return "unknown split", f"the split is {cells['split']!r}. Use train, val or test."
    return None


def read_label_table(table: Table, root: Path, settings: DataSettings) -> Dataset:
    """Turn each row into a record or a problem. Image paths start from `root`."""
    columns = find_columns(table, chosen_columns(settings), optional=("split", "group"))
    roles = [role for role in columns if role.startswith("attribute")]
    lists = set(map(column_key, settings.several))
    names = (table.header[columns[role]] for role in roles)
    layout = Layout(
        tuple(Column(name, column_key(name) in lists) for name in names),
        table.header[columns["object"]],
    )
    locator = ImageLocator(Path(settings.images or root).expanduser(), bool(settings.images))
    rows = list(table.rows)
    has_splits = "split" in columns and any(row[columns["split"]].strip() for _, row in rows)
    records, problems = [], []
    for number, row in rows:
        origin = f"{os.path.basename(table.name)}, row {number}"
        cells = {role: from_inert(row[position]) for role, position in columns.items()}
        if fault := _fault(cells, row[len(table.header) :], has_splits):
            problems.append(Problem(fault[0], f"{origin}: {fault[1]}"))
            continue
        try:
            path = locator.locate(cells["image"])
        except AmbiguousImageError as error:
            problems.append(Problem("ambiguous image", f"{origin}: {error}"))
            continue
        split = split_name(cells["split"]) if has_splits else None
        group = group_key(cells["group"]) if "group" in cells else None
        typed = tuple((cells[role],) for role in roles)
        records.append(Record(path, "", cells["object"], split, group, origin, cells=typed))
    data = Dataset(table.name, records, problems, table.notes, layout=layout)
    return clean_labels(data, settings.partial)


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
