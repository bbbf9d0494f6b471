"""Finding pretrained weights, and telling one set from another."""

import hashlib
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from pairsight.backbones.hub import snapshot
from pairsight.backbones.hub_errors import UnreachableModelError
from pairsight.backbones.model_files import weight_files
from pairsight.core.errors import InputError, first_line
from pairsight.core.files import file_digest

__all__ = [
    "Pretrained",
    "UnreachableModelError",
    "Weights",
    "find_weights",
    "load_transformers_model",
    "quiet_transformers",
    "trained_state",
    "unloadable",
]
_QUIET = threading.RLock()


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


@cache
def _remembered_digest(path: Path, version: tuple[int, ...]) -> bytes:
    return file_digest(path)


def _digest(path: Path) -> bytes:
    """Hash a file once for as long as it stays unchanged."""
    stat = path.stat()
    # Copying tools restore the time of modification, but none can restore `st_ctime`.
    return _remembered_digest(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


def find_weights(name: str, revision: str | None = None) -> Weights:
    """Locate a local model folder, or download a model from the hub once."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        folder = folder.resolve()
        name, revision = str(folder), None
    elif folder.is_absolute() or name.startswith("."):
        raise InputError(f"{name}: no such model folder. Give an existing folder or a hub name.")
    else:
        folder = snapshot(name, revision)
        revision = folder.name
    files = weight_files(folder)
    if not files:
        raise InputError(
            f"{name}: holds no model.safetensors or pytorch_model.bin. "
            "Give a model saved by transformers or timm."
        )
    fingerprint = hashlib.sha256(b"".join(map(_digest, files))).hexdigest()[:32]
    return Weights(name, folder, revision, fingerprint)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide transformers' reports and progress bars, then put the host's settings back."""
    from transformers import logging

    logger = logging.get_logger()
    # Without the lock, one thread could put back the settings that another had just made.
    with _QUIET:
        level = logger.level
        logger.setLevel(logging.ERROR)
        # `disable_progress_bar` would also overwrite the hub client's own switches.
        hook = logging.set_tqdm_hook(lambda _, items, options: logging.EmptyTqdm(*items, **options))
        try:
            yield
        finally:
            logging.set_tqdm_hook(hook)
            logger.setLevel(level)


@quiet_transformers()
def load_transformers_model(weights: Weights, for_images: bool = False) -> Any:
    """Load a model in float32, refusing one that would be left partly random."""
    import torch
    import transformers

    try:
        config = transformers.AutoConfig.from_pretrained(weights.folder, trust_remote_code=False)
        # SigLIP's image tower is a whole model, and can be a quarter of the weights.
        alone = for_images and config.model_type in ("siglip", "siglip2")
        model, report = transformers.AutoModel.from_pretrained(
            weights.folder,
            config=config.vision_config if alone else config,
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,
            # Either would download native code from the hub: the first by default on a GPU, and
            # the second if config.json names flash attention. None picks PyTorch's own.
            use_kernels=False,
            attn_implementation=None,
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
