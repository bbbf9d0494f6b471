"""The few best scores of each image, which are all that the protocol needs."""

from dataclasses import dataclass

import torch
from torch import Tensor

NO_COLUMN = 2**62


@dataclass(frozen=True)
class Leaders:
    """(B, K) scores, best first, and their columns. Of equal scores, the lower column leads.

    An empty place has the score -inf and the column `NO_COLUMN`.
    """

    scores: Tensor
    columns: Tensor

    @classmethod
    def empty(cls, images: int, count: int) -> "Leaders":
        """Return leaders that any score beats."""
        scores = torch.full((images, count), -torch.inf, dtype=torch.float64)
        return cls(scores, torch.full((images, count), NO_COLUMN))

    @classmethod
    def of(cls, scores: Tensor, columns: Tensor, count: int) -> "Leaders":
        """Find the leaders of a block with ascending `columns`. This overwrites `scores`."""
        leaders = cls.empty(len(scores), count)
        # Repeated maxima, unlike topk, break ties the same way on every device.
        for place in range(min(count, scores.shape[1])):
            best, where = scores.max(dim=1)
            leaders.scores[:, place] = best.cpu()
            leaders.columns[:, place] = columns[where.cpu()]
            scores.scatter_(1, where[:, None], -torch.inf)
        leaders.columns[leaders.scores == -torch.inf] = NO_COLUMN
        return leaders

    def __getitem__(self, rows: slice | Tensor) -> "Leaders":
        return Leaders(self.scores[rows], self.columns[rows])

    def merge(self, other: "Leaders") -> "Leaders":
        """Return the leaders of both sets of columns."""
        columns, order = torch.cat([self.columns, other.columns], 1).sort(dim=1)
        scores = torch.cat([self.scores, other.scores], 1).gather(1, order)
        scores, order = scores.sort(dim=1, descending=True, stable=True)
        count = self.scores.shape[1]
        return Leaders(scores[:, :count], columns.gather(1, order)[:, :count])
