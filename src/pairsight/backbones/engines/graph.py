"""Plain transformer blocks as an OpenVINO graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pairsight.backbones.engines.runtime import import_openvino
from pairsight.backbones.plain_blocks import PlainBlock

Node = Any


class _Builder:
    def __init__(self, int8: bool) -> None:
        self.op, self._int8 = import_openvino().opset15, int8

    def constant(self, values: Tensor) -> Node:
        return self.op.constant(values.detach().contiguous().numpy(), shared_memory=True)

    def _weights(self, weight: Tensor) -> Node:
        if not self._int8:
            return self.constant(weight)
        # On this pattern, OpenVINO quantises the activations as it runs.
        step = weight.abs().amax(1, keepdim=True).clamp_min(1e-12) / 127
        levels = self.constant((weight / step).round_().to(torch.int8))
        return self.op.multiply(self.op.convert(levels, "f32"), self.constant(step))

    def linear(self, x: Node, layer: nn.Linear, scale: Tensor | None = None) -> Node:
        weight = layer.weight if scale is None else scale[:, None] * layer.weight
        product = self.op.matmul(x, self._weights(weight), False, True)
        if layer.bias is None:
            return product
        bias = layer.bias if scale is None else scale * layer.bias
        return self.op.add(product, self.constant(bias[None, None]))

    def norm(self, x: Node, layer: nn.LayerNorm) -> Node:
        unit = self.op.mvn(x, np.array([-1]), True, layer.eps, "inside_sqrt")
        gain, bias = (self.constant(part[None, None]) for part in (layer.weight, layer.bias))
        return self.op.add(self.op.multiply(unit, gain), bias)

    def attention(self, x: Node, block: PlainBlock, bias: Node | None) -> Node:
        op, swap, inner = self.op, np.array([0, 2, 1, 3]), block.attention[0].out_features
        by_head = np.array([0, 0, block.heads, inner // block.heads])
        queries, keys, values = (
            op.transpose(op.reshape(self.linear(x, layer), by_head, True), swap)
            for layer in block.attention[:3]
        )
        mixed = op.scaled_dot_product_attention(queries, keys, values, bias)
        return op.reshape(op.transpose(mixed, swap), np.array([0, 0, inner]), True)

    def activation(self, x: Node, name: str) -> Node:
        if name == "quick_gelu":
            return self.op.swish(x, np.float32(1.702))
        return self.op.gelu(x, {"gelu": "erf", "gelu_pytorch_tanh": "tanh"}[name])

    def block(self, x: Node, block: PlainBlock, bias: Node | None) -> Node:
        scales = block.scales or (None, None)
        mixed = self.attention(self.norm(x, block.norms[0]), block, bias)
        x = self.op.add(x, self.linear(mixed, block.attention[3], scales[0]))
        inner = self.linear(self.norm(x, block.norms[1]), block.mlp[0])
        inner = self.activation(inner, block.activation)
        return self.op.add(x, self.linear(inner, block.mlp[1], scales[1]))


def blocks_graph(blocks: Sequence[PlainBlock], int8: bool, biased: bool) -> Any:
    """Return a model from (B, N, D) tokens, and any attention bias, to each block's output."""
    builder, width = _Builder(int8), len(blocks[0].norms[0].weight)
    inputs = [builder.op.parameter([-1, -1, width], np.float32)]
    bias = builder.op.parameter([-1, 1, 1, -1], np.float32) if biased else None
    hidden, outputs = inputs[0], []
    for block in blocks:
        outputs.append(hidden := builder.block(hidden, block, bias))
    return import_openvino().Model(outputs, inputs if bias is None else [*inputs, bias])
