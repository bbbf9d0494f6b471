"""Name the attribute and the object in an image, including pairs never seen in training."""

import importlib
from typing import TYPE_CHECKING, Any

from pairsight.core import former_paths
from pairsight.core.errors import InputError, PairsightError
from pairsight.core.version import __version__

if TYPE_CHECKING:
    from pairsight import metrics
    from pairsight.curation.auditing import audit
    from pairsight.curation.comparing import compare
    from pairsight.curation.reviewing.sitting import review
    from pairsight.curation.suggesting import suggest
    from pairsight.metrics.score_files import score
    from pairsight.model.model import Model, load
    from pairsight.training.extending import extend
    from pairsight.training.run import train
    from pairsight.training.zero_shot import zero_shot

__all__ = [
    "InputError",
    "Model",
    "PairsightError",
    "__version__",
    "audit",
    "compare",
    "extend",
    "load",
    "metrics",
    "review",
    "score",
    "suggest",
    "train",
    "zero_shot",
]

# Loaded on first use, because importing torch takes seconds and `--help` does not need it.
_HOMES = {
    "Model": "model.model",
    "audit": "curation.auditing",
    "compare": "curation.comparing",
    "review": "curation.reviewing.sitting",
    "suggest": "curation.suggesting",
    "extend": "training.extending",
    "load": "model.model",
    "score": "metrics.score_files",
    "train": "training.run",
    "zero_shot": "training.zero_shot",
}

former_paths.install()


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return importlib.import_module("pairsight.metrics")
    if name in _HOMES:
        return getattr(importlib.import_module(f"pairsight.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'pairsight' has no attribute {name!r}")
