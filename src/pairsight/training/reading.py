"""Having the backbone's own text tower read the prompts that a method lists."""

from pairsight.features.prompts import PromptCache
from pairsight.model.network import Network

_OPERATIONS_PER_PROMPT = 11e9
"""SigLIP's base size, which is dearer than CLIP's towers."""


def _cache(network: Network) -> PromptCache:
    return PromptCache(network.tower.weights, network.tower.own_width)


def reading_work(network: Network) -> float:
    """Estimate the operations for the prompts that are not cached."""
    prompts = network.method.list_prompts()
    return _OPERATIONS_PER_PROMPT * len(_cache(network).missing(prompts)) if prompts else 0.0


def show_prompts(network: Network) -> None:
    """Give a method the vectors of its prompts."""
    if prompts := network.method.list_prompts():
        network.method.note_prompts(_cache(network).encode(prompts, network.device))
