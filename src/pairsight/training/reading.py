"""Having the backbone's own text tower read the prompts that a method lists."""

from dataclasses import replace

from pairsight.features.prompts import PromptCache
from pairsight.model.network import Network

_OPERATIONS_PER_PROMPT = 11e9
"""SigLIP's base size, which is dearer than CLIP's towers."""


def _cache(network: Network) -> PromptCache:
    return PromptCache(network.tower.weights, network.tower.own_width)


def _all_prompts(network: Network) -> list[str]:
    return [prompt for method in network.methods for prompt in method.list_prompts()]


def reading_work(network: Network) -> float:
    """Estimate the operations for the prompts that are not cached."""
    prompts = _all_prompts(network)
    return _OPERATIONS_PER_PROMPT * len(_cache(network).missing(prompts)) if prompts else 0.0


def show_prompts(network: Network) -> None:
    """Give each method the vectors of its prompts, which are read together."""
    if prompts := _all_prompts(network):
        encoded = _cache(network).encode(prompts, network.device)
        parts = encoded.vectors.split([len(method.list_prompts()) for method in network.methods])
        for method, vectors in zip(network.methods, parts, strict=True):
            method.note_prompts(replace(encoded, vectors=vectors))
