"""Running an image model's frozen blocks, on the best engine at hand."""

from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import pairwise

from torch import Tensor

from pairsight.backbones.engines.choice import EXACT, choose_engine
from pairsight.backbones.engines.compiled import CompiledBlocks
from pairsight.backbones.image_stages import ImageEncoder
from pairsight.backbones.merging import Tokens, merge_steps
from pairsight.backbones.plain_blocks import PlainBlock
from pairsight.backbones.settings import Engine
from pairsight.core.console import say

_LEAST_WEIGHTS = 2_000_000
"""A smaller model takes longer to compile than "auto" could save."""


class FrozenBlocks:
    """The first `depth` blocks of an encoder, which count from 1."""

    def __init__(self, encoder: ImageEncoder, depth: int, asked: Engine) -> None:
        self._encoder, self._depth, self._asked = encoder, depth, asked
        self._compiled: dict[Engine, CompiledBlocks] = {}
        self._is_unannounced, self.merges = asked != EXACT, False

    @cached_property
    def _plain(self) -> list[PlainBlock]:
        """The blocks, or none unless all are of the usual kind."""
        blocks = list(map(self._encoder.plain_block, self._encoder.blocks()[: self._depth]))
        return [block for block in blocks if block] if all(blocks) else []

    @cached_property
    def gains_from_engines(self) -> bool:
        """Whether the blocks are of a kind and a size that other engines run faster."""
        weights = sum(layer.weight.numel() for b in self._plain for layer in (*b.attention, *b.mlp))
        return weights >= _LEAST_WEIGHTS

    def engine(self, device: str) -> Engine:
        """Return the engine that runs the blocks on a kind of device."""
        can = self.gains_from_engines if self._asked == "auto" else bool(self._plain)
        return choose_engine(self._asked, device, self._encoder.takes_int8) if can else EXACT

    def describe(self, device: str) -> str:
        """Say which engine that is, and why it is not one that was asked for."""
        engine = self.engine(device)
        line = f"the {engine} engine ({'PyTorch' if engine == EXACT else 'OpenVINO'})"
        if self._asked not in ("auto", engine):
            line += f", as this {'machine' if self._plain else 'backbone'} has no {self._asked} one"
        return f"{line}, merging similar patches" if self.merges else line

    def _run_plainly(
        self, numbers: range, hidden: Tensor, bias: Tensor | None, wanted: Collection[int]
    ) -> dict[int, Tensor]:
        outputs, blocks = {}, self._encoder.blocks()
        for number in numbers:
            block = blocks[number - 1]
            hidden = self._encoder.run(block, hidden) if bias is None else block(hidden, bias)
            if number in wanted:
                outputs[number] = hidden
        return outputs

    def outputs(
        self, hidden: Tensor, wanted: Collection[int], plainly: bool = False
    ) -> Iterator[tuple[int, Tensor]]:
        """Yield the wanted blocks' outputs, from the stem's. `plainly` keeps to PyTorch."""
        run, last, device = self._run_plainly, max(wanted), hidden.device.type
        if not plainly and (engine := self.engine(device)) != EXACT:
            if engine not in self._compiled:
                self._compiled[engine] = CompiledBlocks(self._plain, engine)
            run = self._compiled[engine].run
        if not plainly and self._is_unannounced:
            self._is_unannounced = False
            say(f"The backbone runs on {self.describe(device)}.")
        steps = merge_steps(len(self._encoder.blocks())) if self.merges else {}
        tokens = Tokens(hidden)
        for start, end in pairwise([0, *(k for k in steps if k < min(last, self._depth)), last]):
            if start:
                tokens = tokens.merged(self._plain[start].norms[0], steps[start])
            numbers = range(start + 1, end + 1)
            own = [k for k in numbers if k in wanted or k == end]
            for number, values in run(numbers, tokens.values, tokens.attention_bias, own).items():
                tokens = Tokens(values, tokens.sizes, tokens.owners)
                if number in wanted:
                    yield number, tokens.unmerged()
