"""The optimiser and its schedule."""

import math

import torch
from torch import nn

from pairsight.backbones.text_tower import TextTower
from pairsight.model.network import Network
from pairsight.recipes.schema import TrainingSettings


def build_optimiser(network: Network, settings: TrainingSettings) -> torch.optim.Optimizer | None:
    """Return an optimiser with a group per learning rate, or None if nothing is trained."""
    rates = {id(p): settings.backbone_learning_rate for p in network.tower.parameters()}
    for module in network.method.modules():
        if isinstance(module, TextTower):
            rates |= {id(p): settings.text_learning_rate for p in module.parameters()}
    for prefix, scale in network.method.rate_scales:
        named = (item for method in network.methods for item in method.named_parameters())
        scaled = (p for name, p in named if f"{name}.".startswith(f"{prefix}."))
        rates |= {id(p): scale * settings.learning_rate for p in scaled}
    groups: dict[float, list[nn.Parameter]] = {}
    for parameter in network.parameters():
        if parameter.requires_grad:
            rate = rates.get(id(parameter)) or settings.learning_rate
            groups.setdefault(rate, []).append(parameter)
    if not groups:
        return None
    listed = [{"params": members, "lr": rate, "peak_lr": rate} for rate, members in groups.items()]
    if settings.optimiser == "sgd":
        # Fused SGD fills its momentum in the first step alone. It would keep unwritten memory if
        # fp16 skipped that step, and fail on a parameter whose first gradient comes later.
        return torch.optim.SGD(listed, momentum=0.9, weight_decay=settings.weight_decay)
    # The fused kernels walk memory in order, so a channels-last weight would be misread.
    dense = all(p.is_contiguous() for members in groups.values() for p in members)
    fused = dense and network.device.type in ("cpu", "cuda")
    kind = torch.optim.AdamW if settings.optimiser == "adamw" else torch.optim.Adam
    return kind(listed, weight_decay=settings.weight_decay, fused=fused)


def rate_factor(settings: TrainingSettings, step: int, total_steps: int) -> float:
    """Return the share of the peak learning rate at a step, counted from 0."""
    warm_up = settings.warm_up * total_steps
    if step + 1 < warm_up:
        return (step + 1) / warm_up
    if settings.schedule == "constant":
        epoch = step * settings.epochs // total_steps
        return 0.5 ** (epoch // settings.halve_every) if settings.halve_every else 1.0
    return (1 + math.cos(math.pi * max(step - warm_up, 0) / (total_steps - warm_up))) / 2
