"""Making an image model's top blocks trainable."""

from torch import nn

from pairsight.backbones.adapters import AdapterSets, ParallelAdapters
from pairsight.backbones.image_encoders import ImageEncoder
from pairsight.backbones.settings import BackboneSettings
from pairsight.core.errors import InputError


def unfreeze(
    encoder: ImageEncoder, settings: BackboneSettings, frozen_depth: int, width: int
) -> AdapterSets | None:
    """Tune the blocks above `frozen_depth` as the settings ask, and return any adapters."""
    top = encoder.blocks()[frozen_depth:]
    if settings.tune == "weights":
        for module in top if frozen_depth else [encoder]:
            module.requires_grad_(True)
    if settings.tune != "adapters":
        return None
    sites = [site for block in top for site in encoder.adapter_sites(block)]
    if not sites:
        raise InputError(
            f"{settings.name} has no place for adapters, which need CLIP, SigLIP, "
            "DINOv2 or a plain ViT. Set backbone.tune=weights or backbone.tune=none."
        )
    if settings.adapter_placement == "serial":
        return AdapterSets(sites, ["image"], width, settings.adapter_reduction)
    norms = [m for block in top for m in block.children() if isinstance(m, nn.LayerNorm)]
    return ParallelAdapters(sites, norms, width, settings.adapter_reduction)
