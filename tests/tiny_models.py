"""Tiny models with random weights, saved the way the hub's are."""

import json
import string

import torch

LETTERS = string.ascii_lowercase + string.digits + ".-"
LAYERS = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3}
LAYERS |= {"num_attention_heads": 2}


def _processor(folder):
    config = {
        "image_processor_type": "CLIPImageProcessor",
        "size": {"shortest_edge": 36},
        "crop_size": {"height": 32, "width": 32},
        "image_mean": [0.5, 0.45, 0.4],
        "image_std": [0.25, 0.26, 0.27],
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(config))


def save_clip(folder, text=LAYERS, vision=LAYERS, projection=24, image_size=32, patch_size=8):
    import transformers

    tokens = [
        *LETTERS,
        *(letter + "</w>" for letter in LETTERS),
        "<|startoftext|>",
        "<|endoftext|>",
    ]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    transformers.CLIPTokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
    ends = {"bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    config = transformers.CLIPConfig(
        text_config={**text, **ends, "vocab_size": len(tokens)},
        vision_config={**vision, "image_size": image_size, "patch_size": patch_size},
        projection_dim=projection,
    )
    transformers.CLIPModel(config).save_pretrained(folder)
    _processor(folder)


def _save_dual_siglip(generation):
    def save(folder):
        import transformers

        if generation == 1:
            import sentencepiece

            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter([" ".join(LETTERS)] * 5),
                model_prefix=str(folder / "spiece"),
                model_type="char",
                minloglevel=2,
            )
            tokenizer = transformers.SiglipTokenizer(str(folder / "spiece.model"))
        else:
            tokens = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "\u2581", *LETTERS]
            vocabulary = {token: number for number, token in enumerate(tokens)}
            tokenizer = transformers.GemmaTokenizer(
                vocab=vocabulary, merges=[], add_eos_token=True, padding_side="right"
            )
        tokenizer.save_pretrained(folder)
        ends = {"bos_token_id": None, "eos_token_id": None}
        config = transformers.SiglipConfig(
            text_config={**LAYERS, **ends, "vocab_size": len(tokenizer)},
            vision_config={**LAYERS, "image_size": 32, "patch_size": 8},
        )
        model = transformers.SiglipModel(config).requires_grad_(False)
        model.logit_scale.fill_(4.0)
        model.logit_bias.fill_(-9.0)
        model.save_pretrained(folder)
        size = {"height": 32, "width": 32}
        transformers.SiglipImageProcessor(size=size, resample=2).save_pretrained(folder)

    return save


def _save_vision(kind, **options):
    def save(folder):
        import transformers

        config = transformers.AutoConfig.for_model(kind, **options)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
        _processor(folder)

    return save


def _save_bert(folder):
    import transformers

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *("##" + c for c in LETTERS)]
    transformers.BertTokenizer(vocab={t: i for i, t in enumerate(tokens)}).save_pretrained(folder)
    config = transformers.BertConfig(**LAYERS, vocab_size=len(tokens), initializer_range=0.1)
    transformers.BertModel(config).save_pretrained(folder)


def _save_gpt2(folder):
    import transformers

    tokens = ["<|endoftext|>", "\u0120", *LETTERS]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
    sizes = {"n_embd": 32, "n_layer": 3, "n_head": 2, "initializer_range": 0.1}
    config = transformers.GPT2Config(
        **sizes, vocab_size=len(tokens), bos_token_id=0, eos_token_id=0
    )
    transformers.GPT2Model(config).save_pretrained(folder)


def _save_timm(architecture, **options):
    def save(folder):
        import timm
        from safetensors.torch import save_file

        model = timm.create_model(architecture, **options)
        save_file(model.state_dict(), folder / "model.safetensors")
        published = {**model.pretrained_cfg, "input_size": [3, 32, 32]}
        config = {"architecture": architecture, "model_args": options, "pretrained_cfg": published}
        (folder / "config.json").write_text(json.dumps(config))

    return save


_PATCHES = {"image_size": 32, "patch_size": 8}
_SAVERS = {
    "clip": save_clip,
    "dinov2": _save_vision("dinov2", **LAYERS, **_PATCHES, mlp_ratio=2),
    "vit": _save_vision("vit", **LAYERS, **_PATCHES),
    "siglip": _save_vision("siglip_vision_model", **LAYERS, **_PATCHES),
    "convnet": _save_vision("resnet", embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]),
    "timm-resnet": _save_timm("test_resnet"),
    "timm-vit": _save_timm("test_vit", img_size=32, patch_size=8, depth=3),
    "timm-other": _save_timm("test_convnext"),
    "bert": _save_bert,
    "gpt2": _save_gpt2,
}
IMAGE_MODELS = [name for name in _SAVERS if name not in ("bert", "gpt2")]
_SAVERS |= {"dual-siglip": _save_dual_siglip(1), "dual-siglip2": _save_dual_siglip(2)}


class Shelf:
    """Maps a name to a model's folder, saving the model on first use."""

    def __init__(self, root):
        self.root = root

    def __getitem__(self, name):
        folder = self.root / name
        if not folder.exists():
            folder.mkdir()
            with torch.random.fork_rng():
                torch.manual_seed(0)
                _SAVERS[name](folder)
        return str(folder)
