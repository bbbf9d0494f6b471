"""From a table of labels to records, and back."""

import csv
import io
import os
from pathlib import Path

from pairsight.core.files import write_text
from pairsight.data.columns import Chosen, find_columns
from pairsight.data.dataset import Dataset, DataSettings, Problem, Record
from pairsight.data.image_files import AmbiguousImageError, ImageLocator
from pairsight.data.labels import clean_labels, group_key, is_blank, split_name
from pairsight.data.tables import Table, from_inert, inert


def chosen_columns(settings: DataSettings) -> Chosen:
    """Return the roles that a label table has, with any names that the user gave."""
    return {
        "image": settings.image_column,
        "attribute": settings.attribute_column,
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
    if lacking := [role for role in ("attribute", "object") if is_blank(cells[role])]:
        return "missing label", (
            f"{cells['image'].strip()!r} has no {' and no '.join(lacking)}. Every image needs both "
            "labels for now. Fill in the row or delete it."
        )
    if has_splits and split_name(cells["split"]) is None:
        return "unknown split", f"the split is {cells['split']!r}. Use train, val or test."
    return None


def read_label_table(table: Table, root: Path, settings: DataSettings) -> Dataset:
    """Turn each row into a record or a problem. Image paths start from `root`."""
    columns = find_columns(table, chosen_columns(settings), optional=("split", "group"))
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
        records.append(Record(path, cells["attribute"], cells["object"], split, group, origin))
    return clean_labels(Dataset(table.name, records, problems, table.notes))


def write_label_table(records: list[Record], path: Path) -> None:
    """Write a CSV file that reads back as the same records. Paths below it are relative."""
    folder = os.path.realpath(path.parent)
    grouped = any(record.group for record in records)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["image", "attribute", "object", "split"] + ["group"] * grouped)
    for record in records:
        inside = record.path.startswith(folder + os.sep)
        image = Path(os.path.relpath(record.path, folder)).as_posix() if inside else record.path
        cells = [image, *record.pair, record.split or ""] + [record.group or ""] * grouped
        writer.writerow(map(inert, cells))
    write_text(path, text.getvalue())
