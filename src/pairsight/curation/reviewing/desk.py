"""A review in progress: what the page is told, and what its decisions do."""

import hashlib
import json
import os
import shlex
import threading
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from pairsight.core.errors import InputError
from pairsight.curation.proposals import Proposal
from pairsight.curation.reviewing.finding import Finder, Query, Status
from pairsight.curation.reviewing.ledger import Ledger
from pairsight.curation.reviewing.table import Decision
from pairsight.curation.reviewing.words import Fields
from pairsight.data.endings import without_shared_start

MAX_CHANGES = 500


class Change(BaseModel):
    """What a photo is to become. It names a state and not a step, so it can be sent twice."""

    model_config = ConfigDict(extra="forbid", strict=True)

    number: int = Field(ge=0)
    to: list[list[str]] | Literal["open", "left out"]


class Batch(BaseModel):
    """The changes that a page sends at once."""

    model_config = ConfigDict(extra="forbid", strict=True)

    changes: list[Change] = Field(max_length=MAX_CHANGES)
    sender: str = Field(default="", max_length=64)
    turn: int = 0
    """Counts a sender's batches, so that one which was held up cannot undo a later one."""


class Desk:
    """Threads can share one. A photo's number is its place among the sorted paths."""

    def __init__(
        self,
        proposals: Sequence[Proposal],
        fields: Fields,
        ledger: Ledger,
        is_audit: bool = False,
        notes: Sequence[str] = (),
        options: Sequence[str] = (),
    ) -> None:
        """`options` are for `train`, beyond those that the table needs."""
        self.proposals = sorted(proposals, key=lambda proposal: proposal.path)
        self._fields, self._ledger, self._is_audit, self._notes = fields, ledger, is_audit, notes
        paths = [proposal.path for proposal in self.proposals]
        listing = json.dumps([os.path.abspath(ledger.path), paths]).encode()
        self.listing = hashlib.sha256(listing).hexdigest()[:16]
        """Tells this list of photos from the one that a page left open may have numbered."""
        # What the first and the last in sorted order share, all share.
        inner = without_shared_start([paths[0], paths[-1]])[paths[0]]
        shared = len(paths[0]) - len("/".join(inner))
        self._names = [path[shared:] for path in paths]
        self._finder = Finder(self.proposals, self._names)
        self._turns: dict[str, int] = {}
        self._lock, self._is_closed = threading.Lock(), False
        options = [*ledger.table.train_options(), *options]
        command = ["pairsight", "train", str(ledger.path), "--out", "NEW_RUN", *options]
        self.train_command = shlex.join(command)
        for decision in ledger.table.decisions.values():
            fields.count(decision.labels, 1)
        for number, path in enumerate(paths):
            if made := ledger.table.decision(path):
                self._finder.note(number, self._status(number), made.labels)

    def _status(self, number: int) -> Status:
        proposal = self.proposals[number]
        if (decision := self._ledger.table.decision(proposal.path)) is None:
            return "open"
        if decision.labels is None:
            return "left out"
        if decision.labels == proposal.given:
            return "kept"
        return "accepted" if decision.labels == proposal.labels else "corrected"

    def _card(self, number: int) -> dict[str, Any]:
        proposal = self.proposals[number]
        decision = self._ledger.table.decision(proposal.path)
        return {
            "number": number,
            "name": self._names[number],
            "proposed": proposal.labels,
            "given": proposal.given,
            "runners_up": proposal.runners_up,
            "certainty": proposal.certainty,
            "unfamiliar": proposal.unfamiliar,
            "duplicate_set": proposal.duplicate_set,
            "saved": (decision.labels or "left out") if decision else "open",
        }

    def counts(self) -> dict[str, int]:
        """Count the listed photos of each status."""
        return self._finder.counts()

    def _progress(self) -> dict[str, Any]:
        return {"counts": self.counts(), "words": [field.words for field in self._fields.each]}

    def overview(self) -> dict[str, Any]:
        """Return what a page needs before it shows any photo."""
        with self._lock:
            return self._progress() | {
                "listing": self.listing,
                "is_audit": self._is_audit,
                "table": str(self._ledger.path),
                "train_command": self.train_command,
                "fields": [{"name": own.name, "several": own.several} for own in self._fields.each],
                "may_be_blank": self._fields.may_be_blank,
                "flags": [flag for flag, marked in self._finder.flags.items() if marked.any()],
                "notes": list(self._notes),
                "max_changes": MAX_CHANGES,
            }

    def page(self, query: Query) -> dict[str, Any]:
        """Return the cards of one page, and its place among the others."""
        with self._lock:
            found = self._finder.find(query)
            places = {key: getattr(found, key) for key in ("first", "last", "earlier", "later")}
            return self._progress() | places | {"cards": list(map(self._card, found.numbers))}

    def close(self) -> None:
        """Wait for any save that is under way, and take no more."""
        with self._lock:
            self._is_closed = True

    def _decision(self, change: Change) -> Decision | None:
        if isinstance(change.to, str):
            return None if change.to == "open" else Decision(None)
        return Decision(self._fields.read(change.to), self.proposals[change.number].group)

    def decide(self, batch: Batch) -> dict[str, Any]:
        """Save the changes that can be, and return their cards with the reasons for any others."""
        if any(change.number >= len(self.proposals) for change in batch.changes):
            raise InputError(f"There are only {len(self.proposals):,} photos. Reload the page.")
        with self._lock:
            if self._is_closed:
                raise InputError("The review has ended. Start it again.")
            if batch.turn < self._turns.get(batch.sender, 0):
                raise InputError("These decisions came after later ones, and were not saved.")
            self._turns[batch.sender] = batch.turn
            decided: dict[int, Decision | None] = {}
            refused: dict[int, str] = {}
            for change in batch.changes:
                try:
                    decided[change.number] = self._decision(change)
                except InputError as error:
                    refused[change.number] = str(error)
            changes = {self.proposals[number].path: own for number, own in decided.items()}
            replaced = list(map(self._ledger.table.decision, changes))
            if changes:
                self._ledger.save(changes)
            for (number, new), old in zip(decided.items(), replaced, strict=True):
                self._fields.count(old.labels if old else None, -1)
                self._fields.count(labels := new.labels if new else None, 1)
                self._finder.note(number, self._status(number), labels)
            cards = [self._card(change.number) for change in batch.changes]
            return self._progress() | {"cards": cards, "refused": refused}
