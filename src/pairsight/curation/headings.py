"""What to call the columns of labels that `train` reads back, and the options that it needs."""

from collections.abc import Collection

from pairsight.core.layout import Layout
from pairsight.data.columns import column_key, matching_columns


def free_name(name: str, taken: Collection[str]) -> str:
    """Return a name that a reader cannot mistake for any of the others."""
    while column_key(name) in map(column_key, taken):
        name = f"{name} 2"
    return name


def _is_found_unaided(name: str, role: str) -> bool:
    return bool(matching_columns([name], role, None))


def label_headings(layout: Layout) -> list[str]:
    """Name each attribute column and the object's: as the user did, unless that costs an option."""
    names = [*(column.name for column in layout.columns), layout.object]
    if not {"columns", "lists"}.intersection(layout.forms):
        roles = zip(names, ("attribute", "object"), strict=True)
        return [name if _is_found_unaided(name, role) else role for name, role in roles]
    return names


def label_options(layout: Layout) -> list[str]:
    """Return the options with which `train` reads columns under `label_headings` as this layout."""
    *names, object_ = label_headings(layout)
    options = []
    for name in names if len(names) > 1 else ():
        options += ["--attribute-column", name]
    for column in layout.columns:
        options += ["--several", column.name] * column.several
    options += ["--object-column", object_] * (not _is_found_unaided(object_, "object"))
    return options + ["--partial"] * layout.has_blanks
