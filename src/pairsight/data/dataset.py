"""Labelled images, whatever they were read from."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import Field

from pairsight.core.errors import InputError
from pairsight.core.settings import Fact, Settings
from pairsight.core.vocabulary import NamedPair, Vocabulary

SPLITS = ("train", "val", "test")
UNUSED = "unused"
"""The split of a row that is deliberately on no side."""


class DataSettings(Settings):
    """The `[data]` table of a recipe: how to read the data, and how to split it if it is not."""

    image_column: Annotated[str | None, Fact.NAMES_A_COLUMN] = None
    attribute_column: Annotated[str | None, Fact.NAMES_A_COLUMN] = None
    object_column: Annotated[str | None, Fact.NAMES_A_COLUMN] = None
    group_column: str | None = None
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


@dataclass(frozen=True, slots=True)
class Record:
    """One labelled image."""

    path: str
    attribute: str
    object: str
    split: str | None = None
    group: str | None = None
    origin: str = ""
    """Where the label came from, such as "labels.csv, row 7"."""
    digest: bytes = b""
    """Of the file's content. Empty until the file has been read."""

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

    def part(self, split: str) -> list[Record]:
        """Return one split's records."""
        return [record for record in self.records if record.split == split]

    def pairs(self, split: str) -> list[NamedPair]:
        """Return the pairs that a split lists or, without a list, holds."""
        if self.listed_pairs is not None:
            return sorted(set(self.listed_pairs[split]))
        return sorted({record.pair for record in self.records if record.split == split})

    def all_pairs(self) -> set[NamedPair]:
        """Return every pair that is listed or has an image."""
        listed = (pair for pairs in (self.listed_pairs or {}).values() for pair in pairs)
        return {record.pair for record in self.records}.union(listed)

    def vocabulary(self) -> Vocabulary:
        """Return the label space of a model trained on the training split."""
        return Vocabulary.from_pairs(self.pairs("train"), self.all_pairs())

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


def list_problems(problems: list[Problem], limit: int = 20) -> str:
    """List the first problems in full, and count the rest by kind."""
    lines = [f"  {problem.message}" for problem in problems[:limit]]
    if rest := Counter(problem.kind for problem in problems[limit:]):
        counts = ", ".join(f"{count:,} {kind}" for kind, count in rest.items())
        lines.append(f"  and more: {counts}. `pairsight data check DATA --json` lists them all.")
    return "\n".join(lines)
