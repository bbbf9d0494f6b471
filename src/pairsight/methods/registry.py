"""The table of method names, and the loading of users' own methods."""

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from pairsight.core.errors import InputError, first_line, suggestion
from pairsight.core.files import file_digest
from pairsight.methods.interface import Method

METHODS = {
    "ade": "Ade",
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
    "cot": "CoT",
    "csp": "Csp",
    "deca": "DeCa",
    "dfsp": "Dfsp",
    "dranet": "DraNet",
    "hpl": "Hpl",
    "i2cd": "I2CD",
    "kg-sp": "KgSp",
    "labelembed": "LabelEmbed",
    "linear": "LinearHeads",
    "oadis": "OaDis",
    "prolt": "ProLt",
    "protoprop": "ProtoProp",
    "redwine": "RedWine",
    "scen": "Scen",
    "symnet": "SymNet",
    "tmn": "Tmn",
    "troika": "Troika",
    "zero-shot": "ZeroShot",
}
_MAIN_METHODS = ("blend", "deca", "i2cd")
_FILE_MODULE = "pairsight_method_"
_LIBRARIES = {"pairsight", "torch", *sys.stdlib_module_names}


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
    source = path.read_bytes()
    name = _FILE_MODULE + hashlib.sha256(source).hexdigest()[:16]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            # Python's cached bytecode misses an edit that keeps the file's size and second.
            exec(compile(source, path, "exec", dont_inherit=True), vars(sys.modules[name]))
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


def code_digest(name: str) -> str | None:
    """Digest the files that define a user's method and its base classes. Ours have no digest."""
    if is_built_in(name):
        return None
    place = name.rpartition(":")[0]
    modules = [kind.__module__ for kind in find_method(name).__mro__]
    paths = [place] if place.endswith(".py") else []
    for module in dict.fromkeys(modules if paths else [place, *modules]):
        package = module.partition(".")[0]
        if package not in _LIBRARIES and not package.startswith(_FILE_MODULE):
            paths.append(getattr(sys.modules.get(module), "__file__", None) or "")
    digests = (file_digest(path) for path in paths if Path(path).is_file())
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]
