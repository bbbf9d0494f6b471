"""Reading a stored mix by its terms' names, so that a method can gain terms or reorder them."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from pairsight.core.errors import InputError


def arranged_mix(
    stored: Mapping[str, float], terms: Sequence[str], otherwise: Tensor, source: object
) -> Tensor:
    """Return the stored weights in the order of `terms`, and `otherwise`'s where there are none."""
    if lost := [term for term, weight in stored.items() if weight and term not in terms]:
        raise InputError(
            f"{source}: its mix uses the term {lost[0]!r}, which the method no longer has. "
            "Restore the method's code, or train again with --overwrite."
        )
    defaults = zip(terms, otherwise.tolist(), strict=True)
    return otherwise.new_tensor([stored.get(term, default) for term, default in defaults])
