"""timm's image models. ResNets and plain or hybrid ViTs run block by block, the rest whole."""

import re
from typing import Any

from torch import Tensor, nn

from pairsight.backbones.image_stages import ImageEncoder
from pairsight.backbones.model_files import weight_files
from pairsight.backbones.weights import Weights, unloadable
from pairsight.core.errors import first_line


class _Timm(ImageEncoder):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.takes_any_size = not model.pretrained_cfg.get("fixed_input_size", False)

    def run(self, block: Any, hidden: Tensor) -> Tensor:
        return block.forward_features(hidden) if block is self.model else block(hidden)

    def tokens(self, hidden: Tensor) -> Tensor:
        if getattr(self.model, "output_fmt", None) == "NHWC":
            return hidden.flatten(1, 2)
        return super().tokens(hidden)

    def pooled(self, hidden: Tensor) -> Tensor:
        return self.model.forward_head(hidden, pre_logits=True)


class _TimmResNet(_Timm):
    def blocks(self) -> list[nn.Module]:
        return [self.model.layer1, self.model.layer2, self.model.layer3, self.model.layer4]

    def stem(self, pixels: Tensor) -> Tensor:
        model = self.model
        return model.maxpool(model.act1(model.bn1(model.conv1(pixels))))


class _TimmViT(_Timm):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        # A hybrid cuts its patches from a convolutional map, so they span more than `patch_size`.
        self.stride, self.class_tokens = model.patch_embed.feat_ratio(), model.num_prefix_tokens
        self.takes_any_size = True

    def blocks(self) -> list[nn.Module]:
        return list(self.model.blocks)

    def adapter_sites(self, block: Any) -> list[nn.Module]:
        return [block.ls1, block.ls2] if hasattr(block, "ls1") else []

    def stem(self, pixels: Tensor) -> Tensor:
        return self.model.norm_pre(self.model._pos_embed(self.model.patch_embed(pixels)))

    def tokens(self, hidden: Tensor) -> Tensor:
        return self.model.norm(hidden)

    def pooled(self, hidden: Tensor) -> Tensor:
        return super().pooled(self.tokens(hidden))


def load_timm_encoder(weights: Weights) -> ImageEncoder:
    """Return the frozen model, without its classifier."""
    import timm
    from timm.models import ResNet, VisionTransformer

    source, loading = f"local-dir:{weights.folder}", dict[str, Any](pretrained=True)
    if re.match(r"vit_\w+_resnet", str(weights.config.get("architecture"))):
        # With `pretrained`, these hybrids download a ResNet that their own weights then replace.
        loading = {"checkpoint_path": weight_files(weights.folder)[0]}
    try:
        model: Any = timm.create_model(source, **loading)
        kind: type[ImageEncoder] = _TimmResNet if type(model) is ResNet else _Timm
        if type(model) is VisionTransformer:
            model = timm.create_model(source, **loading, dynamic_img_size=True)
            kind = _TimmViT
    except Exception as error:  # Damaged files surface as many types.
        raise unloadable(weights, first_line(error)) from error
    model.reset_classifier(0)
    return kind(model.eval().requires_grad_(False))
