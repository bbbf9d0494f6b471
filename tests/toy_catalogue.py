"""A catalogue as shops have them: a list of colours, a shade, a pattern, and blanks."""

import csv

import numpy as np
from PIL import Image
from toy_data import COLOURS, PATTERNS

SHADES = {"dark": 40, "light": 215}
OPTIONS = {
    "attribute_column": ["colours", "shade"],
    "several": "colours",
    "object_column": "kind",
    "partial": True,
}
FLAGS = ["--attribute-column=colours", "--attribute-column=shade", "--several=colours"]
FLAGS += ["--object-column=kind", "--partial"]


def draw_catalogue(folder, count=400, seed=0):
    """Return rows with all their labels."""
    folder.mkdir(parents=True)
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        left, right = random.choice(list(COLOURS), 2)
        right = left if number % 3 else right
        shade, kind = random.choice(list(SHADES)), random.choice(list(PATTERNS))
        pixels = np.empty((32, 32, 3))
        pixels[:16, :16], pixels[:16, 16:] = COLOURS[left], COLOURS[right]
        pixels[16:24], pixels[24:] = 30 + 190 * PATTERNS[kind][:8, :, None], SHADES[shade]
        path = folder / f"{number}.png"
        noisy = pixels + random.normal(0, 10, pixels.shape)
        Image.fromarray(noisy.clip(0, 255).astype("uint8")).save(path)
        colours = "; ".join(sorted({left, right}))
        rows.append(
            {"image": str(path), "colours": colours, "shade": str(shade), "kind": str(kind)}
        )
    return rows


def with_blanks(rows, share=0.25):
    random = np.random.default_rng(1)
    return [
        {key: "" if key != "image" and random.random() < share else v for key, v in row.items()}
        for row in rows
    ]


def write_rows(rows, path):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path
