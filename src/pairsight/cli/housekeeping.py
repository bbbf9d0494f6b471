"""Commands that show what pairsight has: recipes, and cached features."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from pairsight.cli import options
from pairsight.cli.output import print_json, print_table
from pairsight.core.console import printable, size_text

cache = typer.Typer(no_args_is_help=True, help="Show or delete cached features.")


def _describe(name: str) -> dict[str, Any]:
    from pairsight.recipes.resolving import flattened, load_recipe

    recipe = load_recipe(name)
    tables = recipe.to_tables()
    settings = {key: value for key, value in tables.items() if key not in ("description", "origin")}
    sources = {key: source for source, keys in tables["origin"].items() for key in keys}
    origins = {key: sources.get(key, "ours") for key in flattened(settings)}
    return {"name": name, "description": recipe.description, **settings, "origins": origins}


def _print_recipe(entry: dict[str, Any]) -> None:
    import tomli_w

    print(printable(f"# {entry['description']}".replace("\n", " ")))
    print("# Each value is the paper's, its authors' code release's, or ours.")
    print(f"seed = {entry['seed']}")
    for name, table in entry.items():
        if isinstance(table, dict) and name != "origins":
            print(f"\n[{name}]")
            if name == "fallback":
                print("# These replace the values above if the run cannot have a dual encoder.")
            nested = {key: value for key, value in table.items() if isinstance(value, dict)}
            for key in (key for key in table if key not in nested):
                line = (
                    tomli_w.dumps({key: table[key]}, indent=0).replace("\n", "").replace(",]", "]")
                )
                print(printable(f"{line:<56} # {entry['origins'][f'{name}.{key}']}"))
            if any(nested.values()):
                print(printable(tomli_w.dumps({name: nested})))


def recipes(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Show this one in full.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the recipes, or show one as TOML with the origin of each value."""
    from pairsight.recipes.resolving import built_in_recipes

    entries = [_describe(each) for each in ([name] if name else built_in_recipes())]
    if as_json:
        print_json(entries[0] if name else entries, indent=2)
    elif name:
        _print_recipe(entries[0])
    else:
        print_table(("name", "description"), [(e["name"], e["description"]) for e in entries])


@cache.command()
def info(as_json: options.Json = False) -> None:
    """Show where features are cached, and how much room they take."""
    from pairsight.features.cache import cache_folder, list_stores

    stores = list_stores()
    total = sum(store.size for store in stores)
    if as_json:
        listed = [vars(store) | {"folder": str(store.folder)} for store in stores]
        print_json({"folder": str(cache_folder()), "bytes": total, "stores": listed})
        return
    print(printable(f"{cache_folder()} holds {size_text(total)}."))
    rows = [
        (s.model, s.tap, f"{s.images:,}", size_text(s.size), f"{s.idle_days:.0f}") for s in stores
    ]
    print_table(("model", "features", "images", "size", "days unused"), rows)


@cache.command()
def prune(
    days: Annotated[float, Option(min=0, help="Delete what has been unused for this long.")] = 30,
    everything: Annotated[
        bool, Option("--all/--no-all", help="Delete all cached features.")
    ] = False,
) -> None:
    """Delete cached features. They are computed again when they are next needed."""
    from pairsight.features.cache import list_stores

    stores = list_stores()
    stale = [store for store in stores if everything or store.idle_days >= days]
    for store in stale:
        store.remove()
    print(f"Freed {size_text(sum(store.size for store in stale))}.")
    if kept := sum(store.size for store in stores if store not in stale):
        print(f"Kept {size_text(kept)} used in the last {days:g} days, which --all deletes too.")
