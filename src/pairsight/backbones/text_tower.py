"""A frozen text model with optional adapters, which encodes plain texts and learned prompts."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from pairsight.backbones.adapters import AdapterSets
from pairsight.backbones.settings import TextSettings
from pairsight.backbones.shared_prefix import extend
from pairsight.backbones.text_encoders import CausalEncoder, PaddedEncoder, load_text_encoder
from pairsight.backbones.weights import Weights
from pairsight.core.errors import InputError
from pairsight.core.parallel import chunks

_MOST_KEPT_PROMPTS = 4096
"""800 MB at SigLIP's base size. Further prompts run through every layer each time."""


class TextTower(nn.Module):
    """Encodes texts and prompts as (count, `width`) features."""

    def __init__(self, weights: Weights, settings: TextSettings) -> None:
        super().__init__()
        self.weights, self.settings = weights, settings
        self.encoder = load_text_encoder(weights)
        if settings.layers:
            del self.encoder.layers()[settings.layers :]
        self.adapters: AdapterSets | None = None
        self._first_site = 0
        self._lower_outputs: dict[tuple[int, ...], Tensor] = {}
        self.autocast: Callable[[], AbstractContextManager[object]] = nullcontext
        with torch.no_grad():
            self.width: int = self.encode_texts(["a"]).shape[1]

    def train(self, mode: bool = True) -> Self:
        """Keep the pretrained model's dropout off."""
        super().train(mode)
        self.encoder.eval()
        return self

    def add_adapters(self, names: Sequence[str], top_layers: int = 0) -> None:
        """Attach one set of adapters for each name, to so many layers at the top. 0 is all."""
        every = self.encoder.adapter_sites()
        sites = every[-2 * top_layers :]
        self._first_site = len(every) - len(sites)
        if not sites:
            raise InputError(
                f"{self.weights.name} has no place for adapters. Set text.name to a model of the "
                "CLIP, SigLIP, GPT-2, BERT, DistilBERT or MPNet families."
            )
        width = self.encoder.embed([0]).shape[1]
        self.adapters = AdapterSets(sites, names, width, self.settings.adapter_reduction)

    @contextmanager
    def _using(self, adapters: str | None) -> Iterator[None]:
        with self.autocast(), self.adapters.using(adapters) if self.adapters else nullcontext():
            yield

    def _adapt(self, site: int, hidden: Tensor) -> Tensor:
        return self.adapters.adapt(site - self._first_site, hidden) if self.adapters else hidden

    def _encode(self, vectors: Tensor) -> Tensor:
        encoder = self.encoder
        if isinstance(encoder, PaddedEncoder):
            return encoder.finish(encoder.run(encoder.start(vectors), slice(-1)), self._adapt)
        return encoder(vectors)

    def token_vectors(self, text: str) -> Tensor:
        """Return a text's (L, D) token vectors, as the start of a learned prefix."""
        return self.encoder.embed(self.encoder.token_ids(text)).detach()

    def name_vectors(self, names: Sequence[str]) -> Tensor:
        """Return one vector per name: the mean of its tokens."""
        encoder = self.encoder
        return torch.stack([encoder.embed(encoder.word_ids(n)).mean(0) for n in names]).detach()

    def encode_texts(self, texts: Sequence[str], adapters: str | None = None) -> Tensor:
        """Encode ordinary text. Texts of equal length go together, so nothing is padded."""
        encoder = self.encoder
        room = encoder.max_tokens - len(encoder.opening) - len(encoder.closing)
        ids = [encoder.opening + encoder.token_ids(text)[:room] + encoder.closing for text in texts]
        by_length = defaultdict(list)
        for position, tokens in enumerate(ids):
            by_length[len(tokens)].append(position)
        blocks = [b for same in by_length.values() for b in chunks(same, self.settings.block_size)]

        def encode(block: list[int]) -> Tensor:
            with self._using(adapters):
                return self._encode(encoder.embed([ids[i] for i in block]))

        features = self._in_blocks(encode, blocks)
        return features[torch.tensor([i for block in blocks for i in block]).argsort()]

    def encode_prompts(
        self, prefix: Tensor, tables: Sequence[Tensor], rows: Tensor, adapters: str | None = None
    ) -> Tensor:
        """Encode prompts of learned vectors: the prefix, then one row of each table.

        `prefix` is (L, D), and `rows` is (P, len(tables)).
        """
        encoder = self.encoder
        prefix = torch.cat([encoder.embed(encoder.opening), prefix])
        closing = encoder.embed(encoder.closing)

        def plain(block: Tensor) -> Tensor:
            slots = [table[block[:, i], None] for i, table in enumerate(tables)]
            start, end = (part.expand(len(block), -1, -1) for part in (prefix, closing))
            with self._using(adapters):
                return self._encode(torch.cat([start, *slots, end], 1))

        shares = self.settings.shared_prefix and encoder.causal_layers() is not None
        if not (shares and isinstance(encoder, CausalEncoder)):
            return self._in_blocks(plain, rows.split(self.settings.block_size))

        branches = torch.zeros_like(rows[:, 0])
        with self._using(adapters):
            _, past = extend(encoder, self._adapt, prefix[None])
            for column, table in enumerate(tables[:-1]):
                nodes, branches = (branches * len(table) + rows[:, column]).unique(
                    return_inverse=True
                )
                vectors = table[nodes % len(table), None]
                _, past = extend(encoder, self._adapt, vectors, past, nodes // len(table))

        def leaves(block: Tensor) -> Tensor:
            tail = torch.cat([tables[-1][block[:, 1], None], closing.expand(len(block), -1, -1)], 1)
            with self._using(adapters):
                return extend(encoder, self._adapt, tail, past, block[:, 0], keep=False)[0]

        ends = torch.stack([branches, rows[:, -1]], 1)
        return self._in_blocks(leaves, ends.split(self.settings.block_size))

    def encode_shifted(
        self,
        ids: Sequence[Sequence[int]],
        shifts: Sequence[Tensor],
        top_layers: int,
        adapters: str | None = None,
    ) -> Tensor:
        """Encode tokenised texts, moving each one's tokens by (L, D) `shifts` below the top layers.

        The layers underneath never change, so their outputs are kept. A shift is in units of its
        token's root mean square.
        """
        encoder, kept = self.encoder, self._lower_outputs
        assert isinstance(encoder, PaddedEncoder)
        first, room = len(encoder.opening), encoder.max_tokens - len(encoder.closing)

        @torch.no_grad()
        def lower(tokens: Sequence[int]) -> Tensor:
            framed = [*encoder.opening, *tokens][:room] + encoder.closing
            if (hidden := kept.get(key := (top_layers, *framed))) is None:
                hidden = encoder.run(encoder.start(encoder.embed([framed])), slice(-top_layers))[0]
                if len(kept) < _MOST_KEPT_PROMPTS:
                    kept[key] = hidden
            return hidden

        def encode(block: list[int]) -> Tensor:
            with self._using(adapters):
                hidden = torch.stack([lower(ids[i]) for i in block])
                own = (shifts[i][: room - first] for i in block)
                moves = [pad(s, (0, 0, first, hidden.shape[1] - first - len(s))) for s in own]
                hidden = hidden + torch.stack(moves) * hidden.square().mean(2, True).sqrt()
                return encoder.finish(encoder.run(hidden, slice(-top_layers, -1)), self._adapt)

        return self._in_blocks(encode, list(chunks(range(len(ids)), self.settings.block_size)))

    @property
    def takes_shifts(self) -> bool:
        """Whether `encode_shifted` works on this model."""
        return isinstance(self.encoder, PaddedEncoder)

    def _in_blocks(self, encode: Callable[[Any], Tensor], blocks: Sequence[Any]) -> Tensor:
        if sum(map(len, blocks)) > self.settings.block_size and torch.is_grad_enabled():
            features = torch.cat([checkpoint(encode, b, use_reentrant=False) for b in blocks])
        else:
            features = torch.cat([encode(block) for block in blocks])
        return features.to(torch.promote_types(features.dtype, torch.float32))
