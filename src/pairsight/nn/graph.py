"""CGE's graph convolutions over attributes, objects and pairs."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pairsight.nn.concepts import ConceptTables
from pairsight.nn.heads import Dropout


class CompositionGraph(nn.Module):
    """Two layers, each the weighted mean of a node and its neighbours followed by a linear map.

    A pair is linked to its attribute and its object, and they to each other. A pair's output
    needs only those two neighbours, so one that is not in the graph can be read from it too.
    """

    pairs: Tensor

    def __init__(
        self,
        words: ConceptTables,
        pairs: Tensor,
        hidden: int,
        outputs: int,
        dropout: tuple[float, float],
    ) -> None:
        super().__init__()
        self.words = words
        self.first = nn.Linear(words.attributes.shape[1], hidden)
        self.second = nn.Linear(hidden, outputs)
        self.drop_inputs, self.drop_hidden = map(Dropout, dropout)
        self.register_buffer("pairs", pairs, persistent=False)

    def _means(self, nodes: list[Tensor], pair_nodes: Tensor, weights: Tensor) -> list[Tensor]:
        means = []
        for own in (0, 1):
            targets, others = self.pairs[:, own], self.pairs[:, 1 - own]
            messages = weights[:, None] * (pair_nodes + nodes[1 - own][others])
            total = weights.new_ones(len(nodes[own])).index_add(0, targets, 2 * weights)
            means.append(nodes[own].index_add(0, targets, messages) / total[:, None])
        return means

    def _pair_inputs(self, pairs: Tensor) -> Tensor:
        return self.drop_inputs(self.words(pairs).unflatten(1, (2, -1)).mean(1))

    def _pair_hidden(self, state: dict[str, Tensor], pairs: Tensor) -> Tensor:
        around = state["attribute inputs"][pairs[:, 0]] + state["object inputs"][pairs[:, 1]]
        return self.drop_hidden(self.first((self._pair_inputs(pairs) + around) / 3).relu())

    def propagate(self, weights: Tensor) -> dict[str, Tensor]:
        """Run the first layer for the attributes and objects, given a weight per listed pair."""
        inputs = [self.drop_inputs(table) for table in (self.words.attributes, self.words.objects)]
        means = self._means(inputs, self._pair_inputs(self.pairs), weights)
        hidden = [self.drop_hidden(self.first(mean).relu()) for mean in means]
        names = ("attribute inputs", "object inputs", "attribute hidden", "object hidden")
        return dict(zip(names, inputs + hidden, strict=True))

    def pair_outputs(self, state: dict[str, Tensor], pairs: Tensor) -> Tensor:
        """Return unit prototypes for any pairs."""
        around = state["attribute hidden"][pairs[:, 0]] + state["object hidden"][pairs[:, 1]]
        return normalize(self.second((self._pair_hidden(state, pairs) + around) / 3), dim=1)

    @torch.no_grad()
    def primitive_outputs(self, weights: Tensor) -> list[Tensor]:
        """Return the attributes' and the objects' outputs."""
        state = self.propagate(weights)
        hidden = [state["attribute hidden"], state["object hidden"]]
        means = self._means(hidden, self._pair_hidden(state, self.pairs), weights)
        return [self.second(mean) for mean in means]
