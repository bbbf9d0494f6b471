"""Seeded ranks that depend on the thing ranked alone, so that adding another reorders none."""

import hashlib
from collections.abc import Callable

Lots = Callable[[object], bytes]
"""Gives a place in the order to anything made of strings, bytes, numbers and tuples."""


def lots_from(*seeds: int) -> Lots:
    """Return the order that these seeds stand for."""
    return lambda key: hashlib.blake2b(ascii((seeds, key)).encode(), digest_size=8).digest()
