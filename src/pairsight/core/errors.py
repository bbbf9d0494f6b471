"""Errors that a user can act on."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class PairsightError(Exception):
    """A failure whose message gives the cause and the remedy, so no traceback is needed."""


class InputError(PairsightError, ValueError):
    """A file, name or setting cannot be used."""


class InterruptedRunError(PairsightError):
    """A signal stopped training after its state was saved."""


def nearest_names(name: str, known: Iterable[str], count: int = 3) -> list[str]:
    """Return the known names that look most like `name`, best first."""
    by_folded = {entry.casefold(): entry for entry in known}
    matches = difflib.get_close_matches(name.casefold(), by_folded, n=count, cutoff=0.0)
    return [by_folded[match] for match in matches]


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known names."""
    return "Nearest known: " + ", ".join(repr(n) for n in nearest_names(name, known)) + "."


def first_line(error: BaseException) -> str:
    """Shorten a library's exception to what fits in one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs the package {module!r}, which cannot be imported ({first_line(error)}). "
            f"Install it with: pip install 'pairsight[{extra}]'"
        ) from error
