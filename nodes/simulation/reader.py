"""Where a simulated reader looks: the reward-based search model of Saab et al. 2021 (Eq. 1)."""

import numpy as np

from engine.arrays import Bools, Floats

# Preset -> regions per side, and the attention gap that the paper estimates.
SEARCHES = {"cxr": (25, 1.5), "mets": (10, 6.5)}


def search(
    lesion: Bools,
    rng: np.random.Generator,
    *,
    n_fixations: int,
    preset: str = "cxr",
    tissue: Bools | None = None,
) -> tuple[Floats, Floats, Floats]:
    """Fixations on an image with this lesion mask: x and y in 0-1 of the image, and durations in seconds.

    The regions are the cells of a grid that hold `tissue` (by default all). Each fixation picks a region,
    those that touch the lesion being exp(attention gap) times as likely as the others. It then lands on a
    random pixel of the lesion or, in a normal region, of the tissue.
    """
    side, attention_gap = SEARCHES[preset]
    height, width = lesion.shape
    region = (np.arange(height) * side // height * side)[:, None] + np.arange(width) * side // width
    abnormal = np.bincount(region[lesion], minlength=side**2) > 0
    normal = ~abnormal[region] if tissue is None else tissue & ~abnormal[region]
    pixels = np.flatnonzero(lesion | normal)
    regions = region.ravel()[pixels]
    weight = (np.exp(attention_gap * abnormal) / np.bincount(regions, minlength=side**2).clip(1))[regions]
    row, column = np.divmod(rng.choice(pixels, n_fixations, p=weight / weight.sum()), width)
    return (column + 0.5) / width, (row + 0.5) / height, fixation_durations_s(rng, n_fixations)


def fixation_durations_s(rng: np.random.Generator, n: int) -> Floats:
    return rng.lognormal(np.log(0.25), 0.35, n).clip(0.1, 0.9)
