"""Labels that are spread over columns of 0 and 1, a column for each name."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from pairsight.core.errors import InputError
from pairsight.data.cells import list_cell
from pairsight.data.columns import Chosen, column_key, matching_columns
from pairsight.data.tables import Row, Table

_YES = frozenset(("1", "1.0", "1,0", "true", "yes", "y", "x"))
_NO = frozenset(("", "0", "0.0", "0,0", "-1", "-1.0", "false", "no", "n"))
_FLAGS = _YES | _NO
_MOST_ROWS = 0.9
_SLIPS = 3


def is_yes(cell: str) -> bool:
    """Whether a cell is ticked."""
    return cell.strip().lower() in _YES


def _strays(rows: Sequence[Row], position: int) -> Iterator[Row]:
    return (row for row in rows if row[1][position].strip().lower() not in _FLAGS)


def is_flag_column(rows: Sequence[Row], position: int, slips: int = 0) -> bool:
    """Whether a column has only ticks and their absence, but for some slips, and is not empty."""
    strays = len(list(islice(_strays(rows, position), slips + 1)))
    return strays <= slips and sum(bool(row[position].strip()) for _, row in rows) > 2 * strays


def _with_a_prefix(names: dict[int, str]) -> dict[str, dict[int, str]]:
    """Group names such as colour_red and colour_blue."""
    groups: dict[str, dict[int, str]] = defaultdict(dict)
    for position, name in names.items():
        for mark in re.finditer(r"(?<=.)[_:=. -]+(?=.)", name):
            groups[name[: mark.start()]][position] = name[mark.end() :]
    return {prefix: group for prefix, group in groups.items() if len(group) > 1}


def _listed(names: dict[int, str], text: str) -> dict[int, str]:
    wanted = set(map(column_key, text.split(",")))
    found = {position: name for position, name in names.items() if column_key(name) in wanted}
    return found if len(found) == len(wanted) else {}


def _two_sets(rows: Sequence[Row], names: dict[int, str]) -> list[list[str]]:
    """Divide the names so that each row has one from each set. Empty if they do not fall so."""
    ticks = {tuple(p for p in names if is_yes(row[p])) for _, row in rows} - {()}
    if not ticks or any(len(pair) != 2 for pair in ticks):
        return []
    first, second = ({position} for position in min(ticks))
    for _ in names:
        for a, b in (way for pair in ticks for way in (pair, pair[::-1])):
            first |= {b} if a in second else set()
            second |= {b} if a in first else set()
    return [] if first & second else [[names[p] for p in sorted(s)] for s in (first, second)]


def _question(table: Table, rows: Sequence[Row], names: dict[int, str], role: str) -> InputError:
    start = f"{table.name}: has no {role} column, but a column of 0 and 1 for each of some names."
    if sets := _two_sets(rows, names):
        first, second = (shlex.quote(",".join(found)) for found in sets)
        return InputError(
            f"{start} They fall into two sets, and nothing says which is the {role}s. "
            f"Pass --{role}-column {first} or --{role}-column {second}."
        )
    return InputError(
        f"{start} Pass --{role}-column with those that are {role}s, joined by commas, out of "
        f"{shlex.quote(','.join(list(names.values())[:100]))}."
    )


def fold_one_hot(table: Table, rows: list[Row], chosen: Chosen) -> tuple[Table, list[Row], Chosen]:
    """Make the label columns that a table lacks out of its columns of 0 and 1."""
    roles = [role for role in chosen if role.startswith(("attribute", "object"))]
    lacking = [role for role in roles if not matching_columns(table.header, role, chosen[role])]
    taken = {p for role in chosen for p in matching_columns(table.header, role, chosen[role])}
    free = {
        position: name
        for position, name in enumerate(table.header if lacking else ())
        if name and position not in taken and is_flag_column(rows, position, _SLIPS)
        if not re.match(r"(?i)is[\W_]?(train|val|test)", name)
    }
    if len(free) < 2:
        return table, rows, chosen
    made: dict[str, dict[int, str]] = {}
    chosen, unnamed, prefixed = dict(chosen), [], _with_a_prefix(free)
    for role in lacking:
        prefixes, name = list(prefixed), chosen[role]
        if found := matching_columns(prefixes, role, name):
            made |= {prefixes[i]: prefixed[prefixes[i]] for i in found}
        elif name and (group := _listed(free, name)):
            made[role], chosen[role] = group, role
        elif name in (None, role):
            unnamed.append(role)
        else:
            return table, rows, chosen
    used = {position for group in made.values() for position in group}
    rest = {position: name for position, name in free.items() if position not in used}
    if unnamed and len(rest) > 1:
        ticked = sum(any(row[p].strip().lower() not in _NO for p in rest) for _, row in rows)
        if len(unnamed) > 1 or ticked < _MOST_ROWS * len(rows):
            raise _question(table, rows, rest, unnamed[0])
        made[unnamed[0]], chosen[unnamed[0]] = rest, unnamed[0]
        used |= rest.keys()

    for position in sorted(used):
        for number, row in _strays(rows, position):
            raise InputError(
                f"{table.name}, row {number}: the column {table.header[position]!r} has "
                f"{row[position][:40]!r} among its 0s and 1s. Correct it, or name the columns that "
                "hold labels with --attribute-column and --object-column, joined by commas."
            )

    def cell(row: list[str], group: dict[int, str]) -> str:
        return list_cell([value for position, value in group.items() if is_yes(row[position])])

    for name, group in made.items():
        table.notes.append(
            f"{table.name}: {name!r} is read from {len(group)} columns of 0 and 1, from "
            f"{table.header[min(group)]!r} to {table.header[max(group)]!r}."
        )
    header = [*made, *("" if p in used else name for p, name in enumerate(table.header))]
    rows = [(number, [cell(row, group) for group in made.values()] + row) for number, row in rows]
    return replace(table, header=header), rows, chosen
