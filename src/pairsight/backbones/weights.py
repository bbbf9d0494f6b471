"""Finding pretrained weights, and telling one set from another."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from pairsight.core.console import say
from pairsight.core.errors import InputError, first_line
from pairsight.core.files import file_digest

_DESCRIPTIONS = ["*.json", "*.txt", "*.model"]
_WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")


@dataclass(frozen=True)
class Weights:
    """A pretrained model on disk."""

    name: str
    """A hub name, or the absolute path of a folder."""
    folder: Path
    revision: str | None
    fingerprint: str
    """A digest of the weight files."""

    @property
    def config(self) -> dict[str, Any]:
        """The model's `config.json`."""
        path = self.folder / "config.json"
        try:
            return dict(json.loads(path.read_text(encoding="utf-8")))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"{path}: cannot be read ({first_line(error)}). Save or download the model again."
            ) from error


class Pretrained(nn.Module):
    """A wrapper of downloaded weights. A run stores only those that it trains."""

    def frozen_names(self) -> set[str]:
        """Return the keys of `state_dict` that training leaves as downloaded."""
        trained: set[str] = set()
        for prefix, module in self.named_modules():
            own = dict(module.named_parameters(prefix, recurse=False))
            if any(parameter.requires_grad for parameter in own.values()):
                trained |= set(own) | set(dict(module.named_buffers(prefix, recurse=False)))
        return set(self.state_dict()) - trained


def trained_state(network: nn.Module) -> dict[str, Tensor]:
    """Return the `state_dict` without frozen pretrained tensors."""
    frozen = {
        f"{prefix}.{name}"
        for prefix, module in network.named_modules()
        if isinstance(module, Pretrained)
        for name in module.frozen_names()
    }
    return {name: value for name, value in network.state_dict().items() if name not in frozen}


def _weight_files(folder: Path) -> list[Path]:
    for pattern in _WEIGHT_PATTERNS:
        if files := sorted(folder.glob(pattern)):
            return files
    return []


def _snapshot(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    # The local copy comes first, so that a downloaded model never needs the network again.
    config = try_to_load_from_cache(name, "config.json", revision=revision)
    if isinstance(config, str) and _weight_files(Path(config).parent):
        return Path(config).parent
    say(f"Downloading {name} from the Hugging Face hub.")
    # Weights come last: their presence then means that the rest has arrived.
    folder = Path(snapshot_download(name, revision=revision, allow_patterns=_DESCRIPTIONS))
    for pattern in _WEIGHT_PATTERNS:
        snapshot_download(name, revision=revision, allow_patterns=[pattern])
        if _weight_files(folder):
            break
    return folder


def find_weights(name: str, revision: str | None = None) -> Weights:
    """Locate a local model folder, or download a model from the hub once."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        folder = folder.resolve()
        name, revision = str(folder), None
    elif folder.is_absolute() or name.startswith("."):
        raise InputError(f"{name}: no such model folder. Give an existing folder or a hub name.")
    else:
        try:
            folder = _snapshot(name, revision)
        except Exception as error:  # The hub's client raises its HTTP library's types too.
            raise InputError(
                f"{name}: neither a folder nor a model that the Hugging Face hub would give us "
                f"({first_line(error)}). Check the name (such as facebook/dinov2-small or "
                "timm/resnet18.a1_in1k) and the connection, or give a folder that holds the model."
            ) from error
        revision = folder.name
    files = _weight_files(folder)
    if not files:
        raise InputError(
            f"{name}: holds no model.safetensors or pytorch_model.bin. "
            "Give a model saved by transformers or timm."
        )
    fingerprint = hashlib.sha256(b"".join(map(file_digest, files))).hexdigest()[:32]
    return Weights(name, folder, revision, fingerprint)


def load_transformers_model(weights: Weights) -> Any:
    """Load a model in float32, refusing one that would be left partly random."""
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, report = transformers.AutoModel.from_pretrained(
            weights.folder, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
    except Exception as error:  # Damaged files surface as many types.
        raise unloadable(weights, first_line(error)) from error
    missing = sorted(report["missing_keys"])
    if any(key.startswith("pooler.") for key in missing):
        # Classifiers are saved without a pooler. Dropping it keeps random weights out of use.
        model.pooler = None
    if lacking := [key for key in missing if not key.startswith("pooler.")]:
        raise unloadable(weights, f"{len(lacking)} tensors are missing, such as {lacking[0]}")
    return model.eval().requires_grad_(False)


def unloadable(weights: Weights, cause: str) -> InputError:
    """Word the error for a model that cannot be loaded."""
    return InputError(
        f"{weights.name}: cannot be loaded ({cause}). "
        f"Save or download it again (it is in {weights.folder}), or choose another model."
    )
