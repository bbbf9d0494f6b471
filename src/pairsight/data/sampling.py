"""Taking a seeded sample of a data set, before any photo is opened."""

import hashlib
import os
from collections import defaultdict
from dataclasses import replace

from pairsight.data.dataset import Dataset
from pairsight.data.endings import without_shared_start


def take_sample(data: Dataset, size: int, seed: int) -> Dataset:
    """Keep one photo of each side's pairs while there is room, and then more in proportion.

    The choice depends on the photos' names, and not on the rows' order or the data's place.
    """
    if size >= len(data.records):
        return data
    names = without_shared_start([record.path for record in data.records])
    kinds: dict[object, list[tuple[bytes, int]]] = defaultdict(list)
    for number, record in enumerate(data.records):
        lot = hashlib.sha256(os.fsencode(f"{seed} {'/'.join(names[record.path])}")).digest()
        kinds[record.split, record.pair].append((lot, number))
    ranked = sorted(
        (rank / len(members), lot, number)
        for members in kinds.values()
        for rank, (lot, number) in enumerate(sorted(members))
    )
    records = [data.records[number] for number in sorted(entry[2] for entry in ranked[:size])]
    note = f"Using a sample of {size:,} of the {len(data.records):,} images, with the seed {seed}."
    return replace(data, records=records, notes=[*data.notes, note])
