"""The evaluator, alone and with a model's scores."""

from collections.abc import Iterator

import numpy as np
import torch
from tiny_models import Shelf

from benchmarks.measuring import Inputs, against, peak_gigabytes, seconds
from pairsight.core.batch import ImageFeatures
from pairsight.metrics import evaluate_scores
from pairsight.model.network import Network
from pairsight.recipes.resolving import load_recipe
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.evaluation import evaluate_embeddings


def evaluator(_: Inputs) -> Iterator[str]:
    """Time `evaluate_scores` at MIT-States' open-world size."""
    torch.manual_seed(0)
    scores, seen = torch.randn(3000, 28175), torch.randperm(28175) < 1262
    labels = torch.cat([seen.nonzero()[:600, 0], torch.randint(28175, (2400,))])
    scores[torch.arange(3000), labels] += 4
    floor = seconds(lambda: scores.max(dim=1), 7)
    ours = seconds(lambda: evaluate_scores(scores, labels, seen), 7)
    plain = 22 * seconds(lambda: (scores + 0.1 * ~seen).topk(1))
    yield f"{ours:.2f} s; row maxima {floor:.3f} s; a dense pass at each of 22 biases {plain:.1f} s"
    yield f"times the row maxima {against(ours / floor, most=8)}"


def _open_world(inputs: Inputs, recipe: str, settings: dict[str, object]) -> Iterator[str]:
    vocabulary, listed = inputs.cgqa()
    backbone = {"backbone.name": Shelf(inputs.scratch)["dinov2"], "backbone.size": [32, 32]}
    network = Network(load_recipe(recipe, backbone | settings), vocabulary)
    labels = listed[np.random.default_rng(0).integers(len(listed), size=5098)]
    features = torch.randn(len(labels), network.tower.width)
    banks = []
    building = seconds(lambda: banks.append(PrototypeBank(network.method, vocabulary.all_pairs())))
    (bank,) = banks
    images = bank.embed(map(ImageFeatures, features.split(1024)))  # As a run batches them.
    ours = seconds(lambda: evaluate_embeddings(bank, vocabulary, images, labels).result(), 3)
    memory, product = peak_gigabytes(), torch.empty(len(labels), 2048)
    blocks = bank.prototypes.split(2048)
    floor = seconds(
        lambda: [
            torch.mm(images["pair"], b.T, out=product.resize_(len(labels), len(b))) for b in blocks
        ],
        3,
    )
    yield f"{len(labels):,} x {len(bank.pairs):,} at width {bank.prototypes.shape[1]}: {ours:.1f} s"
    yield f"matrix products alone {floor:.1f} s; prototypes, not counted, {building:.1f} s"
    yield f"times the products {against(ours / floor, most=2)}, GB {against(memory, most=2)}"


def open_world_deca(inputs: Inputs) -> Iterator[str]:
    """Evaluate DeCa at C-GQA's open-world size, from features."""
    return _open_world(inputs, "deca/c-gqa", {"text.words": []})


def open_world_i2cd(inputs: Inputs) -> Iterator[str]:
    """The same for Eq. 17 at ViT-L/14's width, with a tiny text tower."""
    text = Shelf(inputs.scratch)["gpt2"]
    return _open_world(inputs, "i2cd", {"text.name": text, "method.width": 768, "flow_blocks": 1})
