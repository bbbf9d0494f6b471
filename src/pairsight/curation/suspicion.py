"""The odds that a photo's labels are wrong, from a model that never saw them.

A label is taken to be replaced, now and then, by any other of its column. The odds are then the
probability of all that it could have replaced, against that of the label itself. They use the
pair's probability, so a label that makes an unheard-of pair is doubted the more.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pairsight.core.layout import BLANK, ColumnLabels, Layout
from pairsight.scoring.fields import Fields

_SLIP = 0.025
"""The prior odds of one field being wrong."""
_LEAST = 1e-30


def _given_and_others(marked: Tensor) -> tuple[Tensor, Tensor]:
    """Weigh the names that a label allows, and those that it might have replaced."""
    given = (marked | ~marked.any(1, keepdim=True)).double()
    return given, (1 - given) * _SLIP / max(marked.shape[1] - 1, 1)


def _list_odds(probabilities: Tensor, marked: Tensor, complete: bool) -> Tensor:
    present = probabilities.double().clamp(1e-7, 1 - 1e-7)
    odds = torch.where(marked, (1 - present) / present, complete * present / (1 - present))
    return _SLIP * odds.mean(1) * marked.any(1)


def odds_of_a_slip(
    joints: Sequence[Tensor],
    fields: Fields,
    labels: Sequence[ColumnLabels],
    layout: Layout,
    lists_are_complete: bool,
) -> Tensor:
    """Return each photo's odds, given each column's probabilities of all its pairs."""
    objects = labels[0].objects
    named = (objects[:, None] == np.arange(fields.objects.shape[1])) & (objects[:, None] != BLANK)
    given_object, other_objects = _given_and_others(torch.from_numpy(named))
    total, views = torch.zeros(len(objects), dtype=torch.float64), []
    for column, joint, values, own in zip(
        layout.columns, joints, fields.attributes, labels, strict=True
    ):
        marked = torch.from_numpy(own.mask(values.shape[1]))
        grid = joint.double().clamp_min(_LEAST).view(len(joint), values.shape[1], -1)
        as_labelled, otherwise = (grid @ torch.stack([given_object, other_objects], 2)).unbind(2)
        given, others = _given_and_others(marked)
        own_chance = (as_labelled * given).sum(1)
        views.append(((otherwise * given).sum(1) / own_chance).log())
        if column.several:
            total += _list_odds(values, marked, lists_are_complete)
        else:
            # Two slips are rare, but a row that is shifted or misfiled has both halves wrong.
            total += ((as_labelled + otherwise / _SLIP) * others).sum(1) / own_chance
    return total + torch.stack(views).mean(0).exp()
