"""The likelihood of two images that share one latent factor (Esser et al.; I2CD's Eqs. 4 to 6)."""

from typing import Literal

from torch import Tensor

from pairsight.core.batch import Partners

FactorForm = Literal["averaged", "summed", "printed"]


def shared_factor_loss(
    latents: Tensor,
    log_determinants: Tensor,
    partners: Partners,
    shared: int,
    correlation: float,
    form: FactorForm,
) -> Tensor:
    """Return the mean negative log-likelihood of each image with its partner, where it has one.

    `latents` is (rows, D), two factors side by side, of which the one numbered `shared` is
    correlated between an image and its partner. "summed" is the likelihood of Eq. 4, "averaged"
    is that per dimension and image, and "printed" is Eq. 5, which has no halves and counts the
    image's own log-determinant twice.
    """
    size = len(partners.rows)
    own, theirs = latents[:size].chunk(2, 1), latents[partners.rows].chunk(2, 1)
    squares = (
        latents[:size].square().sum(1)
        + theirs[1 - shared].square().sum(1)
        + (theirs[shared] - correlation * own[shared]).square().sum(1) / (1 - correlation**2)
    )
    own_volume, their_volume = log_determinants[:size], log_determinants[partners.rows]
    if form == "printed":
        losses = squares - 2 * own_volume - their_volume
    else:
        losses = squares / 2 - own_volume - their_volume
    if form == "averaged":
        losses = losses / (2 * latents.shape[1])
    return (losses * partners.found).sum() / partners.found.sum().clamp_min(1)
