"""The next round's table. Each row is kept as bytes, so that a decision spells only its own."""

import csv
import io
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pairsight.core.layout import Layout
from pairsight.curation.headings import free_name, label_headings, label_options
from pairsight.curation.proposals import Labels, labels_of
from pairsight.curation.reviewing.words import word_key
from pairsight.data.cells import list_cell, read_single_values
from pairsight.data.dataset import UNUSED, Dataset, Record
from pairsight.data.given_splits import sides_in_paths
from pairsight.data.tables import inert


@dataclass(frozen=True, slots=True)
class Decision:
    """What a person made of a photo."""

    labels: Labels | None
    """None leaves the photo out."""
    group: str | None = None
    """That of a new photo."""


def _misread(words: set[str], several: bool) -> set[str]:
    """Return the words that a reader would divide, seeing the others beside them."""
    if not several:
        return {word for word, read in read_single_values(words).items() if read != [word]}
    keys = set(map(word_key, words))
    return {word for word in words if " " in word and keys.issuperset(map(word_key, word.split()))}


def _line(cells: Iterable[str]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(map(inert, cells))
    return text.getvalue().encode("utf-8", "backslashreplace")


class NextTable:
    """A run's rows as the decisions leave them, and then the new photos that have labels."""

    def __init__(self, path: Path, layout: Layout, records: Sequence[Record]) -> None:
        """The records have a side only if the user gave it."""
        self._layout, self._folder = layout, os.path.join(os.path.realpath(path.parent), "")
        self._records = {record.path: record for record in records}
        self._has_split = any(record.split for record in records)
        self._has_groups = any(record.group for record in records)
        self._sides = {r.group: r.split for r in records if r.group and r.split != UNUSED}
        self._lists = [*(column.several for column in layout.columns), False]
        self._words: list[set[str]] = [set() for _ in self._lists]
        self._quoted: list[set[str]] = [set() for _ in self._lists]
        names = label_headings(layout)
        self._image, self._split, self._group = (
            free_name(name, names) for name in ("image", "split", "group")
        )
        more = [self._split] * self._has_split + [self._group] * self._has_groups
        self._header = _line([self._image, *names, *more])
        self._decisions: dict[str, Decision] = {}
        self._learn(set(map(labels_of, records)))
        self._lines = {path: self._row(path) for path in self._records}

    def train_options(self) -> list[str]:
        """Return the options that `train` needs in order to read the table as it is meant."""
        options = ["--image-column", self._image] * (self._image != "image")
        options += label_options(self._layout) + ["--group-column", self._group] * self._has_groups
        if self._has_split:
            return options + ["--split-column", self._split] * (self._split != "split")
        # The run did not take its split from the folders' names, so the next one should not.
        rows = Dataset("", list(self._records.values()))
        in_paths = sides_in_paths(rows, {path: path for path in self._records}).split_origin
        return options + ["--new-split"] * bool(in_paths)

    def _learn(self, labels: Iterable[Labels]) -> bool:
        """Note any new words, and return whether they change how others must be spelled."""
        before = list(self._quoted)
        for place, cells in enumerate(zip(*labels, strict=True)):
            if new := {word for cell in cells for word in cell} - self._words[place]:
                self._words[place] |= new
                self._quoted[place] = _misread(self._words[place], self._lists[place])
        return self._quoted != before

    def _row(self, path: str) -> bytes:
        record, decision = self._records.get(path), self._decisions.get(path)
        if record is not None:
            labels = decision.labels if decision else labels_of(record)
            side, group = record.split, record.group
        else:
            labels, group = (decision.labels, decision.group) if decision else (None, None)
            side = self._sides.get(group or "", "train")
        if labels is None:
            return b""
        image = path.removeprefix(self._folder)
        cells = [image if image == path else image.replace(os.sep, "/")]
        for words, several, quoted in zip(labels, self._lists, self._quoted, strict=True):
            if quoted.isdisjoint(words):
                cells.append(list_cell(words) if several else "".join(words))
            else:
                cells.append(json.dumps(words, ensure_ascii=False))
        return _line(cells + [side or ""] * self._has_split + [group or ""] * self._has_groups)

    def decision(self, path: str) -> Decision | None:
        """Return what was decided of a photo, if anything."""
        return self._decisions.get(path)

    @property
    def decisions(self) -> Mapping[str, Decision]:
        """Each decided photo's decision."""
        return self._decisions

    def apply(self, changes: Mapping[str, Decision | None]) -> bool:
        """Take decisions, or with None take them back. Return whether the content changed."""
        for path, decision in changes.items():
            if decision is None:
                self._decisions.pop(path, None)
            else:
                self._decisions[path] = decision
        respelled = self._learn({own.labels for own in changes.values() if own and own.labels})
        lines = {path: self._row(path) for path in [*changes, *(self._lines if respelled else ())]}
        changed = any(line != self._lines.get(path, b"") for path, line in lines.items())
        self._lines |= lines
        return changed

    def content(self) -> bytes:
        """Return the CSV file."""
        return b"".join([self._header, *self._lines.values()])
