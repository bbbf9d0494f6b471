"""Tiny image models of the less usual families, each saved with its own kind of processor."""

import json

import torch
from tiny_models import LAYERS

VIT = LAYERS | {"image_size": 32, "patch_size": 8}
_CONVNEXT = {"hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4, "layer_scale_init_value": 0.5}
_MOBILE = {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 6 + [16], "image_size": 64}
_EFFICIENT = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
_NAFLEX = LAYERS | {"patch_size": 8, "num_patches": 16}
_NO_WORDS = {"vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1}
_SQUARE = {"size": {"height": 32, "width": 32}}
_PATCHES = {"patch_size": 8, "max_num_patches": 16}

TRANSFORMERS = {
    "naflex": ("siglip2_vision_model", _NAFLEX, "Siglip2", _PATCHES),
    "naflex-dual": (
        "siglip2",
        {"vision_config": _NAFLEX, "text_config": LAYERS | _NO_WORDS},
        "Siglip2",
        _PATCHES,
    ),
    "dinov3": ("dinov3_vit", VIT | {"num_register_tokens": 2}, "DINOv3ViT", _SQUARE),
    "dinov3-convnext": ("dinov3_convnext", _CONVNEXT, "DINOv3ViT", _SQUARE),
    "mae": ("vit_mae", VIT, "ViT", _SQUARE),
    "convnext": ("convnext", _CONVNEXT, "ConvNext", {"size": 56}),
    "convnext-384": ("convnextv2", _CONVNEXT, "ConvNext", {"size": 384}),
    "efficientnet": (
        "efficientnet",
        _EFFICIENT,
        "EfficientNet",
        {"size": 48, "resample": 0},
    ),
    "efficientnet-offset": (
        "efficientnet",
        _EFFICIENT,
        "EfficientNet",
        {"size": 48, "rescale_offset": True, "rescale_factor": 1 / 127.5, "include_top": False},
    ),
    "deit": ("deit", VIT, "DeiT", {"size": 40, "crop_size": 32}),
    "mobilevit": (
        "mobilevit",
        _MOBILE,
        "MobileViT",
        {"size": 72, "crop_size": 64},
    ),
    "levit": ("resnet", RESNET, "Levit", {"size": 56, "crop_size": 56}),
    "poolformer": ("poolformer", _CONVNEXT, "PoolFormer", {"size": 54, "crop_size": 54}),
}
TIMM_VIT = {"img_size": 64, "embed_dim": 16, "depth": 2, "num_heads": 2}
TIMM = {
    "timm-hybrid": ("vit_tiny_r_s16_p8_224", TIMM_VIT, {}),
    "timm-squash": ("test_resnet", {}, {"crop_mode": "squash", "crop_pct": 0.8}),
}


def save_transformers(folder, kind, options, processor, settings):
    import transformers

    config = transformers.AutoConfig.for_model(kind, **options)
    model = transformers.AutoModel.from_config(config)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.reset_parameters()
        elif isinstance(module, torch.nn.Conv2d):
            # Otherwise a photo fades to nothing in the deep convolutional models.
            torch.nn.init.kaiming_normal_(module.weight)
    model.save_pretrained(folder)
    settings = {"image_processor_type": f"{processor}ImageProcessor", **settings}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))


def save_timm(folder, architecture, options, settings):
    import timm
    from safetensors.torch import save_file

    model = timm.create_model(architecture, **options)
    save_file(model.state_dict(), folder / "model.safetensors")
    published = {**model.pretrained_cfg, "input_size": [3, 64, 64], **settings}
    config = {"architecture": architecture, "model_args": options, "pretrained_cfg": published}
    (folder / "config.json").write_text(json.dumps(config))


def saved(root, name):
    """Return a model's folder, saving the model on first use."""
    if not (folder := root / name).exists():
        folder.mkdir()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            if name in TIMM:
                save_timm(folder, *TIMM[name])
            else:
                save_transformers(folder, *TRANSFORMERS[name])
    return folder
