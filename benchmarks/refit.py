"""How well a first model's calibration serves the refitted one, on pairs that neither has seen."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch

import pairsight
from benchmarks.measuring import Inputs, spreads
from pairsight.data.dataset import Dataset
from pairsight.data.sources import read_data
from pairsight.features.images import ImageSet
from pairsight.features.verified_data import verify_once
from pairsight.model.network import Network
from pairsight.model.predictor import Predictor
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.calibration import calibration_error


def _figures(model: pairsight.Model, network: Network, further: Dataset) -> dict[str, float]:
    vocabulary = network.vocabulary
    bank = PrototypeBank(network.method, vocabulary.all_pairs())
    images = bank.embed(ImageSet(further.records, network.tower, model.workers).features())
    blocks = Predictor(network, bank, model.calibration_for()).probabilities(images)
    confidence, best = (part.numpy() for part in torch.cat([b.cpu() for _, b in blocks]).max(1))
    labels = vocabulary.encode(record.pair for record in further.records)
    correct, is_seen = best == vocabulary.codes(labels), vocabulary.is_seen(labels)
    return {
        "seen accuracy": 100 * correct[is_seen].mean(),
        "unseen accuracy": 100 * correct[~is_seen].mean(),
        "calibration error": calibration_error(confidence, correct, is_seen),
    }


def carried_calibration(inputs: Inputs) -> Iterator[str]:
    """Train on 7,000 of UT-Zappos's training images, and test on its validation split."""
    data = verify_once(read_data(inputs.ut_zappos))[0]
    training, further, results = (
        data.part("train"),
        Dataset("", data.part("val")),
        defaultdict(list),
    )
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(len(training))
        # One image of each pair keeps every attribute and object in the sample.
        chosen = {*order[:7000].tolist(), *{r.pair: i for i, r in enumerate(training)}.values()}
        rows = [(training[i].path, *training[i].pair) for i in sorted(chosen)]
        model = pairsight.train(rows, inputs.scratch / str(seed), "fast", seed=seed, refit=True)
        for name, network in (("first", model.network), ("refitted", model.deployed)):
            for figure, value in _figures(model, network, further).items():
                results[f"{name} model, {figure}"].append(float(value))
    yield from spreads(results)
