import torch
from hypothesis import given
from hypothesis import strategies as st

from pairsight.nn.concepts import _whole_rows, add_products, sum_by_pair

GRID = torch.cartesian_prod(torch.arange(5), torch.arange(3))
runs = st.builds(lambda a, b: list(range(15))[a:b], st.integers(0, 15), st.integers(0, 15))


@given(runs | st.lists(st.integers(0, 14), max_size=9))
@torch.no_grad()
def test_any_pairs_get_the_values_of_a_plain_look_up(rows):
    torch.manual_seed(0)
    attributes, objects, pairs = torch.randn(4, 5), torch.randn(4, 3), GRID[rows]
    plain = attributes[:, pairs[:, 0]], objects[:, pairs[:, 1]]
    assert torch.equal(sum_by_pair(attributes, objects, pairs), plain[0] + plain[1])
    scores = torch.randn(4, len(pairs))
    expected = scores + plain[0] * plain[1]
    torch.testing.assert_close(add_products(scores, attributes, objects, pairs), expected)


@torch.no_grad()
def test_only_whole_attributes_in_order_take_the_fast_path():
    assert _whole_rows(GRID[3:12], 3) == slice(1, 4)
    assert _whole_rows(GRID[4:13], 3) is None
    assert _whole_rows(GRID[3:12].flip(0), 3) is None
