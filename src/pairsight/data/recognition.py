"""Telling which photos a run has met, whatever their names now are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pairsight.data.dataset import Record
from pairsight.data.near_duplicates import originals
from pairsight.data.verification import Sketch, stacked

SketchesByDigest = Mapping[bytes, Sketch]


@dataclass(frozen=True)
class KnownPhotos:
    """Some of a run's rows, with whichever sketches there are of them."""

    records: Sequence[Record]
    sketches: SketchesByDigest

    def recognise(
        self, records: Sequence[Record], sketches: SketchesByDigest
    ) -> dict[bytes, bytes]:
        """Map the digest of each photo that is one of these, or a copy of one, to that one's."""
        known = {record.digest for record in self.records}
        found = {record.digest: record.digest for record in records if record.digest in known}
        among = sorted(digest for digest in known if digest in self.sketches)
        others = sorted({r.digest for r in records if r.digest in sketches} - known)
        places = originals(stacked(sketches, others), stacked(self.sketches, among))
        return found | {
            d: among[place] for d, place in zip(others, places, strict=True) if place >= 0
        }
