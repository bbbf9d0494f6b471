"""Where tensors live, and how several processes share work."""

import os
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor

from pairsight.core.errors import InputError

Value = TypeVar("Value")
Precision = Literal["auto", "fp32", "bf16", "fp16"]
# Processes wait while one downloads a model, fills a cold cache or calibrates, which can take far
# longer than PyTorch allows by default: 10 minutes with NCCL, and 30 with gloo.
_LONGEST_WAIT = timedelta(hours=24)


def pick_device(name: str = "auto") -> torch.device:
    """Resolve "auto" to CUDA, MPS or the CPU, and refuse a device that is not there."""
    if name == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"The device {name!r} is not available here. Use auto, cpu, cuda or mps."
        ) from error


class Workers:
    """This process and its peers. Without peers, every collective step is a no-op."""

    def __init__(self, device: str = "auto", precision: Precision = "auto", join: bool = False):
        """With `join`, cooperate with the processes that `torchrun` or `accelerate` started."""
        self.device, self.rank, self.count = pick_device(device), 0, 1
        self._accelerator: Any = None
        if join and int(os.environ.get("WORLD_SIZE", "1")) > 1:
            from accelerate import Accelerator, InitProcessGroupKwargs

            group = InitProcessGroupKwargs(timeout=_LONGEST_WAIT)
            self._accelerator = Accelerator(cpu=self.device.type != "cuda", kwargs_handlers=[group])
            self.device = self._accelerator.device
            self.rank = self._accelerator.process_index
            self.count = self._accelerator.num_processes
        if precision == "auto":
            precision = "fp32"
            if self.device.type == "cuda":
                precision = "bf16" if torch.cuda.is_bf16_supported(False) else "fp16"
        self.precision = precision

    @property
    def is_main(self) -> bool:
        """Whether this is the one process that writes the run folder."""
        return self.rank == 0

    def autocast(self) -> AbstractContextManager[Any]:
        """Run the towers at the chosen precision."""
        if self.precision == "fp32":
            return nullcontext()
        dtype = torch.bfloat16 if self.precision == "bf16" else torch.float16
        return torch.autocast(self.device.type, dtype)

    def send(self, tensor: Tensor) -> Tensor:
        """Move a batch to the device."""
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def share(self, total: int) -> slice:
        """Return this process's part of `total` items. Parts are in rank order."""
        return slice(total * self.rank // self.count, total * (self.rank + 1) // self.count)

    def collect(self, value: Value) -> list[Value]:
        """Return every process's value, in rank order. This also waits for them all."""
        if self.count == 1:
            return [value]
        from accelerate.utils import gather_object

        return list(gather_object([value]))

    def total(self, tensor: Tensor) -> Tensor:
        """Sum a tensor over the processes."""
        return tensor if self.count == 1 else self._accelerator.reduce(tensor, "sum")

    def assemble(self, part: Tensor, total: int) -> Tensor:
        """Join every process's `share` of rows. Gradients reach this process's rows only."""
        if self.count == 1:
            return part
        own = self.share(total)
        whole = part.new_zeros((total, *part.shape[1:]))
        whole[own] = part.detach()
        whole = self.total(whole)
        return torch.cat([whole[: own.start], part, whole[own.stop :]])
