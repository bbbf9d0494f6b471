"""Cleaning the labels that people type."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal

from pairsight.core.vocabulary import label_key, tidy
from pairsight.data.dataset import UNUSED, Dataset, Problem, Record

MAX_LABEL_LENGTH = 200
_RARE = 2
# "none" is not here, because it is a real state, as in "defect: none".
_PLACEHOLDER = re.compile(r"|n/?a|nan|null|[-?]|#(n/a|ref!|value!|div/0!|name\?|num!)")
_SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    UNUSED: UNUSED,
}


def is_blank(cell: str) -> bool:
    """Whether a cell is empty, or a spreadsheet's way of saying so."""
    return _PLACEHOLDER.fullmatch(label_key(cell)) is not None


def split_name(cell: str) -> str | None:
    """Return our name for a split, or None if the cell names none."""
    return _SPLIT_NAMES.get(label_key(cell))


def group_key(cell: str) -> str | None:
    """Return what a group's cells have in common. Spreadsheets may write 17 as 17.0 or 1.7E+01."""
    key = label_key(cell)
    if re.fullmatch(r"\d+\.0|\d(\.\d+)?e\+\d\d?", key):
        return str(int(Decimal(key)))
    return None if is_blank(cell) else key


def _likely_typos(kind: str, names: Iterable[str]) -> list[Problem]:
    counts = Counter(names)
    common = [name for name, count in counts.most_common(1000) if count > 2 * _RARE]
    rare = [name for name, count in counts.items() if count <= _RARE][:200]
    return [
        Problem(
            "likely typo",
            f"The {kind} {name!r} has {counts[name]} row(s) and looks like {match!r}. "
            "If it is a slip, correct it.",
            unusable=0,
        )
        for name in rare
        for match in difflib.get_close_matches(name, common, n=1, cutoff=0.85)
    ]


def _usual_spellings(names: Iterable[str], notes: list[str]) -> dict[str, str]:
    counts = Counter(names)
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for name, count in counts.items():
        spellings[label_key(name)][tidy(name)] += count
    # Of equally common spellings the last in sorted order wins, which is the lower-case one.
    usual = {key: max((n, s) for s, n in found.items())[1] for key, found in spellings.items()}
    for key, found in spellings.items():
        if others := sorted(set(found) - {usual[key]}):
            notes.append(f"Reading {', '.join(map(repr, others))} as {usual[key]!r}.")
    return {name: usual[label_key(name)] for name in counts}


def _lists_several(cell: str, known: set[str]) -> bool:
    """A mark may belong to a name, so it takes a known label or a plain list to convict."""
    listed = [label_key(part) for part in re.split(r"[;|,\n]", cell) if part.strip()]
    joined = [label_key(part) for part in re.split(r"[/&+]", cell)]
    plain_list = re.fullmatch(r"[\w -]+([;|][\w -]+)+", cell) is not None
    return (len(listed) > 1 and (plain_list or not known.isdisjoint(listed))) or (
        len(joined) > 1 and known.issuperset(joined)
    )


def _lists(cells: set[str]) -> set[str]:
    known = {label_key(cell) for cell in cells}
    return {cell for cell in cells if _lists_several(cell, known)}


def clean_labels(data: Dataset) -> Dataset:
    """Merge spellings of one label, and set aside rows that do not give one image one pair."""
    notes, problems = list(data.notes), list(data.problems)
    several_attributes = _lists({record.attribute for record in data.records})
    several_objects = _lists({record.object for record in data.records})
    attributes = _usual_spellings((record.attribute for record in data.records), notes)
    objects = _usual_spellings((record.object for record in data.records), notes)

    by_path: dict[str, list[Record]] = defaultdict(list)
    for record in data.records:
        if record.attribute in several_attributes or record.object in several_objects:
            kind = "attribute" if record.attribute in several_attributes else "object"
            message = (
                f"{record.place}: {getattr(record, kind)!r} looks like several {kind}s, and an "
                "image can have only one for now. Keep one, or join them with a hyphen."
            )
            problems.append(Problem(f"several {kind}s", message))
        elif max(len(record.attribute), len(record.object)) > MAX_LABEL_LENGTH:
            message = f"{record.place}: a label has over {MAX_LABEL_LENGTH} characters. Shorten it."
            problems.append(Problem("label too long", message))
        else:
            pair = attributes[record.attribute], objects[record.object]
            by_path[record.path].append(replace(record, attribute=pair[0], object=pair[1]))

    records, repeats = [], 0
    for path, rows in by_path.items():
        origins = "; ".join(row.origin for row in rows[:4])
        if len({row.pair for row in rows}) > 1:
            message = (
                f"{origins}: {path} has several attributes or objects, and an image can have only "
                "one of each for now. Keep one of its rows."
            )
            problems.append(Problem("several attributes", message, len(rows)))
        elif len({row.split for row in rows}) > 1:
            message = f"{origins}: {path} is in two splits. Keep one of its rows."
            problems.append(Problem("image in two splits", message, len(rows)))
        else:
            records.append(rows[0])
            repeats += len(rows) - 1
    problems += _likely_typos("attribute", (record.attribute for record in records))
    problems += _likely_typos("object", (record.object for record in records))
    if repeats:
        notes.append(f"{repeats:,} rows repeat an earlier row, and count once.")
    return replace(data, records=records, problems=problems, notes=notes)
