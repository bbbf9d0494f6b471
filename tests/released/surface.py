"""The public surface, as plain facts that two releases can be compared by.

Each part of it `offers` things, which must stay, and `requires` things, which must not grow.
Everything is imported by release 0.1's paths, because that release runs this file too.
"""

import inspect
import json
import re
from pathlib import Path

import typer
from pairsight.inference.assessment import Answers, Evaluation
from pairsight.inference.predictor import ImageResult, Prediction
from pairsight.inference.recipe import known_keys
from pairsight.inference.recipe_files import built_in_recipes, load_recipe
from pairsight.inference.search import SearchResult

import pairsight
from pairsight import methods, metrics
from pairsight.cli.app import app
from pairsight.serving.server import create_app

SNAPSHOT = Path(__file__).with_name("surface.json")
_EVERY_RECIPE = "every recipe"
_RESULT_TYPES = (Answers, Evaluation, ImageResult, Prediction, SearchResult)


def _part(offers, requires=()):
    return {"offers": sorted(set(offers)), "requires": sorted(set(requires))}


def _commands(command, name):
    offers, requires = [], []
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    for parameter in command.params:
        if parameter in arguments:
            role = (parameter.metavar or parameter.name.upper()).strip("[].")
            spellings = [f"argument {arguments.index(parameter) + 1}, {role}"]
        else:
            spellings = [*parameter.opts, *parameter.secondary_opts]
        is_switch = getattr(parameter, "is_flag", False)
        facts = ["is a switch" if is_switch else "takes a value"]
        facts += ["takes several"] * (parameter.multiple or parameter.nargs == -1)
        # Typer's releases keep the choices in different places, but all show them in the help.
        usage, _ = parameter.get_help_record(typer.Context(command)) or ("", "")
        choices = re.search(r"[a-z]+(\|[a-z]+)+", usage)
        facts += [f"takes {choice}" for choice in (choices[0].split("|") if choices else ())]
        offers += [f"{spelling} {fact}" for spelling in spellings for fact in facts]
        requires += spellings[:1] * parameter.required
    parts = {f"command {name}": _part(offers, requires)}
    for word, inner in getattr(command, "commands", {}).items():
        parts |= _commands(inner, f"{name} {word}")
    return parts


def _routes(model):
    server = create_app(model.predictor())
    schema = server.openapi()
    parts = {
        f"route {verb} {route.path}": _part([])
        for route in server.routes
        for verb in getattr(route, "methods", ())
    }
    for path, operations in schema["paths"].items():
        for verb, operation in operations.items():
            named = {f"{p['in']} {p['name']}": p for p in operation.get("parameters", ())}
            bodies = [f"body {k}" for k in operation.get("requestBody", {}).get("content", ())]
            required = [name for name, parameter in named.items() if parameter.get("required")]
            parts[f"route {verb.upper()} {path}"] = _part([*named, *bodies], required)
    for name in ("Answer", "Prediction"):
        parts[f"response {name}"] = _part(schema["components"]["schemas"][name]["properties"])
    return parts


def _signature(function, is_hook=False):
    """pairsight calls a user's hook, so there even an optional new parameter breaks their code."""
    offers, requires = [], []
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(parameters, 1):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            offers.append(f"{parameter.kind.description} arguments")
            continue
        if parameter.kind != parameter.KEYWORD_ONLY:
            offers.append(f"argument {position}, {parameter.name}")
        if parameter.kind != parameter.POSITIONAL_ONLY:
            offers.append(f"keyword {parameter.name}")
        if is_hook or parameter.default is parameter.empty:
            requires.append(parameter.name)
    return _part(offers, requires)


