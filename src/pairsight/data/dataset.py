"""Labelled images, whatever they were read from."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator

from pairsight.core.errors import InputError
from pairsight.core.layout import BLANK, ColumnLabels, Layout
from pairsight.core.settings import Fact, Settings
from pairsight.core.vocabulary import NamedPair, Vocabulary

SPLITS = ("train", "val", "test")
UNUSED = "unused"
"""The split of a row that is deliberately on no side."""
Cells = tuple[tuple[str, ...], ...]


class DataSettings(Settings):
    """The `[data]` table of a recipe: how to read the data, and how to split it if it is not."""

    image_column: Annotated[str | None, Fact.NAMES_A_COLUMN] = None
    attribute_column: Annotated[str | tuple[str, ...] | None, Fact.NAMES_A_COLUMN] = None
    object_column: Annotated[str | None, Fact.NAMES_A_COLUMN] = None
    several: Annotated[tuple[str, ...], Fact.NEEDS_ITS_TABLE] = ()
    """The attribute columns whose cells are lists."""
    unlisted: Annotated[Literal["absent", "unknown"], Fact.NEEDS_ITS_TABLE] = "absent"
    """What it means that such a list lacks a value."""
    partial: Annotated[bool, Fact.NEEDS_ITS_TABLE] = False
    """Learn from rows with blank labels too."""
    group_column: str | None = None
    split_column: Annotated[str | None, Fact.NEEDS_ITS_TABLE] = None
    new_split: Annotated[bool, Fact.NEEDS_ITS_TABLE, Fact.FREE_ON_RESUME] = False
    """Drop a given split. A run is resumed only on the same sides, however they come about."""
    folders: Annotated[str | None, Fact.NEEDS_ITS_TABLE, Fact.NAMES_A_COLUMN] = None
    """What the levels of labelled folders are, such as "object/attribute"."""
    sample: Annotated[int | None, Fact.NEEDS_ITS_TABLE] = Field(default=None, ge=1)
    """Use only this many images."""
    sample_seed: Annotated[int, Fact.NEEDS_ITS_TABLE] = Field(default=0, ge=0)
    images: Annotated[str | None, Fact.FREE_ON_RESUME] = None
    """The folder that a table's image paths start from. By default, the table's."""
    encoding: str | None = None
    skip_unusable: Annotated[bool, Fact.FREE_AFTER_TRAINING] = False
    held_out_pairs: float = Field(default=0.12, gt=0, le=0.4)
    """The share of pairs held out for validation, and again for test."""
    held_out_images: float = Field(default=0.12, gt=0, le=0.4)
    """The share of seen pairs' images held out for validation, and again for test."""
    split_seed: int | None = Field(default=None, ge=0)
    """By default, the run's seed."""
    split_like: Annotated[str | None, Fact.NEEDS_ITS_TABLE, Fact.FREE_ON_RESUME] = None
    """A run whose photos keep their sides. A resumed run keeps its own, and does not read it."""

    @field_validator("split_like", mode="before")
    @classmethod
    def _as_a_whole_path(cls, run: Any) -> Any:
        is_path = isinstance(run, str | os.PathLike)
        return os.path.abspath(os.path.expanduser(run)) if is_path else run

    @field_validator("attribute_column")
    @classmethod
    def _one_name_alone(cls, names: str | tuple[str, ...] | None) -> Any:
        return (
            (names[0] if names else None) if isinstance(names, tuple) and len(names) < 2 else names
        )

    @field_validator("several", mode="before")
    @classmethod
    def _as_a_list(cls, names: Any) -> Any:
        return (names,) if isinstance(names, str) else names

    @property
    def attribute_columns(self) -> tuple[str, ...]:
        """The names that were given, with `several`'s after the others. Some may repeat."""
        given = self.attribute_column or ()
        return ((given,) if isinstance(given, str) else given) + self.several


@dataclass(frozen=True, slots=True)
class Record:
    """One labelled image. A label that is not known is empty."""

    path: str
    attribute: str
    object: str
    split: str | None = None
    group: str | None = None
    origin: str = ""
    """Where the label came from, such as "labels.csv, row 7"."""
    digest: bytes = b""
    """Of the file's content. Empty until the file has been read."""
    cells: Cells = ()
    """Each attribute column's values, if there is more to say than `attribute`, the very first."""

    def with_labels(self, cells: Cells, object_: str) -> "Record":
        """Return a copy with these values for each attribute column, and this object."""
        more = len(cells) > 1 or len(cells[0]) > 1
        first = cells[0][0] if cells[0] else ""
        return replace(self, attribute=first, object=object_, cells=cells if more else ())

    @property
    def values(self) -> Cells:
        """Each attribute column's values."""
        return self.cells or ((self.attribute,) if self.attribute else (),)

    def pairs(self, column: int = 0) -> list[NamedPair]:
        """Return the whole pairs that the object makes with a column's values."""
        return [(value, self.object) for value in self.values[column] if self.object]

    @property
    def pair(self) -> NamedPair:
        """The (attribute, object) names."""
        return self.attribute, self.object

    @property
    def place(self) -> str:
        """What a message calls this record."""
        return f"{self.origin}: {self.path}" if self.origin else self.path


