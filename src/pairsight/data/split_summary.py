"""Saying what is on each side of a split."""

from collections import defaultdict

from pairsight.data.dataset import SPLITS, UNUSED, Dataset, Record
from pairsight.data.held_pairs import OBJECT, Pair, concepts_of, pairs_of


def _listed_pairs(data: Dataset, split: str) -> set[Pair]:
    columns = range(len(data.layout.columns))
    return {(column, *pair) for column in columns for pair in data.pairs(split, column)}


def split_counts(data: Dataset) -> dict[str, dict[str, int]]:
    """Count each split's images and pairs. An image is unseen if any of its pairs is."""
    seen = _listed_pairs(data, "train")
    counts = {}
    for split in SPLITS:
        records, pairs = data.part(split), _listed_pairs(data, split)
        held = [pairs_of(record) for record in records]
        unseen_images = sum(not seen.issuperset(own) for own in held)
        if records:
            counts[split] = {
                "images": len(records),
                "seen_images": sum(map(bool, held)) - unseen_images,
                "unseen_images": unseen_images,
                "seen_pairs": len(pairs & seen),
                "unseen_pairs": len(pairs - seen),
            }
    return counts


def _some(names: list[str], limit: int = 10) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" * (len(names) > limit))


def _untrained(data: Dataset) -> list[str]:
    """Name the labels that no training image shows."""

    def shown(records: list[Record], *splits: str) -> set[tuple[int, str]]:
        pairs = (pair for split in splits for pair in _listed_pairs(data, split))
        listed = {concept for k, a, o in pairs for concept in ((k, a), (OBJECT, o))}
        return listed.union(*map(concepts_of, records))

    lost = shown(data.records, *SPLITS) - shown(data.part("train"), "train")
    return sorted(f"{'object' if k == OBJECT else 'attribute'} {name!r}" for k, name in lost)


def describe_split(data: Dataset) -> list[str]:
    """Say what is on each side, what is on none, and what will make the figures mislead."""
    seen, counts = _listed_pairs(data, "train"), split_counts(data)
    unseen = {split: sorted(_listed_pairs(data, split) - seen) for split in SPLITS}
    lines = []
    for split, count in counts.items():
        line = f"{split}: {count['seen_images']:,} images of {count['seen_pairs']:,} seen pairs"
        if split != "train":
            line += f", {count['unseen_images']:,} of {count['unseen_pairs']:,} held-out pairs"
            if unseen[split] and data.listed_pairs is None:
                line += f" ({_some([' '.join(pair[1:]) for pair in unseen[split]])})"
        if halves := count["images"] - count["seen_images"] - count["unseen_images"]:
            line += f", and {halves:,} with no whole pair"
        lines.append(line + ".")
    if unused := data.part(UNUSED):
        lines.append(
            f"unused: {len(unused):,} images of held-out pairs that a group or an identical file "
            f"ties to another side: {_some([r.origin or r.path for r in unused], 3)}. "
            "`pairsight data split` and a run's images.jsonl mark them all."
        )
    if set(unseen["val"]) & set(unseen["test"]):
        lines.append("Validation and test share a held-out pair, so test figures may flatter.")
    if (val := counts.get("val")) and not val["unseen_images"]:
        lines.append(
            "Validation has no unseen pair, so predictions will favour seen pairs and no AUC can "
            "be measured. To have whole pairs held out, pass --new-split."
        )
    elif val and not val["seen_images"]:
        lines.append(
            "Validation has no image of a seen pair, so predictions will favour seen pairs and no "
            "AUC can be measured. Some pairs need more photos, in more than one group."
        )
    if lost := _untrained(data):
        lines.append(f"No training image shows the {_some(lost)}, so expect mistakes there.")
    sides: dict[str, set[str | None]] = defaultdict(set)
    for record in data.records:
        if record.group is not None and record.split != UNUSED:
            sides[record.group].add(record.split)
    if crossing := sorted(group for group, found in sides.items() if len(found) > 1):
        lines.append(f"The given split puts these groups on two sides: {_some(crossing)}.")
    return lines
