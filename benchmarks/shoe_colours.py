"""A catalogue of colour and shoe type: `python -m benchmarks.shoe_colours UT COUNT OUT.csv`."""

import sys
from collections import Counter
from pathlib import Path

import numpy as np

from pairsight.data.dataset import Record
from pairsight.data.label_tables import write_label_table
from pairsight.data.sources import read_data

_COLOURS = 36


def colour_records(ut_zappos: Path, count: int, seed: int) -> list[Record]:
    """Sample the training images. A photo's name holds its product and the shop's colour code."""
    records = []
    for record in read_data(ut_zappos).part("train"):
        product, colour = Path(record.path).name.split(".")[:2]
        records.append(Record(record.path, f"colour {colour}", record.object, group=product))
    counts = dict(Counter(record.attribute for record in records).most_common(_COLOURS))
    records = [record for record in records if record.attribute in counts]
    # Black alone would be a third of the sample.
    odds = np.array([counts[record.attribute] ** -0.5 for record in records])
    chosen = np.random.default_rng(seed).choice(
        len(odds), count, replace=False, p=odds / odds.sum()
    )
    return [records[i] for i in np.sort(chosen)]


if __name__ == "__main__":
    write_label_table(colour_records(Path(sys.argv[1]), int(sys.argv[2]), 0), Path(sys.argv[3]))
