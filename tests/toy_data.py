"""Images easy enough for a tiny random backbone: a coloured top over a patterned bottom."""

import numpy as np
import torch
from PIL import Image

from pairsight.data.benchmark import METADATA, SPLIT_FOLDER
from pairsight.data.dataset import SPLITS, Record

COLOURS = {"blue": (30, 60, 220), "green": (30, 200, 60), "pale red": (220, 90, 90)}
COLOURS |= {"yellow": (230, 220, 40)}
_DOWN, _ACROSS = np.indices((16, 32))
PATTERNS = {"bars": _ACROSS // 4 % 2, "day": _DOWN >= 0, "night": _DOWN < 0, "rows": _DOWN // 4 % 2}


MORE_COLOURS = COLOURS | {"cyan": (40, 220, 220), "violet": (170, 30, 200)}
MORE_PATTERNS = PATTERNS | {"mesh": (_DOWN + _ACROSS) % 2, "thin": _ACROSS % 2}


def toy_image(colour, pattern, random):
    pixels = np.empty((32, 32, 3))
    pixels[:16], pixels[16:] = MORE_COLOURS[colour], 30 + 190 * MORE_PATTERNS[pattern][..., None]
    return Image.fromarray(
        (pixels + random.normal(0, 20, pixels.shape)).clip(0, 255).astype("uint8")
    )


def draw_toy_set(folder, per_pair=16, colours=COLOURS, patterns=PATTERNS):
    folder.mkdir(parents=True)
    random, records = np.random.default_rng(0), []
    for colour in colours:
        for pattern in patterns:
            for number in range(per_pair):
                path = folder / f"{colour}-{pattern}-{number}.png"
                toy_image(colour, pattern, random).save(path)
                records.append(Record(str(path), colour, pattern))
    return records


def draw_diagonal_set(folder):
    """6 x 6 pairs with one diagonal held out: 3 of its pairs for validation, and 3 for test."""
    rows = []
    for number, record in enumerate(draw_toy_set(folder, 8, MORE_COLOURS, MORE_PATTERNS)):
        colour, pattern = divmod(number // 8, 6)
        split = ["val", "test", *["train"] * 6][number % 8]
        rows.append(
            (record.path, *record.pair, SPLITS[1 + colour % 2] if colour == pattern else split)
        )
    return rows


BENCHMARK_PAIRS = {
    "train": [("Faux.Fur", "Boots"), ("Faux.Fur", "Flats"), ("Wool", "Boots")],
    "val": [("Wool", "Boots"), ("Wool", "Flats")],
    "test": [("Faux.Fur", "Flats"), ("Wool", "Flats")],
}


def write_benchmark(root, place=lambda entry: f"images/{entry['image']}"):
    """Write 14 images in the standard layout, and one record that is outside the split."""
    (root / SPLIT_FOLDER).mkdir(parents=True)
    random, entries = np.random.default_rng(0), []
    for split in SPLITS:
        lines = "".join(f"{a} {o}\n" for a, o in BENCHMARK_PAIRS[split])
        (root / SPLIT_FOLDER / f"{split}_pairs.txt").write_text(lines)
        for attribute, object_ in BENCHMARK_PAIRS[split] * 2:
            name = f"{len(entries)}.jpg"
            entry = {"image": f"{attribute}_{object_}/{name}", "_image": f"{object_}/Brand/{name}"}
            entries.append(entry | {"attr": attribute, "obj": object_, "set": split})
            path = root / place(entry)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(256, size=(8, 8, 3), dtype="uint8")).save(path)
    outside = {"image": "NA_Boots/x.jpg", "attr": "NA", "obj": "Boots", "set": "NA"}
    torch.save([*entries, outside], root / METADATA)
    return root
