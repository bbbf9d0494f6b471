"""A dual encoder's vectors for plain prompts, each computed once and then cached."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import normalize

from pairsight.backbones.image_tower import ImageTower
from pairsight.backbones.settings import TextSettings
from pairsight.backbones.text_tower import TextTower
from pairsight.backbones.weights import Weights
from pairsight.core.batch import EncodedPrompts
from pairsight.core.console import progress, say
from pairsight.core.errors import PairsightError
from pairsight.core.files import DIGEST_BYTES
from pairsight.core.parallel import chunks
from pairsight.features.cache import FeatureStore

_PER_PASS = 32


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).digest()[:DIGEST_BYTES]


class PromptCache:
    """Loads the text tower only for prompts that it has not met."""

    def __init__(self, weights: Weights, width: int, bf16: bool = False) -> None:
        """`bf16` is for a processor where that is native."""
        self._weights, self._bf16 = weights, bf16
        key = {"weights": weights.fingerprint, "config": weights.config, "tap": "prompts"}
        key |= {"engine": "bf16"} if bf16 else {}
        # A row ends with the logit's scale and bias, which would otherwise need the tower too.
        self._store = FeatureStore(weights.name, key, (width + 2,), "float32")

    @classmethod
    def beside(cls, tower: ImageTower) -> "PromptCache":
        """Return the cache of an image tower's own text tower."""
        return cls(tower.weights, tower.own_width, bf16=tower.engine == "bf16")

    def missing(self, prompts: Sequence[str]) -> list[str]:
        """Return the distinct prompts that are not cached."""
        distinct = list(dict.fromkeys(prompts))
        rows = self._store.find([_digest(prompt) for prompt in distinct])
        return [prompt for prompt, row in zip(distinct, rows, strict=True) if row < 0]

    @torch.no_grad()
    def encode(self, prompts: Sequence[str], device: torch.device) -> EncodedPrompts:
        """Return a vector for each prompt, on the CPU."""
        if missing := self.missing(prompts):
            say(f"Reading {len(missing):,} prompts with {self._weights.name}.")
            with torch.random.fork_rng(devices=[]):
                tower = TextTower(self._weights, TextSettings()).to(device)
            logit = torch.tensor([tower.encoder.logit_scale, tower.encoder.logit_bias])
            halving = torch.autocast("cpu", torch.bfloat16, enabled=self._bf16)
            with progress("Prompts", len(missing)) as advance, halving:
                for block in chunks(missing, _PER_PASS):
                    vectors = normalize(tower.encode_texts(block).float(), dim=1).cpu()
                    rows = torch.cat([vectors, logit.expand(len(block), -1)], 1)
                    self._store.append([_digest(prompt) for prompt in block], rows.numpy())
                    advance(len(block))
        places = self._store.find([_digest(prompt) for prompt in prompts])
        if (places < 0).any():
            raise PairsightError(
                f"{self._store.folder}: prompts were deleted as they were being read. Run again."
            )
        found = torch.from_numpy(np.array(self._store.values()[places]))
        return EncodedPrompts(found[:, :-2], *found[0, -2:].tolist())
