"""The engines' speed beside their peers, and what each costs in accuracy."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import cosine_similarity

import pairsight
from benchmarks.measuring import Inputs, against, seconds, spreads
from pairsight.backbones.engines.choice import available_engines
from pairsight.backbones.image_tower import ImageTower
from pairsight.backbones.weights import find_weights, load_transformers_model
from pairsight.core.devices import Workers
from pairsight.core.parallel import chunks
from pairsight.data.dataset import Dataset
from pairsight.data.sources import read_data
from pairsight.features.images import ImageSet
from pairsight.features.verified_data import verify_once
from pairsight.recipes.resolving import load_recipe

_PHOTOS, _TURNS, _SEEDS = 16, 3, 3
_PEER_BATCH = 8
"""The exported model takes one batch size, so this divides `_PHOTOS`."""
_BACKBONES = {"default": (192, 256), "blend": (140, 196)}
_FORMS = {
    "exact": ("exact", False),
    "exact, merged": ("exact", True),
    "float32": ("float32", False),
    "float32, merged": ("float32", True),
    "int8": ("int8", False),
    "bf16": ("bf16", False),
}
_LEAST_GAINS = {"float32, merged": 1.4, "int8": 1.8, "bf16": 1.8}


def _forms() -> dict[str, dict[str, Any]]:
    return {
        name: {"backbone.engine": engine, "backbone.merge": merge}
        for name, (engine, merge) in _FORMS.items()
        if engine in available_engines()
    }


def _peers(inputs: Inputs, tower: ImageTower, paths: list[str]) -> dict[str, Callable[[], object]]:
    """The model's own processor and forward pass, in PyTorch and in ONNX Runtime."""
    import onnxruntime
    from transformers import AutoImageProcessor

    model = load_transformers_model(tower.weights, for_images=True)
    processor = AutoImageProcessor.from_pretrained(tower.weights.folder)
    size = {"height": tower.preprocessing.height, "width": tower.preprocessing.width}
    options = {"interpolate_pos_encoding": True} if tower.encoder.pools_by_attention else {}

    def batches() -> Iterator[torch.Tensor]:
        for own in chunks(paths, _PEER_BATCH):
            photos = [Image.open(path).convert("RGB") for path in own]
            ready = processor(photos, size=size, do_center_crop=False, return_tensors="pt")
            yield ready.pixel_values

    path = inputs.scratch / "peer.onnx"
    torch.onnx.export(model, (next(batches()),), path, kwargs=options, verbose=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return {
        "transformers": lambda: [model(batch, **options) for batch in batches()],
        "ONNX Runtime": lambda: [session.run(None, {"pixel_values": b.numpy()}) for b in batches()],
    }


@torch.no_grad()
def speeds(inputs: Inputs) -> Iterator[str]:
    """Time UT-Zappos photos from files to a cold cache, and compare the features with exact's."""
    records = read_data(inputs.ut_zappos).records[::900][:_PHOTOS]
    records = verify_once(Dataset("", records))[0].records

    def extract(tower: ImageTower) -> torch.Tensor:
        inputs.use_empty_cache()
        return next(ImageSet(records, tower, Workers("cpu")).features()).pooled

    for recipe, size in _BACKBONES.items():
        works: dict[str, Callable[[], object]] = {}
        features = {}
        for name, form in _forms().items():
            if recipe == "default" or not form["backbone.merge"]:
                settings = load_recipe(recipe, form | {"backbone.size": size}).backbone
                tower = ImageTower(find_weights(settings.name), settings).eval()
                features[name], works[name] = extract(tower), lambda tower=tower: extract(tower)
        works |= _peers(inputs, tower, [record.path for record in records])
        # Taking turns keeps a change in the machine's load from falling on one of them.
        times = np.median([[seconds(work) for work in works.values()] for _ in range(_TURNS)], 0)
        mean, spread = features["exact"].mean(0), features["exact"].std(0) + 1e-6
        centred = {name: (own - mean) / spread for name, own in features.items()}
        for name, taken in zip(works, times, strict=True):
            least = _LEAST_GAINS.get(name) if recipe == "default" else None
            gain = against(times[0] / taken, least=least) if least else f"{times[0] / taken:.2f}"
            line = f"{tower.weights.name}, {name}: {_PHOTOS / taken:.1f} images/s, gain {gain}"
            if name in centred:
                alike = cosine_similarity(centred[name], centred["exact"]).mean()
                line += f", agreement {alike:.3f}"
            yield line


def _aucs(
    inputs: Inputs, forms: dict[str, dict[str, Any]], moved_to: Collection[str] = ()
) -> Iterator[str]:
    """Train in each form, and then run the first form's model on other engines."""
    figures: dict[str, list[float]] = defaultdict(list)
    for seed in range(_SEEDS):
        for name, form in forms.items():
            settings = inputs.settings | form
            model = inputs.first_model(
                inputs.table, name, recipe=inputs.recipe, seed=seed, settings=settings
            )
            figures[name].append(model.evaluate().auc)
            figures[f"{name}, validation"].append(model.evaluate(split="val").auc)
        for name in moved_to:
            first = inputs.scratch / next(iter(forms))
            moved = pairsight.load(first, settings={"backbone.engine": name})
            figures[f"moved to {name}"].append(moved.evaluate().auc)
    yield from spreads(figures)


def accuracy(inputs: Inputs) -> Iterator[str]:
    """Compare the engines' AUCs. float32 stands for exact, which it equals to within rounding."""
    forms = {name: form for name, form in _forms().items() if name in ("float32", "int8", "bf16")}
    return _aucs(inputs, forms, list(forms)[1:])


def merging_accuracy(inputs: Inputs) -> Iterator[str]:
    """Compare AUCs with whole and with merged patches, on the machine's best engine."""
    return _aucs(inputs, {"whole": {"backbone.merge": False}, "merged": {"backbone.merge": True}})
