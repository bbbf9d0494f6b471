"""Toy photos of which some cannot be named, as a part of each is drawn from another label."""

from dataclasses import replace

import numpy as np
from PIL import Image
from toy_data import MORE_COLOURS, MORE_PATTERNS, toy_image

from pairsight.data.dataset import Record

COLOURS, PATTERNS = list(MORE_COLOURS)[:5], list(MORE_PATTERNS)[:4]
MISSING = {(COLOURS[i], PATTERNS[i]) for i in range(3)}
PAIRS = [(c, p) for c in COLOURS for p in PATTERNS if (c, p) not in MISSING]


def draw_shop(folder, count, seed=0, pairs=PAIRS, blur=0.65):
    """Each photo is blended with one of another colour, by up to `blur`."""
    folder.mkdir(parents=True)
    random, records = np.random.default_rng(seed), []
    for number in range(count):
        colour, pattern = pairs[number % len(pairs)]
        other = random.choice([name for name in COLOURS if name != colour])
        images = (toy_image(name, pattern, random) for name in (colour, other))
        path = folder / f"{number}.png"
        Image.blend(*images, blur * random.random()).save(path)
        records.append(Record(str(path), colour, pattern))
    return records


def with_slips(records, every=20):
    """Change one label of some records. Return them all, and the paths of those."""
    changed = {
        record.path: replace(record, object=PATTERNS[PATTERNS.index(record.object) - 1])
        if number % 2
        else replace(record, attribute=COLOURS[COLOURS.index(record.attribute) - 1])
        for number, record in enumerate(records[::every])
    }
    return [changed.get(record.path, record) for record in records], set(changed)


def as_rows(records):
    return [{"image": r.path, "attribute": r.attribute, "object": r.object} for r in records]
