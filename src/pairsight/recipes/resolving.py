"""Finding recipes, and changing them with overrides."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pairsight.core.errors import InputError, suggestion
from pairsight.core.settings import Fact
from pairsight.data.text_files import read_text
from pairsight.methods.registry import anchored, find_method
from pairsight.recipes.schema import Recipe, known_keys, parse_recipe

_FOLDER = Path(__file__).parent
Overrides = Mapping[str, Any]


def built_in_recipes() -> dict[str, Path]:
    """Return the recipes that come with pairsight, by name."""
    paths = {p.relative_to(_FOLDER).with_suffix("").as_posix(): p for p in _FOLDER.rglob("*.toml")}
    return dict(sorted(paths.items()))


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file in any of the encodings that editors save."""
    try:
        return tomllib.loads(read_text(path).text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path}: is not valid TOML ({error}). Correct that line. Text needs straight quotes, "
            "and a Windows path needs single ones."
        ) from error


def _merged(base: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        old = base.get(key)
        merged[key] = value
        if isinstance(old, dict) and isinstance(value, Mapping):
            # One method's settings mean nothing to another.
            replaced = key == "method" and value.get("name") not in (None, old.get("name"))
            merged[key] = value if replaced else _merged(old, value)
    return merged


def _changed(base: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Merge whole recipes. What `changes` sets, the fallback no longer replaces."""
    merged = _merged(base, changes)
    if isinstance(fallback := merged.get("fallback"), dict) and "fallback" not in changes:
        before, after = flattened(base), flattened(merged)
        gone = flattened(changes).keys() | (before.keys() - after.keys())
        merged["fallback"] = {key: value for key, value in fallback.items() if key not in gone}
    return merged


def _read_tables(name: str, folder: Path, chain: tuple[Path, ...] = ()) -> dict[str, Any]:
    built_in = built_in_recipes()
    path = built_in.get(name) or folder / os.path.expanduser(name)
    if not os.path.isfile(path):
        raise InputError(
            f"{name}: neither a recipe's name nor a file. {suggestion(name, built_in)} "
            "`pairsight recipes` lists them all."
        )
    if path.resolve() in chain:
        raise InputError(f"{path}: extends itself. Remove one `extends` line.")
    tables = read_toml(path)
    if isinstance(method := tables.get("method"), dict) and "name" in method:
        method["name"] = anchored(str(method["name"]), path.parent)
    if "extends" not in tables:
        return tables
    base = _read_tables(str(tables.pop("extends")), path.parent, (*chain, path.resolve()))
    if name not in built_in:
        base.pop("origin", None)
    return _changed(base, tables)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read KEY=VALUE arguments. A value is TOML if it can be, and otherwise text."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise InputError(f"--set {assignment}: write KEY=VALUE, as in --set method.alpha=0.2.")
        try:
            overrides[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            is_list = text.startswith("[") and text.endswith("]")
            overrides[key] = [part.strip() for part in text[1:-1].split(",")] if is_list else text
    return overrides


def _full_key(key: str, tables: dict[str, Any]) -> str:
    """Let `alpha` stand for `method.alpha`, where only one table has it, or had it first."""
    if key in Recipe.model_fields:
        return key
    matches = [known for known in known_keys(tables) if known.endswith(f".{key}")]
    later = Recipe.keys_with(Fact.NEEDS_ITS_TABLE)
    if isinstance(method := tables.get("method"), dict) and "name" in method:
        own = find_method(str(method["name"])).settings_type
        later += [f"method.{name}" for name in own.keys_with(Fact.NEEDS_ITS_TABLE)]
    matches = [known for known in matches if known not in later] or matches
    if len(matches) > 1:
        raise InputError(f"The setting {key!r} is ambiguous. Write {' or '.join(matches)}.")
    return matches[0] if matches else key


def load_recipe(
    recipe: str | os.PathLike[str] | Recipe, overrides: Overrides | None = None
) -> Recipe:
    """Resolve a name or a file, then apply overrides such as `{"method.alpha": 0.2}`."""
    if isinstance(recipe, Recipe):
        tables, source = recipe.to_tables(), "The recipe"
    else:
        tables, source = _read_tables(os.fspath(recipe), Path()), f"Recipe {recipe}"
    for key, value in (overrides or {}).items():
        change = os.fspath(value) if isinstance(value, os.PathLike) else value
        if key == "method.name":
            change = anchored(str(change), Path())
        if key.endswith("words") and isinstance(change, str):
            change = [change] if change else []
        for part in reversed(_full_key(key, tables).split(".", 2)):
            change = {part: change}
        tables = _changed(tables, change)
    return parse_recipe(tables, source)


def fallen_back(recipe: Recipe) -> Recipe:
    """Return the recipe with its `[fallback]` values in force."""
    return load_recipe(recipe.model_copy(update={"fallback": {}}), recipe.fallback)


def flattened(tables: Mapping[str, Any]) -> dict[str, Any]:
    """Return a recipe's values by dotted key."""
    flat: dict[str, Any] = {}
    for name, table in tables.items():
        inner = table.items() if isinstance(table, dict) else [(None, table)]
        flat |= {name if key is None else f"{name}.{key}": value for key, value in inner}
    return flat
