"""What a served model says of itself: its version, its labels and its expected accuracy."""

import hashlib
import json
from pathlib import PurePath

import safetensors.torch

from pairsight.core.version import __version__
from pairsight.model.predictor import Predictor
from pairsight.model.stored_run import StoredRun
from pairsight.serving.responses import Accuracy, Labels, ModelFacts

_VERSION_DIGITS = 12


def model_version(predictor: Predictor, run: StoredRun | None) -> str:
    """Digest the weights, labels, candidates and calibration. A moved run keeps its version."""
    network = predictor.network
    facts = [
        [pin["fingerprint"] for pin in network.pins.values()],
        [(own.attributes, own.objects, own.seen) for own in network.vocabularies],
        (predictor.calibration.bias, predictor.calibration.temperature),
        {**run.recipe.method, "name": None} if run and run.is_rescored else None,
    ]
    digest = hashlib.sha256(json.dumps(facts, default=str).encode())
    digest.update(safetensors.torch.save(network.trained_state()))
    digest.update(predictor.bank.pairs[predictor.allowed].tobytes())
    return digest.hexdigest()[:_VERSION_DIGITS]


def describe_labels(predictor: Predictor, version: str) -> Labels:
    """List the names that the server's candidates have."""
    network, pairs = predictor.network, predictor.bank.pairs[predictor.allowed]
    vocabulary, (first, *others) = network.vocabulary, network.layout.columns
    attributes = {first.name: [vocabulary.attributes[a] for a in sorted({*pairs[:, 0].tolist()})]}
    for column, own in zip(others, network.vocabularies[1:], strict=True):
        attributes[column.name] = list(own.attributes)
    return Labels(
        model_version=version,
        object_column=network.layout.object,
        objects=[vocabulary.objects[o] for o in sorted({*pairs[:, 1].tolist()})],
        attributes=attributes,
        pairs=len(pairs),
        seen_pairs=[vocabulary.names(pair) for pair in pairs[vocabulary.is_seen(pairs)]],
    )


def _without_folders(name: str) -> str:
    """A hub model's name is public, and the server's own paths are not."""
    return PurePath(name).name if PurePath(name).is_absolute() else name


def describe_model(predictor: Predictor, run: StoredRun | None, version: str) -> ModelFacts:
    """Say which model this is. What only the run knows is None without it."""
    estimate = run.manifest.estimate if run and not run.is_rescored else None
    return ModelFacts(
        model_version=version,
        pairsight_version=__version__,
        backbone=_without_folders(str(predictor.network.pins["image"]["name"])),
        name=run.folder.path.resolve().name if run else None,
        method=_without_folders(run.recipe.method["name"]) if run else None,
        estimate=Accuracy.model_validate(estimate, from_attributes=True) if estimate else None,
    )
