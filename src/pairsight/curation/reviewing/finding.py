"""Filtering a review's photos, and cutting them into pages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from pairsight.core.vocabulary import Indices
from pairsight.curation.proposals import Labels, Proposal
from pairsight.data.endings import folded

PAGE_SIZE = 48
Status = Literal["open", "accepted", "kept", "corrected", "left out"]
STATUSES: tuple[Status, ...] = get_args(Status)
Mask = NDArray[np.bool_]


class Query(BaseModel):
    """The page's filters. A page starts after, or ends before, a place in the order.

    Unlike a page's number, a place stays valid while decisions take photos out of the filter.
    """

    model_config = ConfigDict(extra="forbid")

    status: Status | Literal["decided", "all"] = "open"
    flag: Literal["", "differs", "unfamiliar", "duplicate"] = ""
    label: str = ""
    """Such as "0:red": a field's number, and a word that is given, proposed or decided there."""
    name: str = ""
    order: Literal["least", "most"] = "least"
    after: int = Field(default=-1, ge=-1, lt=2**31)
    before: int | None = Field(default=None, ge=0, lt=2**31)


@dataclass(frozen=True)
class Found:
    """A page of the photos that match."""

    numbers: list[int]
    first: int
    last: int
    """The places in the order of the first and of the last."""
    earlier: int
    later: int
    """How many match on either side."""


class Finder:
    """Arrays over the photos, so that a filter costs little however many there are."""

    def __init__(self, proposals: Sequence[Proposal], names: Sequence[str]) -> None:
        def mask(test: Callable[[Proposal], object]) -> Mask:
            return np.array([bool(test(own)) for own in proposals])

        self._kinds: dict[Labels, int] = {(): 0}
        self._labels = np.array([[self._kind(p.labels), self._kind(p.given), 0] for p in proposals])
        self._statuses = np.zeros(len(proposals), dtype=np.int8)
        self._names = [folded(name) for name in names]
        self._named: tuple[str, Mask] = "", np.ones(len(names), dtype=bool)
        self.flags = {
            "differs": mask(lambda own: own.given and own.given != own.labels),
            "unfamiliar": mask(lambda own: own.unfamiliar),
            "duplicate": mask(lambda own: own.duplicate_set is not None),
        }
        self._order = np.argsort([own.certainty for own in proposals], kind="stable")
        sets: dict[int | None, list[int]] = {}
        for number in self._order[self.flags["duplicate"][self._order]].tolist():
            sets.setdefault(proposals[number].duplicate_set, []).append(number)
        self._side_by_side: Indices = np.array([n for own in sets.values() for n in own], np.int64)

    def _kind(self, labels: Labels | None) -> int:
        return self._kinds.setdefault(labels or (), len(self._kinds))

    def note(self, number: int, status: Status, labels: Labels | None) -> None:
        """Record what became of a photo."""
        self._statuses[number], self._labels[number, 2] = STATUSES.index(status), self._kind(labels)

    def counts(self) -> dict[str, int]:
        """Count the photos of each status."""
        counts = np.bincount(self._statuses, minlength=len(STATUSES)).tolist()
        return dict(zip(STATUSES, counts, strict=True))

    def _with_word(self, label: str) -> Mask:
        field, _, word = label.partition(":")
        place = int(field) if field.isdecimal() and len(field) < 4 else -1
        has = [0 <= place < len(own) and word in own[place] for own in self._kinds]
        return np.logical_or.reduce(list(np.array(has)[self._labels.T]))

    def _with_name(self, name: str) -> Mask:
        if self._named[0] != (part := folded(name.strip())):
            self._named = part, np.array([part in own for own in self._names])
        return self._named[1]

    def find(self, query: Query) -> Found:
        """Return one page."""
        matches = self._with_name(query.name).copy()
        if query.status == "decided":
            matches &= self._statuses != STATUSES.index("open")
        elif query.status != "all":
            matches &= self._statuses == STATUSES.index(query.status)
        if query.flag:
            matches &= self.flags[query.flag]
        if query.label:
            matches &= self._with_word(query.label)
        order = self._side_by_side if query.flag == "duplicate" else self._order
        order = order[::-1] if query.order == "most" else order
        places = np.flatnonzero(matches[order])
        if query.before is None:
            start = int(np.searchsorted(places, query.after, side="right"))
        else:
            start = max(int(np.searchsorted(places, query.before)) - PAGE_SIZE, 0)
        if start == len(places):  # Past the end, so start again with those that were passed over.
            start = 0
        shown = places[start : start + PAGE_SIZE].tolist()
        first, last = (shown[0], shown[-1]) if shown else (0, 0)
        return Found(order[shown].tolist(), first, last, start, len(places) - start - len(shown))
