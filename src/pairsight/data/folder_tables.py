"""Choosing between the tables in a folder and the names of its folders."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pairsight.core.errors import InputError
from pairsight.data.columns import header_score
from pairsight.data.dataset import Dataset, DataSettings, Problem
from pairsight.data.folders import Tree
from pairsight.data.label_columns import chosen_columns, find_labels
from pairsight.data.label_tables import Part, read_label_tables
from pairsight.data.sides import find_sides, side_in
from pairsight.data.tables import TABLE_SUFFIXES, Table, read_table

MAX_TABLES = 200
"""More than these are taken for the photos' own sidecar files."""


def open_label_table(path: Path, settings: DataSettings) -> Table:
    """Read a table whose header is the row that names most of the wanted columns."""
    return read_table(path, header_score(chosen_columns(settings)), settings.encoding)


def _has_labels(path: Path, settings: DataSettings) -> bool:
    """A folder's one table must be readable, unless that takes a package which may be missing."""
    if path.suffix.lower() == ".parquet":
        return _gives_labels(path, settings)
    score = header_score(
        {role: chosen_columns(settings)[role] for role in ("image", "attribute", "object")}
    )
    return score(read_table(path, score, settings.encoding).header) == 3


def _gives_labels(path: Path, settings: DataSettings) -> bool:
    try:
        find_labels(open_label_table(path, settings), chosen_columns(settings), settings)
    except InputError:
        return False
    return True


def _sides(tables: list[Path], root: Path) -> dict[Path, str]:
    parts = {path: (path.stem, *path.relative_to(root).parts[:-1]) for path in tables}
    named = find_sides({name for names in parts.values() for name in names})
    return {path: side for path in tables if (side := side_in(parts[path], named))}


def _listing(paths: Sequence[str | Path]) -> str:
    return ", ".join(map(str, paths[:6])) + f" and {len(paths) - 6:,} more" * (len(paths) > 6)


def _choose(tree: Tree, named: bool, settings: DataSettings) -> tuple[list[Part], list[Path]]:
    """Return the tables to read, and others that may hold labels. `named` if folders give some."""
    files = [Path(path) for path in tree.others if path.lower().endswith(TABLE_SUFFIXES)]
    tables = [path for path in files if path.suffix.lower() not in (".txt", ".json")]
    above = {tree.root.joinpath(*f[:depth]) for f in tree.images for depth in range(len(f) + 1)}
    top = [path for path in tables if path.parent == tree.root]
    top = [path for path in top if path.suffix.lower() != ".parquet"] or top
    tables = tables if len(tables) <= MAX_TABLES else top[:MAX_TABLES]
    if not named and len(extra := [p for p in files if p.suffix.lower() == ".json"]) <= MAX_TABLES:
        tables += extra

    def parts(paths: list[Path], sides: dict[Path, str]) -> list[Part]:
        return [
            Part(
                open_label_table(p, settings),
                p.parent if p.parent in above else tree.root,
                sides.get(p),
            )
            for p in paths
        ]

    sides = _sides(tables, tree.root)
    is_alone = len(top) == 1 and (top[0] not in sides or len(sides) < 2)
    if is_alone and _has_labels(top[0], settings):
        return parts(top, {}), []
    # A table that is far from the photos, such as a run's own, counts only if nothing else does.
    tables = [p for p in tables if not named or p.parent in above or find_sides([p.stem])]
    labelled = [path for path in tables if _gives_labels(path, settings)]
    nothing_else = not (named or labelled) and sides.keys() >= set(top)
    if "train" in map(sides.get, labelled) or (sides and nothing_else):
        # Of a side's tables, those without labels are read only to say what they lack.
        chosen = [path for path in labelled if path in sides] or list(sides)
        covered = set(map(sides.get, chosen))
        unread = [p for p in tables if p not in chosen and p in sides and sides[p] not in covered]
        return parts(chosen, sides), unread
    # An unpacked archive has its table one folder down.
    wrapped = (
        len(tables) == 1
        and not top
        and all(
            paths[0].startswith(os.path.join(tables[0].parent, ""))
            for paths in tree.images.values()
        )
    )
    if len({path.name for path in labelled}) == 1 and (wrapped or not named):
        return parts(labelled, sides if sides.keys() >= set(labelled) else {}), []
    if named:
        return [], labelled
    if labelled:
        raise InputError(
            f"{tree.root}: {_listing(labelled)} could each hold the labels. Give the one you mean."
        )
    near = top or [path for path in tables if path.suffix.lower() != ".json"]
    return parts(near if len(near) == 1 else [], {}), []


def tables_or_folders(tree: Tree, by_name: Dataset, settings: DataSettings) -> Dataset:
    """Read a tree's one table of labels, or its table for each side, or else keep `by_name`."""
    parts, unread = _choose(tree, len(by_name.all_pairs()) > 1, settings)
    if parts:
        data = read_label_tables(parts, settings)
        tables = tuple(part.table.name for part in parts)
        note = f"Reading the labels from {_listing(tables)}."
        source = data.source if len(parts) == 1 else str(tree.root)
        data = replace(data, source=source, notes=[note, *data.notes], tables=tables)
    else:
        data = by_name
    cause = "gives no labels" if parts else "is not read, as the folders' names give the labels"
    remedy = "Give it as DATA to " + ("see why." if parts else "read it.")
    warnings = [Problem("unread table", f"{path}: {cause}. {remedy}", 0) for path in unread]
    return replace(data, problems=data.problems + warnings)


def other_sides(table: Path) -> list[Path]:
    """Return the tables beside one that are named for other sides of its split."""
    if "train" not in table.stem.lower():
        return []
    sides = _sides(sorted(table.parent.glob(f"*{table.suffix}")), table.parent)
    return [path for path, side in sides.items() if sides.get(table) == "train" != side]
