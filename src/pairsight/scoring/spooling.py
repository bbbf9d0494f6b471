"""Stacking images' tokens, in a temporary file once they are too many to hold in memory."""

import tempfile
from typing import IO

import numpy as np
import torch
from torch import Tensor

from pairsight.core.errors import PairsightError

MOST_BYTES_HELD = 128_000_000
_FEW_VECTORS = 8
"""Some methods stack a vector for each of their parts, which is cheap to hold and to score."""


def are_tokens(values: Tensor) -> bool:
    """Whether an embedding has many vectors for each image."""
    return values.ndim > 2 and values.shape[1] > _FEW_VECTORS


class Spool:
    """Collects blocks of rows. What went to the file comes back mapped, and so on the CPU."""

    def __init__(self) -> None:
        self._blocks: list[Tensor] = []
        self._bytes = 0
        self._file: IO[bytes] | None = None

    def add(self, block: Tensor) -> None:
        """Append some rows."""
        self._blocks.append(block)
        if not are_tokens(block):
            return
        self._bytes += block.nbytes
        self._no_rows = block.new_empty((0, *block.shape[1:]))
        if self._bytes <= MOST_BYTES_HELD:
            return
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            for held in self._blocks:
                self._file.write(held.cpu().contiguous().view(torch.uint8).numpy().data)
            self._file.flush()
        except OSError as error:
            raise PairsightError(
                f"{tempfile.gettempdir()}: the images' tokens cannot be written "
                f"({error.strerror or error}). Free some disk space, or set TMPDIR to "
                "another folder."
            ) from error
        self._blocks.clear()

    def stacked(self) -> Tensor:
        """Return all the rows. The file goes when the last view of them does."""
        if self._file is None:
            return torch.cat(self._blocks)
        with self._file:
            mapped = torch.from_numpy(np.memmap(self._file, np.uint8, "r+"))
        return mapped.view(self._no_rows.dtype).view(-1, *self._no_rows.shape[1:])
