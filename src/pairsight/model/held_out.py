"""Choosing the labelled images that an evaluation runs on."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from pairsight.core.console import say
from pairsight.core.errors import InputError
from pairsight.data.dataset import Dataset, DataSettings, Record
from pairsight.data.recognition import SketchesByDigest
from pairsight.data.sources import Source
from pairsight.features.verified_data import verify_once
from pairsight.model.met_photos import MetPhotos
from pairsight.model.reading import may_skip
from pairsight.model.reading import read_like_the_run as read_like_the_run
from pairsight.model.reading import require_same_columns as require_same_columns
from pairsight.model.stored_run import StoredRun


@dataclass
class LeftOut:
    """How many rows are in no figure, by the reason."""

    trained_on: int = 0
    copies: int = 0
    """Resaved or resized, of images that the model trained on."""
    other_side: int = 0
    """The run's own, from a side that was not asked for."""

    def __bool__(self) -> bool:
        return bool(self.trained_on or self.copies or self.other_side)

    def describe(self) -> str:
        """List the counts."""
        counts = {
            "image(s) that the model trained on": self.trained_on,
            "resaved or resized copies of images that the model trained on": self.copies,
            "image(s) from another side of the run's split": self.other_side,
        }
        return ", and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)


@dataclass(frozen=True)
class HeldOut(Dataset):
    """The images to evaluate on. If any is new to the run, the deployed model trained on none."""

    new_images: int = 0
    group_mates: int = 0
    """How many of the new images are in a group that the model trained on."""
    left_out: LeftOut = field(default_factory=LeftOut)

    @classmethod
    def of(cls, data: Dataset) -> "HeldOut":
        """Plain data stands for a run's own."""
        return data if isinstance(data, cls) else cls(**vars(data))


def own_split(
    run: StoredRun, split: str, remedy: str = "Give the data's new place after the run: RUN DATA."
) -> Dataset:
    """Return a split of the run's own data. `remedy` ends the error if its images are gone."""
    if run.manifest.data_source is None:
        raise InputError(
            f"{run.folder.path}: was made without data. Name some DATA to evaluate on."
        )
    stored = run.folder.read_images(run.manifest)
    records = stored.part(split)
    current = {r.path: r.digest for r in verify_once(replace(stored, records=records))[0].records}
    if lost := [record.path for record in records if current.get(record.path) != record.digest]:
        raise InputError(
            f"{len(lost):,} of the run's {len(records):,} {split} images have moved or changed, "
            f"such as {lost[0]}. {remedy}"
        )
    return replace(stored, records=records)


def _fair_rows(
    run: StoredRun, data: Dataset, sketches: SketchesByDigest, split: str, is_given: bool
) -> HeldOut:
    """Keep the new rows, and the run's held-out ones if the model that answers did not see them."""
    met = MetPhotos(run)
    originals = met.originals(data.records, sketches, met.records)
    sides: dict[bytes, set[str | None]] = defaultdict(set)
    for row in met.records:
        sides[row.digest].add(row.split)
    new = [record for record in data.records if record.digest not in originals]
    trained_on_all = bool(new) and run.is_refitted
    kept: list[Record] = []
    left_out = LeftOut()
    for record in data.records:
        was = sides.get(originals.get(record.digest, b""), set())
        # A given split can have one photo in training and on this side, and keeps its figures.
        trained = bool(was) and (trained_on_all or ("train" in was and split not in was))
        if not trained and (not was or split in was or is_given):
            kept.append(replace(record, split=split))
        elif trained and record.digest not in sides:
            left_out.copies += 1
        elif new or is_given:
            # The run's own table is expected to have other sides, which need no mention.
            left_out.trained_on += trained
            left_out.other_side += not trained
    if not kept and left_out:
        raise InputError(
            f"{data.source}: has no {split} images, after leaving out {left_out.describe()}. "
            "Give photos that are new to the run."
        )
    groups = {row.group for row in met.records if trained_on_all or row.split == "train"} - {None}
    return replace(
        HeldOut.of(data),
        records=kept,
        listed_pairs=data.listed_pairs if is_given else None,
        new_images=len(new),
        group_mates=sum(record.group in groups for record in new),
        left_out=left_out,
    )


def _other_data(
    run: StoredRun, split: str, source: Source, settings: DataSettings | None
) -> HeldOut:
    data = read_like_the_run(run, source, settings)
    require_same_columns(run, data)
    sides = {record.split for record in data.records}
    if split in sides:
        data = replace(data, records=data.part(split))
    elif sides == {"test"} or sides == {"val"}:
        raise InputError(f"{data.source}: has no {split} rows. Pass --split {sides.pop()}.")
    data, sketches = verify_once(data)
    if data.records or data.problems:
        for line in data.require_usable(may_skip(run, settings)):
            say(line)
    return _fair_rows(run, data, sketches, split, is_given=split in sides)


def held_out_data(
    run: StoredRun, split: str, source: Source | None = None, settings: DataSettings | None = None
) -> HeldOut:
    """Return one split, of the run's own data or of `source`, with every image verified."""
    if split not in ("val", "test"):
        raise InputError(f"The split must be val or test, not {split!r}.")
    data = own_split(run, split) if source is None else _other_data(run, split, source, settings)
    if not data.records:
        raise InputError(
            f"{data.source}: has no {split} images. Choose another --split, or give other DATA."
        )
    return HeldOut.of(data)
