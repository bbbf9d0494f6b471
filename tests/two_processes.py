"""Run alone or under torchrun, this saves each recipe's gradients and trains it for an epoch."""

import sys
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
from safetensors.torch import save_file
from torch.distributed import distributed_c10d

import pairsight
from pairsight.core.devices import Workers
from pairsight.data.batches import plan_epoch
from pairsight.data.preparation import prepare_data
from pairsight.features.images import ImageSet
from pairsight.recipes.resolving import load_recipe
from pairsight.training.preparation import build_network
from pairsight.training.steps import BatchRunner

if __name__ == "__main__":
    table, out, *recipes = map(Path, sys.argv[1:])
    # The first process works alone for longer than PyTorch would wait by default.
    assert distributed_c10d.default_pg_timeout
    distributed_c10d.default_pg_timeout = timedelta(seconds=0.1)
    workers = Workers("cpu", join=True)
    if workers.is_main:
        time.sleep(0.5)
    assert workers.collect(workers.rank) == list(range(workers.count))
    for path in recipes:
        recipe = load_recipe(path)
        data = prepare_data(table, recipe.data, 0)
        network, _ = build_network(recipe, data.vocabulary(), data.part("train"))
        runner = BatchRunner(
            network.train(), ImageSet(data.part("train"), network.tower, workers), workers
        )
        partners = "dataset" if network.needs.partners else None
        plan = plan_epoch(runner.labels, 13, partners, np.random.default_rng(0))[0]
        sum(runner.losses(plan, 0).values()).backward()
        runner.share_gradients()
        gradients = {
            k: p.grad.contiguous() for k, p in network.named_parameters() if p.requires_grad
        }
        save_file(gradients, out / f"{path.stem}-{workers.rank}.safetensors")
        pairsight.train(table, out / path.stem, recipe)
