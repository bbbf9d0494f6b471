"""Each label against its main rivals, which is all that a fit on validation images needs."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from pairsight.core.layout import BLANK, ColumnLabels
from pairsight.core.vocabulary import Vocabulary
from pairsight.methods.interface import Embeddings
from pairsight.scoring.bank import PrototypeBank


@dataclass(frozen=True)
class Contests:
    """K candidates for each of C cases. The first is the best that agrees with the case."""

    photos: Tensor
    """(C,), in ascending order."""
    columns: Tensor
    """(C, K) places in the bank."""
    wins: Tensor
    """(C, K) marks the pairs that agree with the case: its own or, for half a pair, several."""
    loses: Tensor
    """(C, K) marks the pairs that the photo's labels rule out."""
    unseen: Tensor

    def scores(self, blocks: Iterable[tuple[slice, Tensor]]) -> Tensor:
        """Gather the candidates' (C, K) scores from a bank's whole rows."""
        parts = []
        for rows, block in blocks:
            own = (self.photos >= rows.start) & (self.photos < rows.stop)
            parts.append(block.cpu()[self.photos[own, None] - rows.start, self.columns[own]])
        return torch.cat(parts)

    def losses(self, logits: Tensor) -> Tensor:
        """Return each case's negative log-likelihood."""
        total = logits.masked_fill(~(self.wins | self.loses), -torch.inf).logsumexp(1)
        return total - logits.masked_fill(~self.wins, -torch.inf).logsumexp(1)


def pick_contests(
    bank: PrototypeBank,
    vocabulary: Vocabulary,
    images: Embeddings,
    labels: ColumnLabels,
    rivals: int,
) -> Contests:
    """Keep so many of the best seen, the best unseen and the best agreeing pairs for each case."""
    seen = torch.from_numpy(vocabulary.is_seen(bank.pairs))
    a, o = torch.from_numpy(bank.pairs).T
    own_count = min(rivals, len(seen)) if (labels.cases()[1] == BLANK).any() else 1
    parts = []
    for rows, block in bank.rows(images):
        photos, pairs = map(torch.from_numpy, labels[rows].cases())
        value, object_ = pairs[:, :1], pairs[:, 1:]
        scores = block.cpu()[photos]
        agrees = ((a == value) | (value == BLANK)) & ((o == object_) | (object_ == BLANK))
        picked = [scores.nan_to_num().masked_fill(~agrees, -torch.inf).topk(own_count).indices]
        for side in (seen.nonzero()[:, 0], (~seen).nonzero()[:, 0]):
            picked.append(side[scores[:, side].topk(min(rivals, len(side))).indices])
        columns = torch.cat(picked, 1)
        is_own = torch.arange(columns.shape[1]) < own_count
        listed = torch.from_numpy(labels[rows].mask(len(vocabulary.attributes)))[photos]
        possible = listed.gather(1, a[columns]) | (value == BLANK)
        possible &= (o[columns] == object_) | (object_ == BLANK)
        wins = agrees.gather(1, columns) & is_own
        parts.append((photos + rows.start, columns, wins, ~possible & ~is_own))
    photos, columns, wins, loses = (torch.cat(part) for part in zip(*parts, strict=True))
    return Contests(photos, columns, wins, loses, ~seen[columns])
