"""Building a network and a batch without a training run."""

import numpy as np
import torch

from pairsight.core.batch import Batch, ImageFeatures, Partners
from pairsight.core.vocabulary import Vocabulary
from pairsight.data.batches import NO_PARTNER, plan_epoch
from pairsight.model.network import Network
from pairsight.recipes.resolving import load_recipe

SEEN = ((0, 0), (0, 1), (1, 1), (1, 2), (2, 0), (3, 3))
VOCABULARY = Vocabulary(("new", "old", "torn up", "wet"), ("bag", "car", "hat", "rain coat"), SEEN)


def build(recipe, settings):
    torch.manual_seed(0)
    return Network(load_recipe(recipe, settings), VOCABULARY)


def random_batch(width, dtype=torch.float32):
    """Twelve images, of which the last pair's have no partners."""
    labels = np.array(SEEN * 2)
    (plan,) = plan_epoch(labels, 12, "dataset", np.random.default_rng(0))
    rows = torch.from_numpy(plan.partners)
    partners = [Partners(r.where(r != NO_PARTNER, torch.arange(12)), r != NO_PARTNER) for r in rows]
    features = torch.randn(12, width, generator=torch.Generator().manual_seed(1), dtype=dtype)
    attributes, objects = torch.from_numpy(labels[plan.images]).T
    pairs = torch.from_numpy(plan.images % len(SEEN))
    return Batch(ImageFeatures(features[plan.images]), attributes, objects, pairs, 12, *partners)