@dataclass(frozen=True)
class Problem:
    """Something wrong with the data."""

    kind: str
    message: str
    unusable: int = 1
    """How many rows it makes unusable. A warning makes none."""


@dataclass(frozen=True)
class Dataset:
    """Usable records, and an account of everything else."""

    source: str
    records: list[Record]
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    listed_pairs: dict[str, list[NamedPair]] | None = None
    """A benchmark's pair list for each split."""
    layout: Layout = field(default_factory=Layout)
    split_origin: str = ""
    """Where the records' sides, if any, were read from. Once the data is split, it is empty
    if pairsight made every side."""
    tables: tuple[str, ...] = ()
    """The files in a folder that the labels were read from."""

    def part(self, split: str) -> list[Record]:
        """Return one split's records."""
        return [record for record in self.records if record.split == split]

    def pairs(self, split: str, column: int = 0) -> list[NamedPair]:
        """Return the pairs that a split lists or, without a list, holds."""
        if self.listed_pairs is not None:
            return sorted(set(self.listed_pairs[split]))
        return sorted({pair for record in self.part(split) for pair in record.pairs(column)})

    def all_pairs(self, column: int = 0) -> set[NamedPair]:
        """Return every pair that is listed or has an image."""
        listed = (pair for pairs in (self.listed_pairs or {}).values() for pair in pairs)
        return {pair for record in self.records for pair in record.pairs(column)}.union(listed)

    def vocabulary(self, column: int = 0, seen: Sequence[NamedPair] | None = None) -> Vocabulary:
        """Return a column's label space, for a model that saw the training split, or `seen`."""
        named = {(v, r.object) for r in self.records for v in r.values[column] or ("",)}
        seen = self.pairs("train", column) if seen is None else seen
        return Vocabulary.from_pairs(seen, named | self.all_pairs(column))

    def vocabularies(self) -> list[Vocabulary]:
        """Return each column's `vocabulary`. They have the same objects."""
        return [self.vocabulary(column) for column in range(len(self.layout.columns))]

    def set_aside(self, kind: str, fault: Callable[[Record], str | None]) -> "Dataset":
        """Turn each record for which `fault` gives a cause into a problem."""
        records, problems = [], list(self.problems)
        for record in self.records:
            if (cause := fault(record)) is None:
                records.append(record)
            else:
                problems.append(Problem(kind, f"{record.place}: {cause}"))
        return replace(self, records=records, problems=problems)

    def require_usable(self, skip: bool) -> list[str]:
        """Stop on unusable rows unless told to skip them. Return what the user should be told."""
        blocking = [problem for problem in self.problems if problem.unusable]
        warnings = [problem for problem in self.problems if not problem.unusable]
        count = sum(problem.unusable for problem in blocking)
        if not self.records and not blocking:
            raise InputError(f"{self.source}: holds no labelled images. Add some rows or photos.")
        if blocking and not (skip and self.records):
            remedy = "Correct them"
            if self.records:
                remedy += ", or pass --skip-unusable to go on without them"
            raise InputError(
                f"{self.source}: {count:,} of {count + len(self.records):,} rows cannot be used.\n"
                f"{list_problems(blocking)}\n{remedy}."
            )
        lines = list(self.notes)
        if blocking:
            lines.append(f"Skipping {count:,} unusable rows:\n{list_problems(blocking)}")
        if warnings:
            lines.append(f"Warnings:\n{list_problems(warnings)}")
        return lines


def encode_labels(records: Sequence[Record], vocabulary: Vocabulary, column: int) -> ColumnLabels:
    """Turn the records' labels for one column into numbers."""
    kinds: dict[tuple[str, tuple[str, ...]], int] = {}
    rows = [kinds.setdefault((r.object, r.values[column]), len(kinds)) for r in records]
    width = max((len(values) for _, values in kinds), default=0)
    table = np.full((len(kinds), 1 + max(width, 1)), BLANK, dtype=np.int64)
    for row, (object_, values) in zip(table, kinds, strict=True):
        row[0] = vocabulary.index("object", object_) if object_ else BLANK
        row[1 : 1 + len(values)] = [vocabulary.index("attribute", value) for value in values]
    return ColumnLabels(table[rows, 1:], table[rows, 0])


def list_problems(problems: list[Problem], limit: int = 20) -> str:
    """List about `limit` problems under their kinds, so that a common kind hides no other."""
    kinds: dict[str, list[Problem]] = defaultdict(list)
    for problem in problems:
        kinds[problem.kind].append(problem)
    lines, shown = [], max(limit // max(len(kinds), 1), 3)
    for kind, own in kinds.items():
        rows = sum(problem.unusable for problem in own)
        lines.append(f"  {kind} ({rows or len(own):,} {'unusable' if rows else 'to check'}):")
        lines += [f"    {problem.message}" for problem in own[:shown]]
        if rest := len(own[shown:]):
            lines.append(
                f"    and {rest:,} more. `pairsight data check DATA --json` lists them all."
            )
    return "\n".join(lines)
