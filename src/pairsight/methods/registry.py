"""The table of method names."""

import importlib

from pairsight.core.errors import InputError, suggestion
from pairsight.methods.interface import Method

METHODS = {
    "clip": "clip:ZeroShotClip",
    "deca": "deca:DeCa",
    "i2cd": "i2cd:I2CD",
    "linear": "linear:LinearHeads",
}


def find_method(name: str) -> type[Method]:
    """Return the class of a named method."""
    if name not in METHODS:
        raise InputError(f"No method is called {name!r}. {suggestion(name, METHODS)}")
    module, _, attribute = METHODS[name].partition(":")
    return getattr(importlib.import_module(f"pairsight.methods.{module}"), attribute)
