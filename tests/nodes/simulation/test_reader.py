import numpy as np
import pytest

from nodes.simulation.reader import search


def share_on(region, x, y):
    return region[(y * region.shape[0]).astype(int), (x * region.shape[1]).astype(int)].mean()


@pytest.mark.parametrize(("preset", "side", "n_abnormal", "gap"), [("cxr", 25, 44, 1.5), ("mets", 10, 3, 6.5)])
def test_visits_follow_equation_1(preset, side, n_abnormal, gap):
    lesion = (np.arange(side**2) < n_abnormal).reshape(side, side).repeat(4, 0).repeat(6, 1)
    x, y, _ = search(lesion, np.random.default_rng(0), n_fixations=40_000, preset=preset)
    s = n_abnormal / side**2
    assert share_on(lesion, x, y) == pytest.approx(s * np.exp(gap) / (s * np.exp(gap) + 1 - s), abs=0.01)


def test_a_lesion_of_one_pixel_gets_its_whole_region_s_visits():
    lesion = np.zeros((100, 160), bool)
    lesion[13, 150] = True
    x, y, _ = search(lesion, np.random.default_rng(0), n_fixations=5000, preset="mets")
    assert share_on(lesion, x, y) == pytest.approx(np.exp(6.5) / (np.exp(6.5) + 99), abs=0.02)


def test_a_normal_image_is_searched_evenly_within_the_tissue():
    tissue = np.zeros((100, 100), bool)
    tissue[:, :40] = True
    x, y, _ = search(np.zeros_like(tissue), np.random.default_rng(0), n_fixations=5000, tissue=tissue)
    assert share_on(tissue, x, y) == 1
    assert (x.mean(), y.mean()) == pytest.approx((0.2, 0.5), abs=0.015)
