import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.graph import Graph
from engine.messages import Event, Gaze, Tick
from engine.node import Run
from engine.runtime.access import read_table
from nodes.validation import Validation
from tests.helpers import SCREEN, SCREEN_OPTIONS, engine

T_S = np.arange(1000) / 100
CENTRE = np.full((1000, 2, 2), (960.0, 540.0))
ONE_TARGET = [Event.of(1, "target_on", x_px=960, y_px=540), Event.of(2, "target_off")]


def degrees(px):
    return math.degrees(math.atan(px * 528 / 1920 / 650))


class Rig:
    def __init__(self, **settings):
        self.node, self.warnings, self.news = Validation(**settings), [], []
        graph = Graph({}, SCREEN)
        self.node.start(Run("v", graph, "s", "tracker", Path(), None, None, self.warnings.append, self.news.append))

    def feed(self, messages):
        return [row.values for message in messages for row in self.node.process(message)]

    def run(self, messages):
        return self.feed(messages) + [row.values for row in self.node.finish()]


def arriving(t_s, eyes_px, events, size=5, gaze_lag_s=0.0, event_lag_s=0.0):
    chunks = [Gaze(t_s[i : i + size], eyes_px[i : i + size]) for i in range(0, len(t_s), size)]
    timed = [(gaze.t_s[-1] + gaze_lag_s, gaze) for gaze in chunks] + [(e.t_s + event_lag_s, e) for e in events]
    return [Gaze(t_s[:0], eyes_px[:0]), *(message for _, message in sorted(timed, key=lambda pair: pair[0]))]


def test_known_offset_and_noise():
    eyes_px = CENTRE.copy()
    eyes_px[:, 0] += 30, -40
    eyes_px[:, 1, 0] += np.resize([-2, 2], 1000)
    eyes_px[:100] = eyes_px[200:] = 0  # outside the target's time
    rig = Rig()
    left, right = rig.feed(arriving(T_S, eyes_px, ONE_TARGET))
    assert (left["eye"], left["n_samples"], left["data_loss"]) == ("left", 100, 0)
    assert (left["offset_x_px"], left["offset_y_px"], left["offset_px"]) == (30, -40, 50)
    assert (left["offset_deg"], left["rms_s2s_deg"], left["sd_deg"]) == pytest.approx((degrees(50), 0, 0))
    assert (right["offset_deg"], right["rms_s2s_deg"], right["sd_deg"]) == pytest.approx(
        (0, 2 * degrees(2), degrees(2))
    )
    [warning] = rig.warnings  # told without waiting for the session's end
    assert "left eye off by 1.21°" in warning and "Calibrate" in warning


def test_loss_counts_holes_and_precision_skips_them():
    eyes_px = CENTRE[:, :1].copy()
    eyes_px[110:120] = np.nan
    eyes_px[150:] += 100
    kept = np.r_[:130, 150:190, 260:1000]  # one hole inside the target, and one across its end
    [row] = Rig().run(arriving(T_S[kept], eyes_px[kept], ONE_TARGET))
    assert (row["eye"], row["n_samples"], row["rms_s2s_deg"]) == ("single", 70, 0)
    assert row["data_loss"] == pytest.approx(0.4, abs=0.01)


def test_settling_time_is_left_out():
    eyes_px = CENTRE.copy()
    eyes_px[:130] = 0
    rig = Rig(settle_s=0.4)
    assert {(row["n_samples"], row["sd_deg"]) for row in rig.run(arriving(T_S, eyes_px, ONE_TARGET))} == {(60, 0)}
    assert (len(rig.news), rig.warnings) == (1, [])


@pytest.mark.parametrize(
    ("settings", "warns"), [({}, False), ({"max_offset_deg": 0.1}, True), ({"max_data_loss": 0}, True)]
)
def test_limits_decide_the_advice(settings, warns):
    eyes_px = CENTRE + 10
    eyes_px[150], eyes_px[:, 1] = np.nan, np.nan
    rig = Rig(**settings)
    rig.run(arriving(T_S, eyes_px, ONE_TARGET))
    [text] = rig.warnings if warns else rig.news
    assert "right eye not seen" in text


@given(st.integers(1, 20), st.floats(0, 0.25), st.floats(0, 0.25), st.booleans())
def test_chunks_and_lateness_change_nothing(size, gaze_lag_s, event_lag_s, whole):
    eyes_px = CENTRE + np.random.default_rng(0).normal(0, 9, CENTRE.shape)
    t_s = T_S.copy()
    t_s[[140, 141, 199, 200]] = t_s[[141, 140, 200, 199]]
    later = [Event.of(at_s, "target_on", x_px=900, y_px=at_s) for at_s in (2, 2.7, 9.5)]
    events = [*ONE_TARGET, *later[:2], Event(3, "{"), Event.of(3.3, "target_off"), later[2]]
    expected, rig = Rig(), Rig()
    rows = expected.run([*events, Gaze(t_s, eyes_px)] if whole else arriving(t_s, eyes_px, events, 1))
    assert [(row["validation"], row["n_samples"]) for row in rows[::2]] == [
        (1, 100),
        (1, 70),
        (1, 60),
        (2, 50),
    ]
    assert rig.run(arriving(t_s, eyes_px, events, size, gaze_lag_s, event_lag_s)) == rows
    assert (rig.news, rig.warnings) == (expected.news, expected.warnings)


def test_a_silent_tracker_is_reported():
    rig = Rig()
    [row] = rig.feed([*ONE_TARGET, Tick(8)])
    assert (row["n_samples"], row["offset_deg"], row["data_loss"]) == (0, None, 1)
    assert "Calibrate" in rig.warnings[0]


def test_memory_is_bounded_when_a_target_never_ends_and_the_clock_steps_back():
    t_s = np.r_[np.arange(20_000), np.arange(5000)] / 100
    rig, held = Rig(), []
    rows = []
    for message in arriving(t_s[:20_000], CENTRE.repeat(20, 0), ONE_TARGET[:1]) + arriving(
        t_s[20_000:], CENTRE.repeat(5, 0), []
    ):
        rows += rig.feed([message])
        held.append(len(rig.node._gaze))
    assert [row["end_s"] for row in rows] == [31, 31]
    assert max(held) < 650 and max(held[700:]) < 15


@pytest.mark.parametrize(("name", "offset_px"), [("Tobii_Spectrum_120Hz", 26.4), ("SMI_RED500_500Hz", 43.4)])
def test_real_recordings(data, tmp_path, name, offset_px):
    result = engine("process", data / "recordings/validation" / f"{name}.tsv", "--out", tmp_path, *SCREEN_OPTIONS)
    assert "Validation on 9 targets" in result.stdout + result.stderr
    left = [row["offset_px"] for row in read_table(tmp_path, "validations").to_pylist() if row["eye"] == "left"]
    assert (len(left), round(np.mean(left), 1)) == (9, offset_px)
