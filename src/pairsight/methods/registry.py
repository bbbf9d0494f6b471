"""The table of method names, and the loading of users' own methods."""

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from pairsight.core.errors import InputError, first_line, suggestion
from pairsight.methods.interface import Method

METHODS = {
    "attrop": "AttrOp",
    "blend": "Blend",
    "caila": "Caila",
    "canet": "CaNet",
    "causal": "Causal",
    "cge": "Cge",
    "clip": "ZeroShotClip",
    "co-cge": "CoCge",
    "compcos": "CompCos",
    "coop": "CoOp",
    "csp": "Csp",
    "deca": "DeCa",
    "hpl": "Hpl",
    "i2cd": "I2CD",
    "kg-sp": "KgSp",
    "labelembed": "LabelEmbed",
    "linear": "LinearHeads",
    "protoprop": "ProtoProp",
    "redwine": "RedWine",
    "scen": "Scen",
    "symnet": "SymNet",
    "tmn": "Tmn",
    "troika": "Troika",
}
_MAIN_METHODS = ("blend", "deca", "i2cd")


def is_built_in(name: str) -> bool:
    """Whether a name is ours. A user's is "file.py:Class" or "package.module:Class"."""
    return ":" not in name


def anchored(name: str, folder: Path) -> str:
    """Make the path in a method's name absolute, taking it from `folder`."""
    place, _, attribute = name.rpartition(":")
    if not place.endswith(".py"):
        return name
    return f"{(folder / Path(place).expanduser()).resolve()}:{attribute}"


def _run_file(path: Path) -> ModuleType:
    name = "pairsight_method_" + hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def find_method(name: str) -> type[Method]:
    """Return the class of a named method. For a user's, this runs the user's code."""
    if name in METHODS:
        package = "pairsight.methods" if name in _MAIN_METHODS else "pairsight.methods.baselines"
        module = importlib.import_module(f"{package}.{name.replace('-', '_')}")
        return getattr(module, METHODS[name])
    if is_built_in(name):
        raise InputError(
            f"No method is called {name!r}. {suggestion(name, METHODS)} "
            "Name your own as file.py:Class or package.module:Class."
        )
    place, _, attribute = name.rpartition(":")
    try:
        module = _run_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
        found = getattr(module, attribute)
    except Exception as error:  # Whatever the user's code raises.
        raise InputError(
            f"{name}: cannot be loaded ({type(error).__name__}: {first_line(error)}). "
            "Correct the name, or the code."
        ) from error
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise InputError(f"{name}: is not a method. Derive it from pairsight.methods.Method.")
    return found
