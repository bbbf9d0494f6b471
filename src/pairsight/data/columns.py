"""Telling which column of a table holds what."""

import re
from collections.abc import Mapping

from pairsight.core.errors import InputError
from pairsight.core.vocabulary import label_key
from pairsight.data.tables import HeaderScore, Table

# For each role, tiers of names. The first tier with a match decides.
_NAMES = {
    "image": (
        "image",
        "imagepath imagefile imagefilename imagename img imgpath file filename filepath path",
        "images photo picture pic photopath photofile",
        "imageid id",
        "sku productid",
        "imageurl imageurls imagesrc imagelink imgurl photourl photos pictures files url",
    ),
    "attribute": (
        "attribute",
        "attr attributes attributename state adjective",
        "colour color basecolour basecolor material pattern condition defect disease finish",
        "colours colors materials patterns conditions defects diseases",
    ),
    "object": (
        "object",
        "obj objects objectname noun",
        "category class type item product producttype articletype garment part crop shape",
        "categories classes productcategory",
    ),
    "split": ("split", "subset partition"),
    "group": (),
    "score": ("score", "feasibility"),
}
Chosen = Mapping[str, str | None]
"""For each wanted role, the column that the user named, if any.

A role that has several columns is numbered from the second on, as in "attribute 2".
"""


def column_key(name: str) -> str:
    """Return what two spellings of a column's name have in common."""
    return re.sub(r"[\W_]+", "", label_key(name)) or name.strip()


def matching_columns(header: list[str], role: str, chosen: str | None) -> list[int]:
    """Return the columns that have the chosen name or, without one, the role's likeliest."""
    if chosen in header:
        return [position for position, name in enumerate(header) if name == chosen]
    keys = [column_key(name) for name in header]
    for tier in [[column_key(chosen)]] if chosen else map(str.split, _NAMES[role]):
        if found := [position for position, key in enumerate(keys) if key in tier]:
            return found
    return []


def header_score(chosen: Chosen) -> HeaderScore:
    """Return a function that counts the roles which a row names."""
    return lambda row: sum(bool(matching_columns(row, role, name)) for role, name in chosen.items())


def find_columns(table: Table, chosen: Chosen, optional: tuple[str, ...] = ()) -> dict[str, int]:
    """Return each role's column, and note any that was taken under another name."""
    columns: dict[str, int] = {}
    for role in sorted(chosen, key=lambda role: chosen[role] is None):
        name, kind = chosen[role], role.split()[0]
        # The group may be any column, but no other column has two roles.
        taken = {position for other, position in columns.items() if "group" not in (role, other)}
        header = ["" if i in taken else cell for i, cell in enumerate(table.header)]
        found = matching_columns(header, role, name)
        if len(found) == 1:
            columns[role] = found[0]
            if name is None and column_key(header[found[0]]) != role:
                table.notes.append(f"{table.name}: the {role} column is {header[found[0]]!r}.")
        elif found:
            names = " and ".join(repr(header[position]) for position in found)
            remedy = f"Rename one, or choose with --{kind}-column"
            remedy += ", which can be repeated" * (role == "attribute" and name is None)
            raise InputError(f"{table.name}: {names} could each be the {kind} column. {remedy}.")
        elif name or role not in optional:
            present = ", ".join(repr(cell[:40]) for cell in table.header[:20] if cell)
            raise InputError(
                f"{table.name}: has no {kind} column{f' called {name!r}' if name else ''}. Its "
                f"header has {present}. Add a header row that names it, or pass --{kind}-column."
            )
    return columns
