"""The evaluator. It keeps a few scores per image, never the images x pairs matrix."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairsight.core.errors import InputError
from pairsight.metrics.curves import Metrics, summarise
from pairsight.metrics.leaders import Leaders

MAX_TOP_K = 1000
_SCORES_PER_CHUNK = 2**21


def _tensor(values: Any, name: str) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    try:
        return torch.from_numpy(np.require(values, requirements=["C", "W"]))
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` must be an array or tensor of numbers.") from error


def _mask(values: Any, name: str, length: int | None = None) -> Tensor:
    mask = _tensor(values, name).cpu()
    if mask.ndim != 1 or length not in (None, len(mask)) or not ((mask == 0) | (mask == 1)).all():
        raise InputError(f"`{name}` must be a mask with one true or false per column of scores.")
    return mask.bool()


def _pair_indices(pairs: Any, length: int) -> Tensor:
    array = pairs.cpu().numpy() if isinstance(pairs, Tensor) else np.asarray(pairs)
    if array.shape != (length, 2):
        raise InputError(f"`pairs` must hold an (attribute, object) for each of {length} columns.")
    numbered = [np.unique(column, return_inverse=True)[1] for column in array.T]
    return torch.from_numpy(np.stack(numbered, axis=1))


class StreamingEvaluator:
    """Takes scores in blocks of any shape and order. The arguments are `evaluate_scores`'s.

    >>> evaluator = StreamingEvaluator(labels=[0, 1], seen=[True, False])
    >>> evaluator.update([[0.9], [0.6]], first_image=0, first_pair=0)
    >>> evaluator.update([[0.1], [0.4]], first_image=0, first_pair=1)
    >>> evaluator.result().auc_exact
    100.0
    """

    def __init__(
        self, labels: Any, seen: Any, candidates: Any = None, top_k: int = 1, pairs: Any = None
    ) -> None:
        self._seen = _mask(seen, "seen")
        width = len(self._seen)
        self._allowed = torch.ones_like(self._seen)
        if candidates is not None:
            self._allowed = _mask(candidates, "candidates", width)
        given = _tensor(labels, "labels").cpu()
        self._labels = given.long()
        if given.ndim != 1 or not len(given) or (given != self._labels).any():
            raise InputError("`labels` must hold one column number per image, for 1 image or more.")
        if self._labels.min() < 0 or self._labels.max() >= width:
            raise InputError(f"`labels` must lie in 0 to {width - 1}: `seen` has {width} columns.")
        if not 1 <= top_k <= MAX_TOP_K:
            raise InputError(f"`top_k` must lie in 1 to {MAX_TOP_K}, not {top_k}.")
        self._top_k = top_k
        self._pairs = None if pairs is None else _pair_indices(pairs, width)
        self._best_seen = Leaders.empty(len(given), top_k)
        self._best_unseen = Leaders.empty(len(given), top_k)
        # Blocks that tile a row exactly once add up to the width, and to its square.
        self._covered = torch.zeros(len(given), 2, dtype=torch.long)
        self._next_image = 0

    def update(
        self,
        scores: Any,
        first_image: int | None = None,
        first_pair: int = 0,
        *,
        overwrite: bool = False,
    ) -> None:
        """Add a block. Without `first_image`, it continues below the previous block.

        With `overwrite`, the block may be spoiled, which spares a copy.
        """
        block = _tensor(scores, "scores")
        top = self._next_image if first_image is None else first_image
        shape = (len(self._labels), len(self._seen))
        if (
            block.ndim != 2
            or min(top, first_pair) < 0
            or top + block.shape[0] > shape[0]
            or first_pair + block.shape[1] > shape[1]
        ):
            raise InputError(
                f"Scores of shape {tuple(block.shape)} at ({top}, {first_pair}) do not fit "
                f"{shape[0]} labels and {shape[1]} pairs. Rows are images and columns are pairs."
            )
        end = first_pair + block.shape[1]
        self._next_image = top + len(block)
        self._covered[top : self._next_image] += torch.tensor(
            [end - first_pair, end**2 - first_pair**2]
        )
        if block.numel():
            self._absorb(block, top, slice(first_pair, end), overwrite)

    def _absorb(self, block: Tensor, top: int, span: slice, overwrite: bool) -> None:
        columns = torch.arange(span.start, span.stop)
        seen = (self._seen & self._allowed)[span]
        seen_positions = seen.nonzero()[:, 0].to(block.device)
        not_unseen = (self._seen | ~self._allowed)[span].nonzero()[:, 0].to(block.device)
        step = max(_SCORES_PER_CHUNK // block.shape[1], 1)
        dtype = block.dtype if block.is_floating_point() else torch.float64
        in_place = overwrite and dtype == block.dtype and block.is_contiguous()
        height = 0 if in_place else min(step, len(block))
        scratch = block.new_empty((height, block.shape[1]), dtype=dtype)
        for start in range(0, len(block), step):
            chunk = block[start : start + step]
            chunk = chunk if in_place else scratch[: len(chunk)].copy_(chunk)
            self._challenge(self._best_seen, chunk[:, seen_positions], top + start, columns[seen])
            chunk.index_fill_(1, not_unseen, -torch.inf)
            self._challenge(self._best_unseen, chunk, top + start, columns)

    def _challenge(self, kept: Leaders, scores: Tensor, top: int, columns: Tensor) -> None:
        if not scores.shape[1]:
            return
        # A maximum is far cheaper than its place, and few rows of a late block have a new leader.
        highest = scores.amax(1).cpu()
        if not (highest < torch.inf).all():
            raise InputError(
                f"The scores of images {top} to {top + len(scores) - 1} hold NaN or +inf. "
                "Check the model that made them."
            )
        rows = (highest >= kept.scores[top : top + len(scores), -1]).nonzero()[:, 0]
        contenders = scores if len(rows) == len(scores) else scores[rows.to(scores.device)]
        merged = kept[top + rows].merge(Leaders.of(contenders, columns, self._top_k))
        kept.scores[top + rows], kept.columns[top + rows] = merged.scores, merged.columns

    def leaders(self) -> tuple[Leaders, Leaders]:
        """Return each image's best seen and best unseen candidates."""
        width = len(self._seen)
        wrong = (self._covered != torch.tensor([width, width**2])).any(1).nonzero()[:, 0]
        if len(wrong):
            raise InputError(
                f"{len(wrong)} images, the first being {int(wrong[0])}, do not have exactly one "
                f"score for each of the {width} pairs. Check the scores' shape and offsets."
            )
        return self._best_seen, self._best_unseen

    def result(self, top_k: int | None = None) -> Metrics:
        """Return the metrics, at the evaluator's `top_k` or a smaller one."""
        top_k = self._top_k if top_k is None else top_k
        if not 1 <= top_k <= self._top_k:
            raise InputError(f"This evaluator kept enough for a top_k of 1 to {self._top_k} only.")
        is_seen = self._seen[self._labels]
        return summarise(*self.leaders(), self._labels, is_seen, top_k, self._pairs)


