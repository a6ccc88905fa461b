import json

import numpy as np
import pytest

from engine.messages import Event, Gaze
from nodes.simulation.tracer import SCREEN, Tracer, trace
from tests.lesions import disc


def test_marks_leave_the_gaze_as_it_is():
    def gaze(marked):
        messages = trace([("a", disc(150, 110, 35)), ("normal", disc(0, 0, 0))], marked=marked)
        return np.concatenate([m.eyes_px for m in messages if isinstance(m, Gaze)])

    assert np.array_equal(gaze(True), gaze(False), equal_nan=True)


def test_the_trace_goes_round_the_border_at_the_stated_offset():
    tracer = Tracer(glide_deg_s=5, scatter_deg=0, noise_deg=0, laps=(1, 1), offset_deg=1)
    messages = list(trace([("a", disc(150, 110, 35))], SCREEN, tracer, marked=True))
    events = [json.loads(m.text) for m in messages if isinstance(m, Event)]
    assert [event["event"] for event in events] == ["image_on", "trace_on", "trace_off", "image_off"]
    left, top, width, _ = events[0]["rect_px"]
    scale, gaze_px = width / 320, messages[4].eyes_px[:, 0]
    low, high = np.nanmin(gaze_px, axis=0), np.nanmax(gaze_px, axis=0)
    offset_px = (low + high) / 2 - (left + 150.5 * scale, top + 110.5 * scale)
    assert (high - low) / scale == pytest.approx((69, 69), abs=3)
    assert np.hypot(*offset_px) / SCREEN.px_per_deg == pytest.approx(1, abs=0.15)
