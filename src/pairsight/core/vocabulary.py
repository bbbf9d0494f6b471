"""Attributes, objects and pairs, and the words that their names stand for."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pairsight.core.errors import InputError, suggestion

Indices = NDArray[np.int64]
NamedPair = tuple[str, str]

MAX_PAIRS = 5_000_000


def to_words(name: str) -> str:
    """Turn a label into the words that a text model reads. Decimal points stay.

    >>> to_words("Faux.Fur"), to_words("traffic_light"), to_words("1.5 L")
    ('faux fur', 'traffic light', '1.5 l')
    """
    spaced = re.sub(r"_|(?<!\d)\.|\.(?!\d)", " ", name)
    return " ".join(spaced.lower().split()) or name


def tidy(name: str) -> str:
    """Remove the differences between two names that cannot be seen."""
    visible = re.sub("[\0\u200b\u2060\ufeff]", "", name)
    return " ".join(unicodedata.normalize("NFC", visible).split())


def label_key(name: str) -> str:
    """Return what two spellings of one label have in common: all but case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", tidy(name)).casefold().split())


@dataclass(frozen=True)
class Vocabulary:
    """A model's label space. An array of pairs has the shape (P, 2): attribute, object."""

    attributes: tuple[str, ...]
    objects: tuple[str, ...]
    seen: tuple[tuple[int, int], ...]
    """The pairs that training saw."""

    def __post_init__(self) -> None:
        if len(self.attributes) * len(self.objects) > MAX_PAIRS:
            raise InputError(
                f"{len(self.attributes):,} attributes and {len(self.objects):,} objects make more "
                f"than the limit of {MAX_PAIRS:,} pairs. Check that the label columns hold "
                "categories, not free text or product numbers."
            )

    @classmethod
    def from_pairs(
        cls, seen: Iterable[NamedPair], others: Iterable[NamedPair] = ()
    ) -> "Vocabulary":
        """Sort names as plain strings, as the benchmarks' protocol does. A blank is no name."""
        seen = set(seen)
        known = seen | set(others)
        attributes = {name: i for i, name in enumerate(sorted({a for a, _ in known if a}))}
        objects = {name: i for i, name in enumerate(sorted({o for _, o in known if o}))}
        indexed = sorted((attributes[a], objects[o]) for a, o in seen)
        return cls(tuple(attributes), tuple(objects), tuple(indexed))

    def with_names(self, attributes: Iterable[str], objects: Iterable[str]) -> "Vocabulary":
        """Return a vocabulary of these names, with the same seen pairs."""
        names = [(a, "") for a in attributes] + [("", o) for o in objects]
        return self.from_pairs(map(self.names, self.seen), names)

    def places_in(self, other: "Vocabulary") -> tuple[Indices, Indices]:
        """Return each attribute's and each object's number in another vocabulary, or -1."""

        def places(own: tuple[str, ...], theirs: tuple[str, ...]) -> Indices:
            numbers = {name: number for number, name in enumerate(theirs)}
            return np.array([numbers.get(name, -1) for name in own], dtype=np.int64)

        return places(self.attributes, other.attributes), places(self.objects, other.objects)

    @cached_property
    def seen_pairs(self) -> Indices:
        """The seen pairs as an array."""
        return np.array(self.seen, dtype=np.int64).reshape(-1, 2)

    def all_pairs(self) -> Indices:
        """Return the open world, with (a, o) in row a * O + o."""
        return self.from_codes(np.arange(len(self.attributes) * len(self.objects)))

    def codes(self, pairs: Indices) -> Indices:
        """Return each pair's row in the open world."""
        return pairs[:, 0] * len(self.objects) + pairs[:, 1]

    def from_codes(self, codes: Indices) -> Indices:
        """Invert `codes`."""
        return np.stack(np.divmod(codes, len(self.objects)), axis=1)

    def union(self, *lists: Indices) -> Indices:
        """Return the sorted, distinct pairs of several lists."""
        return self.from_codes(np.unique(self.codes(np.concatenate(lists))))

    def positions(self, pairs: Indices, among: Indices) -> Indices:
        """Return each pair's row in `among`, or -1."""
        table = np.full(len(self.attributes) * len(self.objects), -1, dtype=np.int64)
        table[self.codes(among)] = np.arange(len(among))
        return table[self.codes(pairs)]

    def is_seen(self, pairs: Indices) -> NDArray[np.bool_]:
        """Mark the pairs that training saw."""
        return self.positions(pairs, self.seen_pairs) >= 0

    def names(self, pair: Iterable[int]) -> NamedPair:
        """Return the attribute's and the object's names."""
        attribute, object_ = pair
        return self.attributes[attribute], self.objects[object_]

    def find(self, kind: str, name: str) -> int | None:
        """Look up an "attribute" or "object" by its name, in any case, or by its words."""
        table = self._spellings[kind]
        spellings = (name, label_key(name), to_words(label_key(name)))
        return next((table[spelling] for spelling in spellings if spelling in table), None)

    def index(self, kind: str, name: str) -> int:
        """Like `find`, but an unknown name is an error that offers the nearest ones."""
        found = self.find(kind, name)
        if found is None:
            known = self.attributes if kind == "attribute" else self.objects
            raise InputError(f"The model knows no {kind} {name!r}. {suggestion(name, known)}")
        return found

    def encode(self, pairs: Iterable[NamedPair]) -> Indices:
        """Turn named pairs into an array."""
        rows = [(self.index("attribute", a), self.index("object", o)) for a, o in pairs]
        return np.array(rows, dtype=np.int64).reshape(-1, 2)

    @cached_property
    def _spellings(self) -> dict[str, dict[str, int]]:
        # Later entries win, so an exact name beats another label's loose spelling.
        return {
            kind: {to_words(label_key(name)): i for i, name in enumerate(names)}
            | {label_key(name): i for i, name in enumerate(names)}
            | {name: i for i, name in enumerate(names)}
            for kind, names in (("attribute", self.attributes), ("object", self.objects))
        }
