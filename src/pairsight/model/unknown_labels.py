"""Labels that a model does not have. It cannot name them, so they count as wrong answers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pairsight.core.layout import Layout
from pairsight.core.vocabulary import Vocabulary
from pairsight.data.dataset import Record
from pairsight.scoring.field_figures import FieldFigures


def _known_part(record: Record, vocabularies: Sequence[Vocabulary]) -> Record:
    cells = tuple(
        tuple(value for value in cell if own.find("attribute", value) is not None)
        for cell, own in zip(record.values, vocabularies, strict=True)
    )
    object_ = record.object * (vocabularies[0].find("object", record.object) is not None)
    is_whole = (cells, object_) == (record.values, record.object)
    return record if is_whole else record.with_labels(cells, object_)


@dataclass(frozen=True)
class UnknownLabels:
    """Some rows, as they were given and with the unknown labels made blank."""

    given: Sequence[Record]
    known: list[Record]

    @classmethod
    def among(
        cls, records: Sequence[Record], vocabularies: Sequence[Vocabulary]
    ) -> "UnknownLabels":
        """Compare the rows with each column's vocabulary."""
        kinds = {(record.values, record.object): record for record in records}
        faulty = {kind for kind, r in kinds.items() if _known_part(r, vocabularies) is not r}
        known = [
            _known_part(r, vocabularies) if (r.values, r.object) in faulty else r for r in records
        ]
        return cls(records, known)

    def _changed(self) -> list[tuple[Record, Record]]:
        return [(a, b) for a, b in zip(self.given, self.known, strict=True) if a is not b]

    @property
    def images(self) -> int:
        """How many rows have an unknown label."""
        return len(self._changed())

    def counts(self, layout: Layout) -> dict[str, dict[str, int]]:
        """Count the rows of each unknown label, by column and commonest first."""
        names = [*(column.name for column in layout.columns), layout.object]
        found: dict[str, Counter[str]] = {name: Counter() for name in names}
        for rows in self._changed():
            given, known = ((*row.values, (row.object,)) for row in rows)
            for name, cell, kept in zip(names, given, known, strict=True):
                found[name].update(label for label in cell if label not in kept)
        return {name: dict(own.most_common()) for name, own in found.items() if own}

    def spoilt_pairs(self) -> NDArray[np.bool_]:
        """Mark the rows with one pair in the first column, of which a half is unknown."""
        rows = zip(self.given, self.known, strict=True)
        return np.array([len(a.pairs()) == 1 and not b.pairs() for a, b in rows], dtype=bool)

    def counted_in(self, figures: dict[str, FieldFigures], layout: Layout) -> None:
        """Add the wrong answers to each field's accuracy on all images. mAP is of known values."""
        for name, labels in self.counts(layout).items():
            if figures[name]["measure"] == "accuracy":
                own = figures[name]["all"]
                known, total = own["images"], own["images"] + sum(labels.values())
                own["value"] = (own["value"] or 0.0) * known / total
                own["chance"] = (own["chance"] or 0.0) * known / total
                own["images"] = total
