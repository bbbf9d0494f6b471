"""Runs of frozen blocks, compiled by OpenVINO when they are first needed."""

import threading
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from pairsight.backbones.engines.graph import blocks_graph
from pairsight.backbones.engines.runtime import openvino_core
from pairsight.backbones.plain_blocks import PlainBlock
from pairsight.backbones.settings import Engine
from pairsight.core.errors import PairsightError, first_line

_INT8_GROUP = 128
"""A token's activations share one scale in groups of this many, which confines an outlier."""


class CompiledBlocks:
    """One engine's form of a model's blocks, which count from 1. Threads can share it."""

    def __init__(self, blocks: Sequence[PlainBlock], engine: Engine) -> None:
        self._blocks, self._engine = blocks, engine
        self._requests: dict[tuple[range, bool], Any] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy compiles for itself."""
        return CompiledBlocks, (self._blocks, self._engine)

    def _compile(self, numbers: range, biased: bool) -> Any:
        blocks = [self._blocks[number - 1] for number in numbers]
        options = {
            "INFERENCE_PRECISION_HINT": "bf16" if self._engine == "bf16" else "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": _INT8_GROUP,
            # So that OMP_NUM_THREADS bounds both, and two processes do not claim one core.
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "ENABLE_CPU_PINNING": False,
        }
        graph = blocks_graph(blocks, self._engine == "int8", biased)
        try:
            compiled = openvino_core().compile_model(graph, "CPU", options)
        except RuntimeError as error:
            raise PairsightError(
                f"OpenVINO cannot compile the backbone for its {self._engine} engine "
                f"({first_line(error)}). Pass --set backbone.engine=exact."
            ) from error
        return compiled.create_infer_request()

    def run(
        self, numbers: range, hidden: Tensor, bias: Tensor | None, wanted: Collection[int]
    ) -> dict[int, Tensor]:
        """Apply some blocks in turn, and return the wanted ones' outputs."""
        inputs = [x.float().contiguous().numpy() for x in (hidden, bias) if x is not None]
        key = numbers, bias is not None
        with self._lock:
            if key not in self._requests:
                self._requests[key] = self._compile(*key)
            outputs = self._requests[key].infer(inputs, share_inputs=True, share_outputs=True)
            return {k: torch.from_numpy(outputs[numbers.index(k)].copy()) for k in wanted}
