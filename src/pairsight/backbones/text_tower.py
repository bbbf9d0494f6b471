"""A frozen text model with optional adapters, which encodes plain texts and learned prompts."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pairsight.backbones.adapters import AdapterSets
from pairsight.backbones.settings import TextSettings
from pairsight.backbones.shared_prefix import extend
from pairsight.backbones.text_encoders import CausalEncoder, load_text_encoder
from pairsight.backbones.weights import Weights
from pairsight.core.errors import InputError
from pairsight.core.parallel import chunks


class TextTower(nn.Module):
    """Encodes texts and prompts as (count, `width`) features."""

    def __init__(self, weights: Weights, settings: TextSettings) -> None:
        super().__init__()
        self.weights, self.settings = weights, settings
        self.encoder = load_text_encoder(weights)
        if settings.layers:
            del self.encoder.layers()[settings.layers :]
        self.adapters: AdapterSets | None = None
        self.autocast: Callable[[], AbstractContextManager[object]] = nullcontext
        with torch.no_grad():
            self.width: int = self.encode_texts(["a"]).shape[1]

    def train(self, mode: bool = True) -> Self:
        """Keep the pretrained model's dropout off."""
        super().train(mode)
        self.encoder.eval()
        return self

    def add_adapters(self, names: Sequence[str]) -> None:
        """Attach one set of adapters for each name."""
        sites = self.encoder.adapter_sites()
        if not sites:
            raise InputError(
                f"{self.weights.name} has no place for adapters. Set text.name to a model of the "
                "CLIP, GPT-2, BERT, DistilBERT or MPNet families."
            )
        width = self.encoder.embed([0]).shape[1]
        self.adapters = AdapterSets(sites, names, width, self.settings.adapter_reduction)

    @contextmanager
    def _using(self, adapters: str | None) -> Iterator[None]:
        with self.autocast(), self.adapters.using(adapters) if self.adapters else nullcontext():
            yield

    def _adapt(self, site: int, hidden: Tensor) -> Tensor:
        return self.adapters.adapt(site, hidden) if self.adapters else hidden

    def token_vectors(self, text: str) -> Tensor:
        """Return a text's (L, D) token vectors, as the start of a learned prefix."""
        return self.encoder.embed(self.encoder.token_ids(text)).detach()

    def name_vectors(self, names: Sequence[str]) -> Tensor:
        """Return one vector per name: the mean of its tokens."""
        return torch.stack([self.token_vectors(name).mean(0) for name in names])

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
                return encoder(encoder.embed([ids[i] for i in block]))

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
                return encoder(torch.cat([start, *slots, end], 1))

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

    def _in_blocks(self, encode: Callable[[Any], Tensor], blocks: Sequence[Any]) -> Tensor:
        if sum(map(len, blocks)) > self.settings.block_size and torch.is_grad_enabled():
            features = torch.cat([checkpoint(encode, b, use_reentrant=False) for b in blocks])
        else:
            features = torch.cat([encode(block) for block in blocks])
        return features.to(torch.promote_types(features.dtype, torch.float32))
