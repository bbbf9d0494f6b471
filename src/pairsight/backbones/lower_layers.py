"""Keeping what a text tower's lower layers make of each text, while only its top is learned."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pairsight.backbones.text_encoders import StagedEncoder
from pairsight.backbones.weights import Weights
from pairsight.core.parallel import chunks

Text = tuple[int, ...]
_MOST_KEPT = 4096
"""800 MB at SigLIP's base size. Further texts run through every layer each time."""
_TEXTS_PER_PASS = 16
_latest: dict[Hashable, dict[Text, Tensor]] = {}
"""One store outlives its tower, as a run is often loaded again, or followed by one like it."""


class LowerLayers:
    """Runs a frozen model's first layers once for each text. The outputs are kept on the CPU."""

    def __init__(self, encoder: StagedEncoder, weights: Weights) -> None:
        self._encoder, self._weights = encoder, weights
        self._stores: dict[Hashable, dict[Text, Tensor]] = {}

    def _store(self, depth: int) -> dict[Text, Tensor]:
        table = self._encoder.positions()
        kind = table.device.type
        reduced = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
        key = self._weights, depth, kind, table.dtype, reduced
        if key not in self._stores:
            inherited = _latest.get(key, {})
            # Another run's texts must leave room for those that this one trains on.
            self._stores[key] = inherited if len(inherited) <= _MOST_KEPT // 2 else {}
            _latest.clear()
            _latest[key] = self._stores[key]
        return self._stores[key]

    @torch.no_grad()
    def __call__(self, texts: Sequence[Text], depth: int) -> Tensor:
        """Return the (B, L, D) outputs of `depth` layers. Zeros follow a shorter text."""
        encoder, kept = self._encoder, self._store(depth)
        found = {text: kept.get(text) for text in texts}
        missing = defaultdict(list)
        for text in (text for text, hidden in found.items() if hidden is None):
            missing[len(text)].append(text)
        for block in (b for same in missing.values() for b in chunks(same, _TEXTS_PER_PASS)):
            outputs = encoder.run(encoder.start(encoder.embed(block)), slice(depth)).cpu()
            found |= zip(block, outputs, strict=True)
            if len(kept) < _MOST_KEPT:
                kept.update(zip(block, outputs, strict=True))
        rows = [hidden for text in texts if (hidden := found[text]) is not None]
        return pad_sequence(rows, batch_first=True).to(encoder.positions().device)
