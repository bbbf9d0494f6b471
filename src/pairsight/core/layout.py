"""Which labels a photo has: one object, and the values of each attribute column."""

from dataclasses import dataclass

import numpy as np

from pairsight.core.vocabulary import Indices

BLANK = -1
"""In an array of labels, one that is not known."""
MAX_COLUMNS = 64
MAX_VALUES_IN_A_CELL = 64


@dataclass(frozen=True)
class Column:
    """An attribute column, under its name in the user's table."""

    name: str
    several: bool = False
    """Whether a cell may list several values."""


@dataclass(frozen=True)
class Layout:
    """The form of a data set's labels. The default is one attribute and one object a photo."""

    columns: tuple[Column, ...] = (Column("attribute"),)
    object: str = "object"
    """The name of the object's column."""
    has_blanks: bool = False

    @property
    def forms(self) -> list[str]:
        """Name the ways in which the labels go beyond one pair a photo."""
        found = {
            "columns": len(self.columns) > 1,
            "lists": any(column.several for column in self.columns),
            "blanks": self.has_blanks,
        }
        return [form for form, present in found.items() if present]

    @property
    def is_one_pair(self) -> bool:
        """Whether every photo has exactly one pair."""
        return not self.forms


@dataclass(frozen=True)
class ColumnLabels:
    """What N photos say of one attribute column."""

    values: Indices
    """(N, M) attributes, padded with `BLANK`."""
    objects: Indices
    """(N,)."""

    @classmethod
    def of_pairs(cls, pairs: Indices) -> "ColumnLabels":
        """Give each photo one row of an (N, 2) array."""
        return cls(pairs[:, :1], pairs[:, 1])

    def __len__(self) -> int:
        return len(self.objects)

    def __getitem__(self, photos: Indices | slice) -> "ColumnLabels":
        return ColumnLabels(self.values[photos], self.objects[photos])

    def cases(self) -> tuple[Indices, Indices]:
        """Return a case for each listed value, or for an object alone: its photo, and its pair."""
        wanted = self.values != BLANK
        wanted[:, 0] |= self.objects != BLANK
        photos, places = np.nonzero(wanted)
        return photos, np.stack([self.values[photos, places], self.objects[photos]], 1)

    def with_one_pair(self) -> Indices:
        """Return the photos that have an object and exactly one value."""
        return np.flatnonzero(((self.values != BLANK).sum(1) == 1) & (self.objects != BLANK))

    def mask(self, attributes: int) -> np.ndarray:
        """Mark each photo's values in an (N, A) array."""
        marked = np.zeros((len(self), attributes + 1), dtype=bool)
        np.put_along_axis(marked, self.values % (attributes + 1), True, 1)
        return marked[:, :-1]
