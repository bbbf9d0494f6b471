"""Each request's candidates, drawn from the served model's without copying the model."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pairsight.core.errors import InputError, suggestion
from pairsight.core.vocabulary import Indices, tidy
from pairsight.data.name_lists import readings
from pairsight.model.predictor import Predictor
from pairsight.model.requests import known_concept
from pairsight.model.stored_run import StoredRun
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.candidates import KINDS
from pairsight.scoring.fields import Chooser, FieldReader
from pairsight.scoring.track_record import Promise
from pairsight.serving.options import MAX_NAME_LENGTH

MAX_LISTED_PAIRS = 10_000
PREDICTORS_KEPT = 16
PROMISES_KEPT = 256
_PAIRS_SUGGESTED_FROM = 5000
_HEADER = re.compile(r"(?i)\W*attribute\W+object\W*")


@dataclass(frozen=True)
class Candidates:
    """What a request chooses among. The default is all that the server does."""

    rows: bytes | None = None
    """The listed pairs' rows in the served bank, as the bytes of a sorted array."""
    known: tuple[str, int] | None = None


class Narrower:
    """Gives a predictor and a promise for any candidates, and keeps the latest few."""

    def __init__(self, served: Predictor, run: StoredRun | None) -> None:
        """Without the `run`, the served calibration stays, as there is nothing to fit one on."""
        self._served, self._run = served, run
        self._vocabulary = served.network.vocabulary
        self._narrowed = lru_cache(PREDICTORS_KEPT)(self._narrow)
        self.promise = lru_cache(PROMISES_KEPT)(self._make_promise)

    def _pair(self, line: str) -> tuple[int, int]:
        vocabulary = self._vocabulary
        if len(line) > MAX_NAME_LENGTH:
            raise InputError(f"pairs: {line[:40]!r}... is too long. Write one pair on each line.")
        found = readings(line, vocabulary) or readings(line.rstrip(",;"), vocabulary)
        if len(found) != 1:
            known = (",".join(vocabulary.names(p)) for p in vocabulary.seen[:_PAIRS_SUGGESTED_FROM])
            cause = "can be read as several pairs" if found else "is no known attribute and object"
            raise InputError(
                f"pairs: {line!r} {cause}. Write attribute, comma, object, and give each pair "
                f"its own line or its own `pairs` parameter. {suggestion(line, known)}"
            )
        return found.pop()

    def _rows(self, texts: Sequence[str]) -> Indices:
        served = self._served
        tidied = (tidy(line) for text in texts for line in text.splitlines())
        lines = list(dict.fromkeys(line for line in tidied if line.strip(" ,;")))
        if lines and _HEADER.fullmatch(lines[0]):
            del lines[0]
        if not 1 <= len(lines) <= MAX_LISTED_PAIRS:
            raise InputError(f"pairs: lists {len(lines):,}. List 1 to {MAX_LISTED_PAIRS:,} pairs.")
        pairs = np.array([self._pair(line) for line in lines], dtype=np.int64)
        rows = self._vocabulary.positions(pairs, served.bank.pairs)
        if (barred := (rows < 0) | ~served.allowed[rows]).any():
            raise InputError(
                f"pairs: {lines[barred.argmax()]!r} is not among the pairs that this server "
                "chooses from. Leave it out, or name it in `pairsight serve --pairs`."
            )
        return np.unique(rows)

    def read(self, pairs: Sequence[str], attribute: str | None, object: str | None) -> Candidates:
        """Look up a request's names. Each text of `pairs` has one pair a line."""
        known = known_concept(self._vocabulary, attribute, object)
        return Candidates(self._rows(pairs).tobytes() if pairs else None, known)

    def _with(self, like: Predictor, bank: PrototypeBank, allowed: NDArray[np.bool_]) -> Predictor:
        """Copy a predictor onto a bank. The further columns' prototypes are the served ones."""
        predictor, reader = copy.copy(like), self._served.reader
        predictor.bank, predictor.allowed = bank, allowed
        first = Chooser(bank, self._vocabulary, like.calibration, allowed)
        predictor.reader = FieldReader([first, *reader.choosers[1:]], reader.calibration)
        return predictor

    def _narrow(self, candidates: Candidates) -> Predictor:
        served, run, known = self._served, self._run, candidates.known
        pairs, listed = served.bank.pairs, np.ones_like(served.allowed)
        if candidates.rows is not None:
            listed = np.isin(np.arange(len(pairs)), np.frombuffer(candidates.rows, dtype=np.int64))
        allowed = served.allowed & listed
        if known is not None:
            allowed &= pairs[:, KINDS.index(known[0])] == known[1]
            if not allowed.any():
                raise InputError(f"None of the allowed pairs has that {known[0]}. Add one.")
        if run is None:
            return self._with(served, served.bank, allowed)
        if candidates.rows is not None:
            own = run.predictor_for(pairs[listed], known)
            return self._with(own, own.bank, own.allowed)
        is_open = len(pairs) == len(self._vocabulary.attributes) * len(self._vocabulary.objects)
        own = run.predictor_for(None if is_open else pairs, known)
        return self._with(own, served.bank, allowed)

    def predictor(self, candidates: Candidates) -> Predictor:
        """Return a predictor that answers as the run's own for these candidates would."""
        return self._served if candidates == Candidates() else self._narrowed(candidates)

    def _make_promise(self, candidates: Candidates, target: float) -> Promise:
        if self._run is None and candidates != Candidates():
            raise InputError(
                "This server cannot promise an accuracy for a request's own candidates. "
                "Leave out target_accuracy, or give `create_app` the run."
            )
        try:
            return self.predictor(candidates).promise(target)
        except InputError as error:
            # Where the run lies on the server is no business of a client's.
            raise InputError(re.sub(r"^.*: (?=cannot promise)", "The model ", str(error))) from None
