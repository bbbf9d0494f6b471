"""Everything that resuming needs, in one file, so that it is replaced all at once.

No random state is stored: each epoch's order and each step's randomness derive from the seed.
"""

import hashlib
import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from pairsight.core.errors import InputError
from pairsight.runs.folder import CHECKPOINT, Manifest, RunFolder
from pairsight.training.selection import Selection


@dataclass
class Position:
    """How far a training has come."""

    stage: str
    epoch: int = 0
    """Finished epochs."""
    step: int = 0
    """Finished steps of the epoch under way."""
    loss_sums: dict[str, float] = field(default_factory=dict)
    counted_batches: int = 0
    first_loss: float | None = None
    """Of the first batch, before any step."""
    failures_in_a_row: int = 0
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    selection: Selection = field(default_factory=Selection)
    scaler: dict[str, Any] = field(default_factory=dict)
    mix_terms: list[str] | None = None
    """The names of the terms in the mix of the weights that are stored with it."""


@dataclass
class Checkpoint:
    """A position with the weights, the best weights and the optimiser's state at it."""

    position: Position
    weights: dict[str, Tensor]
    best: dict[str, Tensor]
    optimiser: dict[int, dict[str, Tensor]]


def _checksum(tensors: dict[str, Tensor], position: str) -> str:
    digest = hashlib.sha256(position.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def write_checkpoint(folder: RunFolder, checkpoint: Checkpoint) -> None:
    """Replace the run's checkpoint."""
    parts = {"weights": checkpoint.weights, "best": checkpoint.best}
    parts |= {str(number): state for number, state in checkpoint.optimiser.items()}
    tensors = {f"{part}/{k}": v for part, state in parts.items() for k, v in state.items()}
    position = json.dumps(asdict(checkpoint.position))
    metadata = {"position": position, "checksum": _checksum(tensors, position)}
    folder.write_tensors(CHECKPOINT, tensors, metadata)


def read_checkpoint(folder: RunFolder, manifest: Manifest | None = None) -> Checkpoint | None:
    """Return the run's checkpoint, if it has one."""
    if not folder.has(CHECKPOINT):
        return None
    tensors, metadata = folder.read_tensors(CHECKPOINT)
    if metadata.get("checksum") != _checksum(tensors, metadata.get("position", "")):
        raise InputError(
            f"{folder.file(CHECKPOINT)}: is damaged, as its checksum has changed. "
            "Delete it to resume from the start."
        )
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, value in tensors.items():
        part, _, key = name.partition("/")
        parts[part][key] = value
    values = json.loads(metadata["position"])
    position = Position(**(values | {"selection": Selection(**values["selection"])}))
    if position.mix_terms is None:
        position.mix_terms = (manifest or folder.read_manifest()).unnamed_mix_terms
    weights, best = parts.pop("weights", {}), parts.pop("best", {})
    return Checkpoint(position, weights, best, {int(n): state for n, state in parts.items()})
