import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.metrics import dice
from nodes.masks.hull import hull_mask
from nodes.masks.model import CUES, MaskModel
from nodes.masks.natural import natural_mask
from nodes.masks.smoothing import Smoother
from tests.lesions import SIZE_PX, covering, disc, fixations_at, picture, reading_of

LESION = disc(210, 90, 40)
GAZE = covering(disc(210, 90, 34))


def mask_of(points, image, model=None):
    return natural_mask(fixations_at(points), SIZE_PX, image, model)


@pytest.mark.parametrize(
    ("inside", "outside"),
    [(170, 90), (40, 200), ((200, 90, 90), (90, 145, 90))],
    ids=["bright", "dark", "differs in hue"],
)
def test_the_image_gives_the_border(inside, outside):
    assert dice(mask_of(GAZE, picture(LESION, inside, outside)), LESION) > 0.96
    assert dice(mask_of(GAZE, None), LESION) < 0.93


@pytest.mark.parametrize("image", [None, np.full((240, 320), 7, np.uint8), picture(LESION, 90, 90)])
def test_without_a_border_the_gaze_decides(image):
    assert dice(mask_of(GAZE, image), LESION) > 0.8


def test_search_is_left_out():
    search = [(0.5, 0.5), (0.1, 0.1), (0.2, 0.8), (0.9, 0.9), (0.4, 0.2), (0.5, 0.85), (1.5, 0.5)]
    assert dice(mask_of([*search, *GAZE], picture(LESION)), LESION) > 0.96


def test_two_lesions_stay_apart_and_a_third_that_was_not_looked_at_stays_out():
    looked_at = LESION | disc(60, 170, 30)
    mask = mask_of(covering(looked_at, 40), picture(looked_at | disc(70, 60, 20)))
    assert dice(mask, looked_at) > 0.93
    assert not mask[disc(70, 60, 20) | disc(130, 132, 12)].any()


def test_a_dark_core_is_part_of_the_lesion():
    ring = LESION & ~disc(210, 90, 15)
    assert mask_of(covering(ring), picture(ring))[90, 210]


def test_the_pieces_of_a_dragged_fixation_count_once():
    pieces = fixations_at([*GAZE, *[(0.1, 0.9)] * 60])
    pieces["fixation_id"][len(GAZE) :] = 99
    assert dice(natural_mask(pieces, SIZE_PX, picture(LESION)), LESION) > 0.96


def test_a_small_lesion_on_a_large_image_is_found_when_zoomed_in():
    lesion = np.zeros((2000, 3000), bool)
    lesion[1500:1740, 400:720] = LESION
    fixations = fixations_at(covering(lesion))
    fixations["image_px_per_deg"] = 15
    assert dice(natural_mask(fixations, (3000, 2000), lesion.astype(np.uint8) * 99), lesion) > 0.96


def test_a_model_that_finds_nothing_does_not_empty_the_mask():
    model = MaskModel("gaze-engine mask model 1", dict.fromkeys(CUES, 0.0), -50.0)
    assert np.array_equal(mask_of(GAZE, picture(LESION), model), mask_of(GAZE, None))


@given(
    st.lists(st.tuples(*[st.sampled_from([0, 1, 0.5, 1.2, np.nan]) | st.floats(0, 1)] * 2), max_size=12),
    st.tuples(*[st.sampled_from([1, 2, 9, 300, 2000])] * 2),
    st.sampled_from([np.nan, 0.01, 30, 1e5]),
    st.sampled_from([None, MaskModel("gaze-engine mask model 1", dict.fromkeys(CUES, 1.0), 0.0)]),
)
def test_any_gaze_on_any_image_gives_a_mask(points, size_px, px_per_deg, model):
    reading = reading_of(points)
    reading.fixations["image_px_per_deg"] = px_per_deg
    image = np.random.default_rng(0).integers(0, 255, size_px[::-1], np.uint8)
    for mask in natural_mask(reading.fixations, size_px, image, model), hull_mask(reading, size_px):
        assert mask.shape == size_px[::-1]
        assert mask.any() == reading.fixations["on_image"].any()


def test_smoothing_keeps_the_total_and_stops_at_edges():
    colours = np.zeros((20, 30, 1), np.float32)
    colours[:, 15:] = 100
    spot = np.zeros((20, 30), np.float32)
    spot[10, 12] = 1
    smooth = Smoother(colours)(spot, 200)
    assert smooth.sum() == pytest.approx(1, rel=1e-4)
    assert smooth.max() < 0.02
    assert smooth[:, 15:].sum() < 0.02


def test_the_hull_is_that_of_the_fixations_on_the_image():
    corners = [(0.25, 0.25), (0.75, 0.25), (0.75, 0.5), (0.25, 0.5), (0.5, 0.4), (2, 2)]
    expected = np.zeros((240, 320), bool)
    expected[60:121, 80:241] = True
    assert np.array_equal(hull_mask(reading_of(corners), SIZE_PX), expected)