def _members(kind, name, instance=None):
    """What pairsight's own classes give a type, without what torch or pydantic do."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("pairsight")]
    names = {key for base in own for key in (*vars(base), *inspect.get_annotations(base))}
    names = {key for key in (*names, *getattr(instance, "__dict__", ())) if key[0] != "_"}
    parts = {f"members of {name}": _part(names)}
    for key in names:
        member = getattr(kind, key, None)
        if inspect.isfunction(member) or inspect.ismethod(member):
            is_hook = kind is methods.Method and key != "classification_losses"
            parts[f"{name}.{key}()"] = _signature(member, is_hook)
    return parts


def _python(model):
    parts = {}
    for module in (pairsight, metrics, methods):
        parts[f"names in {module.__name__}"] = _part(module.__all__)
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            if inspect.isfunction(value):
                parts[f"{name}()"] = _signature(value)
            elif value is methods.Settings:
                continue
            elif inspect.isclass(value) and issubclass(value, Exception):
                parts[f"bases of {name}"] = _part(base.__name__ for base in value.__mro__)
            elif inspect.isclass(value) and value is not methods.Embeddings:
                # For a dataclass, this pins the order of its fields.
                parts[f"{name}()"] = _signature(value.__init__)
                parts |= _members(value, name, model if value is pairsight.Model else None)
    for kind in _RESULT_TYPES:
        parts |= _members(kind, kind.__name__)
    assessment = model.assess()
    return parts | _members(type(assessment), "Assessment", assessment)


def reaches(recipe, spelling, key):
    """Whether `--set spelling=...` sets this dotted key, which then refuses an unfit value."""
    try:
        load_recipe(recipe, {spelling: 7j})
    except pairsight.InputError as error:
        return "7j" in str(error) and bool(re.search(rf"(?<![\w.]){re.escape(key)}\b", str(error)))
    return False


def _recipes(own_recipe):
    parts = {}
    for name, source in {**{n: n for n in built_in_recipes()}, own_recipe.name: own_recipe}.items():
        recipe = load_recipe(source)
        keys = known_keys(recipe.to_tables())
        bare = {key: key.rpartition(".")[2] for key in keys}
        short = [f"{bare[key]} means {key}" for key in keys if reaches(recipe, bare[key], key)]
        parts[f"recipe {name}"] = _part([*keys, *short])
    return parts


def describe(model, own_recipe):
    """Return the surface, given any trained model and the recipe file of an outside method."""
    commands = _commands(typer.main.get_command(app), "pairsight")
    return commands | _routes(model) | _python(model) | _recipes(own_recipe)


def breaks(released, current):
    """List what a user of the released surface would lose. Additions are no loss."""
    found = []
    for name, old in released.items():
        if (new := current.get(name)) is None:
            found.append(f"{name}: is gone")
            continue
        found += [f"{name}: lost {x!r}" for x in old["offers"] if x not in new["offers"]]
        found += [f"{name}: requires {x!r}" for x in new["requires"] if x not in old["requires"]]
    return found


def write_snapshot(parts):
    """Store a surface with the package's module paths. What all recipes share is stored once."""
    package = Path(pairsight.__file__).parent
    paths = (path.relative_to(package.parent).with_suffix("") for path in package.rglob("*.py"))
    modules = {".".join(path.parts).removesuffix(".__init__") for path in paths}
    recipes = {n: set(part["offers"]) for n, part in parts.items() if n.startswith("recipe ")}
    shared = set.intersection(*recipes.values())
    parts = parts | {name: _part(offers - shared) for name, offers in recipes.items()}
    content = {"modules": sorted(modules), _EVERY_RECIPE: sorted(shared), "parts": parts}
    SNAPSHOT.write_text(json.dumps(content, indent=1, sort_keys=True) + "\n", encoding="utf-8")


def read_snapshot():
    """Return the released surface and the released module paths."""
    content = json.loads(SNAPSHOT.read_text(encoding="utf-8"))
    for name, part in content["parts"].items():
        if name.startswith("recipe "):
            part["offers"] += content[_EVERY_RECIPE]
    return content["parts"], content["modules"]
