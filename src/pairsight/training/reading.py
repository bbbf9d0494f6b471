"""Having the backbone's own text tower read the prompts that a method lists."""

from dataclasses import replace

from pairsight.features.prompts import PromptCache
from pairsight.model.network import Network

_TOKENS = 64
"""SigLIP pads every prompt to this, and its text tower is the size of its image tower."""
_BF16_GAIN = 3.0


def _all_prompts(network: Network) -> list[str]:
    return [prompt for method in network.methods for prompt in method.list_prompts()]


def reading_work(network: Network) -> float:
    """Estimate the float32 operations that the prompts that are not cached are worth."""
    if not (prompts := _all_prompts(network)):
        return 0.0
    weights = sum(p.numel() for b in network.tower.encoder.blocks() for p in b.parameters())
    work = 2 * weights * _TOKENS * len(PromptCache.beside(network.tower).missing(prompts))
    return work / _BF16_GAIN if network.tower.engine == "bf16" else work


def show_prompts(network: Network) -> None:
    """Give each method the vectors of its prompts, which are read together."""
    if prompts := _all_prompts(network):
        encoded = PromptCache.beside(network.tower).encode(prompts, network.device)
        parts = encoded.vectors.split([len(method.list_prompts()) for method in network.methods])
        for method, vectors in zip(network.methods, parts, strict=True):
            method.note_prompts(replace(encoded, vectors=vectors))
