"""The one place that knows earlier formats of the run folder.

A migration changes what was read, never the files. A new recipe key whose default keeps the old
behaviour needs none. Any other change is a function that edits plain values in place, listed in
the step from the last format that lacks it.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

Values = dict[str, Any]
Change = Callable[[Values], None]


@dataclass(frozen=True)
class Step:
    """The changes from one format to the next."""

    manifest: tuple[Change, ...] = ()
    """Each is given the content of `run.json`."""
    recipe: tuple[Change, ...] = ()
    """Each is given the tables of `recipe.toml`, and those of the requested recipe."""


_BLEND_TERMS_OF_FORMAT_1 = (
    *("linear attribute", "network attribute", "neighbours attribute"),
    *("linear object", "network object", "neighbours object"),
    *("sharp gaussians", "smooth gaussians"),
    *("frequency of concepts", "frequency among seen", "frequency of pair"),
    "neighbours pair",
)


def _name_the_mix(manifest: Values) -> None:
    """Format 1 stored a mix as bare numbers."""
    if manifest.get("requested", {}).get("method", {}).get("name") == "blend":
        manifest["unnamed_mix_terms"] = list(_BLEND_TERMS_OF_FORMAT_1)
    elif manifest.get("mix"):
        manifest["unnamed_mix_terms"] = list(manifest["mix"])


def _name_the_columns(manifest: Values) -> None:
    """Format 1 had one attribute column, and kept the columns' names only if they were given."""
    data = manifest.get("requested", {}).get("data", {})
    column = {"name": data.get("attribute_column", "attribute")}
    manifest["layout"] = {"columns": [column], "object": data.get("object_column", "object")}


def _keep_generic_handling(tables: Values) -> None:
    """Format 1 read only a backbone's size, crop and statistics, and its runs learned from that."""
    tables.setdefault("backbone", {})["handling"] = "generic"


STEPS = {1: Step(manifest=(_name_the_mix, _name_the_columns), recipe=(_keep_generic_handling,))}
"""By the format that each starts from."""
FORMAT_VERSION = max(STEPS) + 1


def migrated_recipe(tables: Values, version: int) -> Values:
    """Return a recipe's tables, written in some format, as the current one has them."""
    tables = deepcopy(tables)
    for number in range(version, FORMAT_VERSION):
        for change in STEPS[number].recipe:
            change(tables)
    return tables


def migrated_manifest(content: Values, version: int) -> Values:
    """Return the content of `run.json`, written in some format, as the current one has it."""
    content = {"first_format": version} | content | {"format_version": FORMAT_VERSION}
    for number in range(version, FORMAT_VERSION):
        for change in STEPS[number].manifest:
            change(content)
    if content.get("requested"):
        content["requested"] = migrated_recipe(content["requested"], version)
    return content
