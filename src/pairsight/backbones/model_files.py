"""Which files make up a saved model, and which of them a folder lacks."""

import json
from pathlib import Path

WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")
SHARD_INDEX = ".index.json"
_WEIGHT_NAMES = ("model.safetensors", "pytorch_model.bin")
_IMAGE_KEYS = {"vision_config", "image_size", "num_channels"}
_PROCESSORS = (["preprocessor_config.json"], ["processor_config.json"])
_VOCABULARIES = (["tokenizer.json"], ["vocab.json", "merges.txt"], ["vocab.txt"], ["*.model"])


def weight_files(folder: Path) -> list[Path]:
    """List the files of the first weight format that is present."""
    for pattern in WEIGHT_PATTERNS:
        if files := sorted(folder.glob(pattern)):
            return files
    return []


def has_all_weights(folder: Path) -> bool:
    """Whether the weights that transformers would pick are there, with every shard."""
    for name in _WEIGHT_NAMES:
        if (folder / name).is_file():
            return True
        if (index := folder / (name + SHARD_INDEX)).is_file():
            shards = json.loads(index.read_bytes())["weight_map"].values()
            return all((folder / shard).is_file() for shard in set(shards))
    return False


def readers(folder: Path) -> dict[str, bool]:
    """Say whether the model has its "image processor" and its "tokenizer", if it needs them."""

    def has_any(choices: tuple[list[str], ...]) -> bool:
        return any(
            all(any(path.is_file() for path in folder.glob(name)) for name in names)
            for names in choices
        )

    config = json.loads((folder / "config.json").read_bytes())
    if is_timm(config):
        return {}
    found = {}
    if _IMAGE_KEYS & config.keys():
        found["image processor"] = has_any(_PROCESSORS)
    # Some image models, such as BEiT, have a vocabulary of patches.
    if "text_config" in config or ("vocab_size" in config and not found):
        found["tokenizer"] = has_any(_VOCABULARIES)
    return found


def is_timm(config: dict[str, object]) -> bool:
    """Whether a `config.json` was written by timm, which keeps the preprocessing in it."""
    return "model_type" not in config or "pretrained_cfg" in config
