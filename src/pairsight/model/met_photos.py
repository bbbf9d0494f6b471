"""Which of some photos a run has met, as they are or as copies."""

from collections.abc import Collection, Sequence
from functools import cached_property

from pairsight.core.console import say
from pairsight.data.dataset import Record
from pairsight.data.recognition import KnownPhotos, SketchesByDigest
from pairsight.model.opened_run import OpenedRun
from pairsight.runs.sketches import read_sketches


class MetPhotos:
    """A run's rows. One that was made without data has none."""

    def __init__(self, run: OpenedRun) -> None:
        self._run, has_data = run, run.manifest.data_source is not None
        self.records = run.folder.read_images(run.manifest).records if has_data else []

    @cached_property
    def sketches(self) -> SketchesByDigest:
        """Read only when needed, as a run of format 1 has to decode its photos for them."""
        sketches = read_sketches(self._run.folder, self._run.manifest) if self.records else {}
        if lost := len({record.digest for record in self.records} - sketches.keys()):
            say(
                f"{self._run.folder.path}: {lost:,} of its photos have moved or changed, so "
                "resaved copies of those cannot be recognised."
            )
        return sketches

    def on(self, sides: Collection[str | None]) -> list[Record]:
        """Return the rows of some sides."""
        return [record for record in self.records if record.split in sides]

    def originals(
        self, records: Sequence[Record], sketches: SketchesByDigest, among: Sequence[Record]
    ) -> dict[bytes, bytes]:
        """Map the digests of photos that are `among` these rows, or copies, to the rows' own."""
        digests = {record.digest for record in among}
        is_plain = not among or all(record.digest in digests for record in records)
        return KnownPhotos(among, {} if is_plain else self.sketches).recognise(records, sketches)
