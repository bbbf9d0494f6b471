"""A run's history as TensorBoard events."""

from pathlib import Path
from typing import Any


def epoch_figures(entry: dict[str, Any]) -> dict[str, float]:
    """Return an epoch's losses and validation figures, by names such as "validation/auc"."""
    groups = {"loss": entry["losses"], "validation": entry["validation"]}
    return {
        f"{group}/{name}": value
        for group, values in groups.items()
        for name, value in values.items()
        if isinstance(value, float)
    }


def write_events(folder: Path, history: list[dict[str, Any]]) -> None:
    """Write each epoch's losses and validation figures."""
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder)) as writer:
        for entry in history:
            for name, value in epoch_figures(entry).items():
                writer.add_scalar(name, value, entry["epoch"])
