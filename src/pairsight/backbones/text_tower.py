"""A frozen text model with optional adapters, which encodes plain texts and learned prompts."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from pairsight.backbones.adapters import AdapterSets
from pairsight.backbones.lower_layers import LowerLayers
from pairsight.backbones.settings import TextSettings
from pairsight.backbones.shared_prefix import extend
from pairsight.backbones.text_encoders import CausalEncoder, StagedEncoder, load_text_encoder
from pairsight.backbones.weights import Weights
from pairsight.core.errors import InputError
from pairsight.core.parallel import chunks


class TextTower(nn.Module):
    """Encodes texts and prompts as (count, `width`) features.

    Asked for L `tokens`, a dual encoder's tower gives (count, L, D) outputs of its last layer
    instead: those of the first places, and last the one that `project` turns into the feature.
    """

    def __init__(self, weights: Weights, settings: TextSettings) -> None:
        super().__init__()
        self.weights, self.settings = weights, settings
        self.encoder = load_text_encoder(weights)
        if settings.layers:
            del self.encoder.layers()[settings.layers :]
        self.adapters: AdapterSets | None = None
        self._first_site = 0
        self._lower: LowerLayers | None = None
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

    def require_stages(self, setting: str) -> StagedEncoder:
        """Return the model, for a setting that runs only some of its layers."""
        if not isinstance(self.encoder, StagedEncoder):
            raise InputError(
                f"{setting} needs the text tower of a CLIP or SigLIP model, which "
                f"{self.weights.name} is not. Set {setting}=0."
            )
        return self.encoder

    @property
    def _staged(self) -> StagedEncoder:
        assert isinstance(self.encoder, StagedEncoder), "only a dual encoder's tower has stages"
        return self.encoder

    def tune_norms_and_output(self, top_layers: int = 0) -> None:
        """Train the output projection, and the LayerNorms from so many top layers up. 0 is all."""
        encoder = self._staged
        inside = (module for layer in encoder.layers()[-top_layers:] for module in layer.modules())
        norms = (module for module in inside if isinstance(module, nn.LayerNorm))
        for module in (*norms, encoder.model.final_layer_norm, encoder.output_layer()):
            module.requires_grad_(True)

    def logit_scale(self, chosen: float | Literal["model"]) -> float:
        """Return a recipe's scale of cosines. "model" is the dual encoder's own."""
        return self.encoder.logit_scale if chosen == "model" else chosen

    def project(self, outputs: Tensor) -> Tensor:
        """Turn (..., D) outputs of the last layer into features."""
        return self._staged.finish(outputs)

    @contextmanager
    def _using(self, adapters: str | None) -> Iterator[None]:
        with self.autocast(), self.adapters.using(adapters) if self.adapters else nullcontext():
            yield

    def _adapt(self, site: int, hidden: Tensor) -> Tensor:
        return self.adapters.adapt(site - self._first_site, hidden) if self.adapters else hidden

    def _read(self, hidden: Tensor, lengths: Sequence[int], tokens: int) -> Tensor:
        """Apply the last layer to texts of these lengths, and return their features or tokens."""
        encoder, others = self._staged, max(tokens - 1, 0)
        ends = [encoder.padded_length(length) - 1 for length in lengths]
        places = [[*[p for p in range(tokens) if p != end][:others], end] for end in ends]
        wanted = torch.tensor(places, device=hidden.device)
        outputs = encoder.last_layer(hidden, wanted, self._adapt)
        return outputs if tokens else encoder.finish(outputs[:, 0])

    def _encode(self, vectors: Tensor, tokens: int = 0) -> Tensor:
        encoder = self.encoder
        if not isinstance(encoder, StagedEncoder):
            return encoder(vectors)
        hidden = encoder.run(encoder.start(vectors, tokens), slice(-1))
        return self._read(hidden, [vectors.shape[1]] * len(vectors), tokens)

    def token_vectors(self, text: str) -> Tensor:
        """Return a text's (L, D) token vectors, as the start of a learned prefix."""
        return self.encoder.embed(self.encoder.token_ids(text)).detach()

    def name_vectors(self, names: Sequence[str]) -> Tensor:
        """Return one vector per name: the mean of its tokens."""
        encoder = self.encoder
        return torch.stack([encoder.embed(encoder.word_ids(n)).mean(0) for n in names]).detach()

    def encode_texts(
        self, texts: Sequence[str], adapters: str | None = None, top_layers: int = 0
    ) -> Tensor:
        """Encode ordinary text. Texts of equal length go together, so nothing is padded.

        With `top_layers`, nothing below them may be learned, and those outputs are kept.
        """
        encoder = self.encoder
        if top_layers:
            bare = [encoder.token_ids(text) for text in texts]
            return self.encode_shifted(bare, None, top_layers, adapters)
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
        self,
        prefix: Tensor,
        tables: Sequence[Tensor],
        rows: Tensor,
        adapters: str | None = None,
        tokens: int = 0,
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
                return self._encode(torch.cat([start, *slots, end], 1), tokens)

        shares = self.settings.shared_prefix and encoder.causal_layers() is not None
        if tokens or not (shares and isinstance(encoder, CausalEncoder)):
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
        shifts: Sequence[Tensor] | None,
        top_layers: int,
        adapters: str | None = None,
        tokens: int = 0,
    ) -> Tensor:
        """Encode tokenised texts, moving each one's tokens by (L, D) `shifts` below the top layers.

        The layers underneath never change, so their outputs are kept. A shift is in units of its
        token's root mean square.
        """
        encoder = self._staged
        self._lower = lower = self._lower or LowerLayers(encoder, self.weights)
        first, room = len(encoder.opening), encoder.max_tokens - len(encoder.closing)
        depth, padding = max(len(encoder.layers()) - top_layers, 0), encoder.tokenizer.pad_token_id

        def encode(block: list[int]) -> Tensor:
            framed = [[*encoder.opening, *ids[i]][:room] + encoder.closing for i in block]
            sizes = [encoder.padded_length(max(len(text), tokens)) for text in framed]
            texts = [(*t, *[padding] * (n - len(t))) for t, n in zip(framed, sizes, strict=True)]
            with self._using(adapters):
                hidden = lower(texts, depth)
                if shifts is not None:
                    own = (shifts[i][: room - first] for i in block)
                    moves = [pad(s, (0, 0, first, hidden.shape[1] - first - len(s))) for s in own]
                    hidden = hidden + torch.stack(moves) * hidden.square().mean(2, True).sqrt()
                hidden = encoder.run(hidden, slice(depth, -1))
                return self._read(hidden, [len(text) for text in framed], tokens)

        return self._in_blocks(encode, list(chunks(range(len(ids)), self.settings.block_size)))

    def _in_blocks(self, encode: Callable[[Any], Tensor], blocks: Sequence[Any]) -> Tensor:
        if sum(map(len, blocks)) > self.settings.block_size and torch.is_grad_enabled():
            features = torch.cat([checkpoint(encode, b, use_reentrant=False) for b in blocks])
        else:
            features = torch.cat([encode(block) for block in blocks])
        return features.to(torch.promote_types(features.dtype, torch.float32))
