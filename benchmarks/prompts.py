"""I2CD at CLIP ViT-L/14's size, with random weights."""

from collections.abc import Iterator

import numpy as np
import torch
from tiny_models import LAYERS, save_clip
from toy_data import draw_toy_set

from benchmarks.measuring import CGQA_SEEN, Inputs, against, peak_gigabytes, seconds
from pairsight.backbones.text_tower import TextSettings, TextTower
from pairsight.backbones.weights import find_weights
from pairsight.core.devices import Workers
from pairsight.core.vocabulary import Vocabulary
from pairsight.data.batches import plan_epoch
from pairsight.features.images import ImageSet
from pairsight.model.network import Network
from pairsight.recipes.resolving import load_recipe
from pairsight.training.optimisation import build_optimiser
from pairsight.training.steps import BatchRunner

_TEXT = dict(zip(LAYERS, (768, 3072, 12, 12), strict=True))
_VISION = dict(zip(LAYERS, (1024, 4096, 24, 16), strict=True))


def _prompts(inputs: Inputs) -> tuple[TextTower, torch.Tensor, list[torch.Tensor], torch.Tensor]:
    vocabulary, listed = inputs.cgqa()
    save_clip(inputs.scratch, text=_TEXT, projection=768)
    tower = TextTower(find_weights(str(inputs.scratch)), TextSettings())
    tower.add_adapters(["pair"])
    sizes = (3, len(vocabulary.attributes), len(vocabulary.objects))
    prefix, *tables = ((0.02 * torch.randn(size, 768)).requires_grad_() for size in sizes)
    return tower, prefix, tables, torch.from_numpy(listed)


def shared_prefix(inputs: Inputs) -> Iterator[str]:
    """Encode C-GQA's pairs with a shared prefix, and as plain 7-token prompts."""
    tower, prefix, tables, pairs = _prompts(inputs)
    with torch.no_grad():
        ours = seconds(lambda: tower.encode_prompts(prefix, tables, pairs, "pair"))
        tower.settings = TextSettings(shared_prefix=False)
        plain = seconds(lambda: tower.encode_prompts(prefix, tables, pairs, "pair"))
    yield f"{len(pairs):,} pairs in {ours:.1f} s, plain {plain:.1f} s"
    yield f"speed-up {against(plain / ours, least=2.7)}"


def gradient_memory(inputs: Inputs) -> Iterator[str]:
    """Encode C-GQA's seen pairs with gradients."""
    tower, prefix, tables, pairs = _prompts(inputs)
    before = peak_gigabytes()
    taken = seconds(
        lambda: (
            tower.encode_prompts(prefix, tables, pairs[:CGQA_SEEN], "pair")
            .square()
            .sum()
            .backward()
        )
    )
    yield f"{CGQA_SEEN:,} prompts forward and back in {taken:.0f} s; {before:.1f} GB before"
    yield f"GB {against(peak_gigabytes(), most=4)}"


def full_size_step(inputs: Inputs) -> Iterator[str]:
    """Take one step of the paper's recipe on 2 images and their 4 partners."""
    records = draw_toy_set(inputs.scratch / "images", per_pair=1)
    save_clip(inputs.scratch, _TEXT, _VISION, projection=768, image_size=224, patch_size=14)
    recipe = load_recipe("i2cd/ut-zappos", {"backbone.name": inputs.scratch, "size": [224, 224]})
    network = Network(recipe, Vocabulary.from_pairs(record.pair for record in records)).train()
    workers, optimiser = Workers("cpu"), build_optimiser(network, recipe.training)
    runner = BatchRunner(network, ImageSet(records, network.tower, workers), workers)
    plan = plan_epoch(runner.labels, 2, "dataset", np.random.default_rng(0))[0]
    losses: dict[str, torch.Tensor] = {}

    def step() -> None:
        losses.update(runner.losses(plan, 0))
        sum(losses.values()).backward()
        optimiser.step()

    taken = seconds(step)
    trained = sum(p.numel() for p in network.parameters() if p.requires_grad) / 1e6
    yield f"{len(plan.images)} images, {trained:.0f} M trained weights"
    yield f"{taken:.0f} s, {peak_gigabytes():.1f} GB"
    yield ", ".join(f"{name} loss {value.item():.2f}" for name, value in losses.items())
