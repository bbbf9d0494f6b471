"""A run's history as TensorBoard events."""

from pathlib import Path
from typing import Any


def write_events(folder: Path, history: list[dict[str, Any]]) -> None:
    """Write each epoch's losses and validation figures."""
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder)) as writer:
        for entry in history:
            for group, values in (("loss", entry["losses"]), ("validation", entry["validation"])):
                for name, value in values.items():
                    if isinstance(value, float):
                        writer.add_scalar(f"{group}/{name}", value, entry["epoch"])