def evaluate_scores(
    scores: Any,
    labels: Any,
    seen: Any,
    candidates: Any = None,
    top_k: int = 1,
    pairs: Any = None,
    images: Any = None,
) -> Metrics:
    """Evaluate by the standard protocol, with the exact curve beside it.

    Args:
        scores: (B, P) array or tensor, higher for likelier pairs. Of equal scores, the lower
            column wins.
        labels: (B,) true columns. An image whose column is no candidate counts as wrong.
        seen: (P,) mask of the pairs that training saw.
        candidates: (P,) mask of the pairs that may be predicted. By default, all.
        top_k: An image is right when its pair is among this many best.
        pairs: The (attribute, object) of each column, as numbers or names. This adds the
            attribute and object accuracies of the predicted pair, with no bias.
        images: (B,) names, on which no figure depends. A saved file's arrays include them.

    >>> scores = [[0.9, 0.1], [0.6, 0.4]]
    >>> evaluate_scores(scores, labels=[0, 1], seen=[True, False]).best_unseen
    100.0
    """
    evaluator = StreamingEvaluator(labels, seen, candidates, top_k, pairs)
    if images is not None and len(images) != len(labels):
        raise InputError(f"`images` must hold a name for each of the {len(labels)} labels.")
    evaluator.update(scores)
    return evaluator.result()
