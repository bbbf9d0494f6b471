"""What is linked to what, in a graph given as pairs of nodes."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, depth_first_order

from pairsight.core.vocabulary import Indices

Edge = tuple[Hashable, Hashable]


def _numbered(edges: Iterable[Edge]) -> tuple[dict[Hashable, int], Indices]:
    numbers: dict[Hashable, int] = {}
    ends = [numbers.setdefault(node, len(numbers)) for edge in edges for node in edge]
    return numbers, np.array(ends, dtype=np.int64).reshape(-1, 2)


def _graph(ends: Indices, nodes: int) -> csr_array:
    return csr_array((np.ones(len(ends)), tuple(ends.T.astype(np.int32))), shape=(nodes, nodes))


def components(edges: Iterable[Edge]) -> dict[Hashable, int]:
    """Number the nodes so that those which a chain of edges links get one number."""
    numbers, ends = _numbered(edges)
    labels = connected_components(_graph(ends, len(numbers)), directed=False)[1]
    return dict(zip(numbers, labels.tolist(), strict=True))


def on_a_cycle(edges: Sequence[Edge]) -> list[bool]:
    """Mark each of some distinct edges whose ends a chain of the others links too."""
    if not edges:
        return []
    numbers, ends = _numbered(edges)
    nodes = len(numbers)
    # Stringing the components together adds no cycle, and lets one search reach them all.
    labels = connected_components(_graph(ends, nodes), directed=False)[1]
    firsts = np.unique(labels, return_index=True)[1]
    joined = np.concatenate([ends, np.stack([firsts[:-1], firsts[1:]], axis=1)])
    order, parents = depth_first_order(_graph(joined, nodes), 0, directed=False)
    # With the search's own edges pointing down and the rest up, every cycle can be walked round.
    downward = np.take_along_axis(ends, np.argsort(order)[ends].argsort(axis=1), axis=1)
    in_tree = parents[downward[:, 1]] == downward[:, 0]
    directed = np.where(in_tree[:, None], downward, downward[:, ::-1])
    rings = connected_components(_graph(directed, nodes), connection="strong")[1]
    return (rings[ends[:, 0]] == rings[ends[:, 1]]).tolist()
