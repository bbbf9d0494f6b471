"""What the labels' words add, what they cost, and whether our logits are the library's."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image

import pairsight
from benchmarks.measuring import Inputs, against, peak_gigabytes, seconds, spreads
from pairsight.backbones.image_tower import PIXELS
from pairsight.core.batch import ImageFeatures
from pairsight.data.sources import read_data

_SEEDS = range(3)
_DUAL_ENCODERS = ("google/siglip-base-patch16-224", "google/siglip2-base-patch16-224")
Row = tuple[str, str, str, str | None]


def _rows(inputs: Inputs, per_pair: int | None = None, seed: int = 0) -> list[Row]:
    """Keep so many training photos of each pair, and all of validation and test."""
    records, counts, rows = read_data(inputs.table).records, Counter(), []
    for record in (records[i] for i in np.random.default_rng(seed).permutation(len(records))):
        counts[record.pair] += record.split == "train"
        if record.split != "train" or per_pair is None or counts[record.pair] <= per_pair:
            rows.append((record.path, *record.pair, record.split))
    return rows


def _measure(
    figures: dict[str, list[float]], label: str, inputs: Inputs, rows: list[Row], **options: Any
) -> None:
    model = inputs.first_model(rows, **options)
    for world in ("closed", "open"):
        figures[f"{label}, {world}"].append(model.evaluate(world=world).auc)
    figures[f"{label}, validation"].append(model.evaluate("val").auc)


def words(inputs: Inputs) -> Iterator[str]:
    """Compare test AUCs with the labels' words, without text, and with codes in their place."""
    rows = _rows(inputs)
    names = sorted({name for row in rows for name in row[1:3]})
    numbers = np.random.default_rng(0).permutation(len(names))
    codes = {name: f"{chr(65 + n % 26)}{10 + n}" for name, n in zip(names, numbers, strict=True)}
    variants = {
        "default": {},
        "without text": {"method.language": False},
        "with codes": {"text.aliases": codes},
        "with 400 prompts": {"method.most_prompts": 400},
    }
    for label, settings in variants.items():
        figures: dict[str, list[float]] = defaultdict(list)
        for seed in _SEEDS:
            _measure(figures, label, inputs, rows, seed=seed, settings=settings)
        yield from spreads(figures)


def few_photos(inputs: Inputs) -> Iterator[str]:
    """Measure test AUC against the number of training photos a pair."""
    figures: dict[str, list[float]] = defaultdict(list)
    _measure(figures, "zero-shot", inputs, _rows(inputs), recipe="zero-shot")
    yield from (f"{name}: {value:.1f}" for name, (value,) in figures.items())
    for recipe, counts in (("default", (1, 2, 5)), ("fast", (1, 2, 5, None))):
        for count in counts:
            figures = defaultdict(list)
            for seed in _SEEDS:
                label, rows = f"{recipe}, {count or 'all'} a pair", _rows(inputs, count, seed)
                _measure(figures, label, inputs, rows, recipe=recipe, seed=seed)
            yield from spreads(figures)


def large_vocabulary(inputs: Inputs) -> Iterator[str]:
    """Read C-GQA's open world from a cold cache, and score 512 made-up images against it."""
    inputs.use_empty_cache()
    (vocabulary, _), run = inputs.cgqa(), inputs.scratch / "run"
    reading = seconds(lambda: pairsight.zero_shot(vocabulary.attributes, vocabulary.objects, run))
    bank = pairsight.load(run).open_bank
    scored = sum(
        len(block) for _, block in bank.rows(bank.embed([ImageFeatures(torch.randn(512, 768))]))
    )
    prompts = len(bank.method.list_prompts())
    yield f"{len(bank.pairs):,} pairs from {prompts:,} prompts, {scored} images scored"
    yield f"minutes {against(reading / 60, most=10)}"
    yield f"GB, the model included, {against(peak_gigabytes(), most=4)}"


@torch.no_grad()
def real_logits(inputs: Inputs) -> Iterator[str]:
    """Find the largest gap between our zero-shot logits and transformers', on real weights."""
    import transformers

    paths = [record.path for record in read_data(inputs.table).records[:4]]
    attributes, objects = ["black", "faux fur"], ["dog", "t-shirt"]
    texts = [f"a photo of a {a} {o}." for a in attributes for o in objects]
    for name in _DUAL_ENCODERS:
        out = inputs.scratch / name
        exact = {"backbone.engine": "exact"}
        model = pairsight.zero_shot(attributes, objects, out, backbone=name, settings=exact)
        tower, bank = model.network.tower, model.open_bank
        pixels = torch.from_numpy(np.stack([tower.preprocessing(path) for path in paths]))
        ((_, ours),) = bank.rows(bank.embed([tower({PIXELS: pixels})]))
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        ids = tokenizer(texts, padding="max_length", max_length=64, return_tensors="pt")
        processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
        photos = processor([Image.open(path) for path in paths], return_tensors="pt")
        theirs = transformers.AutoModel.from_pretrained(name)(ids["input_ids"], **photos)
        yield f"{name}: {float((ours - theirs.logits_per_image).abs().max()):.1e}"
