"""Simulated gaze, from a tracker that is set to the screen's resolution or to another."""

import numpy as np
import pytest

from engine import Event, analyze
from tests.helpers import SCREEN, image_on, stare


def flagged(looks, tracker_px=(1920, 1080), rect_px=(420, 0, 1080, 1080)):
    """For each look, a list of points in 0-1 of the image, whether its reading has the flag."""
    points, events = [], []
    for look in looks:
        events.append(image_on(len(points) * 0.2, f"image{len(events)}", rect_px=rect_px))
        points += [(*xy, 0.2) for xy in (np.array(look) * rect_px[2:] + rect_px[:2]) * tracker_px / SCREEN.size_px]
    result = analyze(*stare(points), SCREEN, events=[*events, Event.of(len(points) * 0.2, "image_off")])
    return ["wrong_resolution" in flags for flags in result.readings["flags"].to_pylist()]


LOOKS = np.random.default_rng(0).uniform(0.1, 0.9, (8, 30, 2))


@pytest.mark.parametrize("rect_px", [(420, 0, 1080, 1080), (0, 0, 1920, 1080)])
@pytest.mark.parametrize(("tracker_px", "needed"), [((1024, 768), 1), ((1280, 1024), 3), ((1536, 864), 4)])
def test_a_tracker_that_is_set_to_a_smaller_screen_is_found_out(tracker_px, needed, rect_px):
    assert all(flagged(LOOKS, tracker_px, rect_px)[needed - 1 :])


@pytest.mark.parametrize("rect_px", [(420, 0, 1080, 1080), (0, 0, 1920, 1080), (0, 0, 700, 700)])
@pytest.mark.parametrize("looks", [LOOKS, 0.2 + LOOKS / 8], ids=["everywhere", "one lesion at the top left"])
def test_true_gaze_is_not(looks, rect_px):
    assert not any(flagged(looks, rect_px=rect_px))
