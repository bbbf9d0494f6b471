"""Scoring images against candidates in blocks, so that memory does not grow with both."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from pairsight.core.batch import ImageFeatures
from pairsight.core.console import progress
from pairsight.core.vocabulary import Indices
from pairsight.methods.interface import Embeddings, Method
from pairsight.scoring.spooling import Spool, are_tokens

PAIRS_PER_BLOCK = 4096
IMAGES_PER_BLOCK = 512
TOKEN_IMAGES_PER_BLOCK = 32
"""Fewer images go together if they come with their tokens."""
SCORES_HELD = 42_000_000
"""The most scores in memory at once (168 MB), reached only where whole rows are needed."""


class EmbeddingStack:
    """Gathers batches of embeddings. Many tokens go to a file, and the rest stays in memory."""

    def __init__(self) -> None:
        self._spools: dict[str, Spool] = defaultdict(Spool)

    def add(self, part: Embeddings) -> None:
        """Append a batch."""
        for name, values in part.items():
            self._spools[name].add(values)

    def stacked(self) -> Embeddings:
        """Return every image's embeddings."""
        return {name: spool.stacked() for name, spool in self._spools.items()}


def join_embeddings(parts: Iterable[Embeddings]) -> Embeddings:
    """Stack the embeddings of several batches."""
    stack = EmbeddingStack()
    for part in parts:
        stack.add(part)
    return stack.stacked()


def select(images: Embeddings, rows: slice | Tensor) -> Embeddings:
    """Return some images' embeddings."""
    if isinstance(rows, slice) or not any(map(are_tokens, images.values())):
        return {name: values[rows] for name, values in images.items()}
    blocks = torch.arange(count_images(images))[rows].split(TOKEN_IMAGES_PER_BLOCK)
    return join_embeddings({name: v[block] for name, v in images.items()} for block in blocks)


def split(images: Embeddings, device: torch.device) -> Iterator[Embeddings]:
    """Yield copies of the embeddings on a device, a few images at a time if they have tokens."""
    count = count_images(images) if images else 0
    step = TOKEN_IMAGES_PER_BLOCK if any(map(are_tokens, images.values())) else max(count, 1)
    for start in range(0, count, step):
        yield {name: v[start : start + step].to(device, copy=True) for name, v in images.items()}


def count_images(images: Embeddings) -> int:
    """Count the images that were embedded."""
    return len(next(iter(images.values())))


def as_logits(method: Method, scores: Tensor) -> Tensor:
    """Take the logarithm of scores that are probabilities."""
    return scores.clamp_min(1e-37).log() if method.scores_are == "probabilities" else scores


def _with_normaliser(blocks: Iterable[Tensor]) -> tuple[list[Tensor], Tensor]:
    """Return the blocks, and the log-sum-exp of each row across them."""
    held: list[Tensor] = []
    parts = []
    for block in blocks:
        if not held:
            # `logsumexp` would take memory that the processor's cache has not seen, every time.
            scratch = torch.empty_like(block)
        top = block.amax(1, keepdim=True).nan_to_num_(neginf=0)
        shifted = torch.sub(block, top, out=scratch[:, : block.shape[1]])
        parts.append(shifted.exp_().sum(1, keepdim=True).log_().add_(top))
        held.append(block)
    return held, torch.cat(parts, 1).logsumexp(1, keepdim=True)


class PrototypeBank:
    """A method's concepts and pair prototypes, computed once. Discard it when weights change."""

    @torch.no_grad()
    def __init__(self, method: Method, pairs: Indices) -> None:
        self.method, self.pairs = method, pairs
        self.concepts = method.embed_concepts()
        self.pair_tensor = torch.from_numpy(pairs).to(method.seen_pairs.device)
        self._objects = int(pairs[:, 1].max(initial=0)) + 1
        with progress("Embedding pairs", len(pairs)) as advance:
            for span in self._pair_spans(PAIRS_PER_BLOCK):
                block = method.embed_pairs(self.concepts, self.pair_tensor[span])
                if not span.start:
                    self.prototypes = block.new_empty((len(pairs), *block.shape[1:]))
                self.prototypes[span] = block
                advance(len(block))

    @torch.no_grad()
    def embed(self, batches: Iterable[ImageFeatures]) -> Embeddings:
        """Embed each image once."""
        return join_embeddings(self.method.embed_images(batch, self.concepts) for batch in batches)

    def _pair_spans(self, most: int) -> list[slice]:
        # In the open world, a block of whole attributes is the fastest to score.
        step = most // self._objects * self._objects or most
        return [slice(start, start + step) for start in range(0, len(self.pairs), step)]

    @property
    def rows_held(self) -> int:
        """How many images' whole rows of scores fit in memory at once."""
        rows = max(SCORES_HELD // len(self.pairs), 1)
        # Matrix kernels work on 16 rows at a time.
        return min(rows // 16 * 16 or rows, IMAGES_PER_BLOCK)

    def _image_spans(self, images: Embeddings, whole_rows: bool) -> list[slice]:
        step = self.rows_held if whole_rows or self.method.has_normaliser else IMAGES_PER_BLOCK
        return [slice(start, start + step) for start in range(0, count_images(images), step)]

    def raw_scores(self, images: Embeddings, span: slice = slice(None)) -> Tensor:
        """Return the method's own `score` for some of the pairs, before any normaliser."""
        prototypes, pairs = self.prototypes[span], self.pair_tensor[span]
        if not any(map(are_tokens, images.values())):
            return self.method.score(images, prototypes, pairs)
        blocks = split(images, pairs.device)
        return torch.cat([self.method.score(block, prototypes, pairs) for block in blocks])

    @torch.no_grad()
    def _across(self, images: Embeddings) -> Iterator[tuple[int, Tensor]]:
        method, pairs = self.method, self.pair_tensor
        # Blocks of fewer images are wider, or there would be too many of them.
        widening = IMAGES_PER_BLOCK // self.rows_held if method.has_normaliser else 1
        spans = self._pair_spans(PAIRS_PER_BLOCK * widening)
        raw = (self.raw_scores(images, span) for span in spans)
        if not method.has_normaliser:
            yield from zip((span.start for span in spans), raw, strict=True)
            return
        # Holding a few whole rows lets the softmax span every block, with one pass of products.
        held, total = _with_normaliser(raw)
        for span, block in zip(spans, held, strict=True):
            yield span.start, method.combine(images, block.sub_(total), pairs[span])

    def blocks(self, images: Embeddings) -> Iterator[tuple[Tensor, int, int]]:
        """Yield (scores, first image, first pair), as `StreamingEvaluator.update` takes them."""
        for rows in self._image_spans(images, whole_rows=False):
            for first_pair, scores in self._across(select(images, rows)):
                yield scores, rows.start, first_pair

    def rows(self, images: Embeddings) -> Iterator[tuple[slice, Tensor]]:
        """Yield runs of images with their scores for every candidate."""
        for rows in self._image_spans(images, whole_rows=True):
            yield rows, torch.cat([scores for _, scores in self._across(select(images, rows))], 1)

    def logits(self, images: Embeddings) -> Iterator[tuple[slice, Tensor]]:
        """Like `rows`, with probabilities turned into logarithms."""
        for rows, scores in self.rows(images):
            yield rows, as_logits(self.method, scores)
