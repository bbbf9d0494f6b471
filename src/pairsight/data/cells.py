"""Cells that list several values."""

import ast
import json
import re
from collections.abc import Collection

from pairsight.core.vocabulary import label_key

# "none" is not here, because it is a real state, as in "defect: none".
_PLACEHOLDER = re.compile(r"|n/?a|nan|null|[-?]|#(n/a|ref!|value!|div/0!|name\?|num!)")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_QUOTED_LIST = re.compile(rf"[\[({{]\s*(?:(?:{_QUOTED})\s*(?:,\s*)?)*[\])}}]")
_CHOICES = re.compile(r"""\{\s*["']choices["']\s*:\s*(\[.*\])\s*\}""", re.DOTALL)
_BRACKETED = re.compile(r"\[([^\[\]]*)\]|\{([^{}:]*)\}")
_FIRM_MARKS = re.compile(r"[;|\n\r\uff1b]")
_COMMAS = re.compile(r"(?<!\d),|,(?!\d)|[\uff0c\u3001]")
_JOINERS = re.compile(r"[/&+]")


def is_blank(cell: str) -> bool:
    """Whether a cell is empty, or a spreadsheet's way of saying so."""
    return _PLACEHOLDER.fullmatch(label_key(cell)) is not None


def _unquoted(item: str) -> str:
    try:
        return str(json.loads(item) if item[0] == '"' else ast.literal_eval(item))
    except (SyntaxError, ValueError):
        return item[1:-1]


def quoted_items(cell: str) -> list[str] | None:
    """Return the items of a list that a program wrote, or None for any other cell.

    >>> quoted_items("['red' 'blue']"), quoted_items('{"choices": ["a;b"]}'), quoted_items("red")
    (['red', 'blue'], ['a;b'], None)
    """
    text = cell.strip()
    if choices := _CHOICES.fullmatch(text):
        text = choices[1]
    if not _QUOTED_LIST.fullmatch(text):
        return None
    return [_unquoted(item) for item in re.findall(_QUOTED, text)]


def _unbracketed(cell: str) -> str:
    inner = _BRACKETED.fullmatch(cell.strip())
    return inner[1] or inner[2] or "" if inner else cell


def _looks_listed(cell: str, known: set[str]) -> bool:
    """A mark may belong to a name, so it takes a known label or a plain list to convict."""
    listed = [label_key(part) for part in re.split(r"[;|,\n]", cell) if part.strip()]
    joined = [label_key(part) for part in _JOINERS.split(cell)]
    plain_list = re.fullmatch(r"[\w -]+([;|][\w -]+)+", cell) is not None
    return (len(listed) > 1 and (plain_list or not known.isdisjoint(listed))) or (
        len(joined) > 1 and known.issuperset(joined)
    )


def read_single_values(cells: Collection[str]) -> dict[str, list[str]]:
    """Read a column that should have one value a cell. A cell that is a list gets several."""
    known = {label_key(cell) for cell in cells}
    read = {}
    for cell in cells:
        items = quoted_items(cell)
        if items is None:
            is_list = _looks_listed(_unbracketed(cell), known)
            items = re.split(r"[;|,\n/&+]", cell) if is_list else [cell]
        read[cell] = items if len(items) > 1 else [i for i in items if not is_blank(i)]
    return read


def read_lists(cells: Collection[str]) -> dict[str, list[str]]:
    """Read a column of lists.

    Where other cells divide their values by semicolons or bars, a comma may belong to a name. It
    then divides only beside a known value, and a slash only between known values.
    """
    quoted = {cell: items for cell in cells if (items := quoted_items(cell)) is not None}
    typed: dict[str, list[str]] = {}
    for cell in cells:
        if cell not in quoted and not is_blank(cell):
            typed[cell] = _FIRM_MARKS.split(_unbracketed(cell))
    commas_divide = all(len(parts) == 1 for parts in typed.values())

    def known() -> set[str]:
        lists = (*quoted.values(), *typed.values())
        return {label_key(part) for parts in lists for part in parts if part.strip()}

    def at_commas(part: str, names: set[str]) -> list[str]:
        pieces = _COMMAS.split(part)
        return pieces if commas_divide or names.intersection(map(label_key, pieces)) else [part]

    def at_joiners(part: str, names: set[str]) -> list[str]:
        pieces = _JOINERS.split(part)
        return pieces if names.issuperset(map(label_key, pieces)) else [part]

    for divide in (at_commas, at_joiners):
        names = known()
        typed = {
            c: [p for part in parts for p in divide(part, names)] for c, parts in typed.items()
        }
    read = quoted | typed
    return {cell: [item for item in read.get(cell, ()) if not is_blank(item)] for cell in cells}


def list_cell(values: Collection[str]) -> str:
    """Spell values so that `read_lists` gives them back."""
    marked = re.compile(r"[;|,/&+\[\]{}\uff1b\uff0c\u3001]")
    if any(marked.search(value) for value in values):
        return json.dumps(list(values), ensure_ascii=False)
    return "; ".join(values)
