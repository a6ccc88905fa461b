import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodes.simulation.eye import FLAWLESS, Flaws, SimulatedEye
from tests.helpers import SCREEN


@pytest.mark.parametrize(("amplitude_deg", "peak_deg_s"), [(2, 150), (10, 430)])
def test_saccades_follow_the_main_sequence(amplitude_deg, peak_deg_s):
    eye = SimulatedEye(SCREEN, 2000, FLAWLESS, np.random.default_rng(0))
    eye.saccade((960 + amplitude_deg * SCREEN.px_per_deg, 540))
    left_px = eye.record().eyes_px[:, 0]
    assert eye.t_s == pytest.approx(0.021 + 0.0022 * amplitude_deg, rel=0.02)
    assert SCREEN.angle_deg(left_px[1:], left_px[:-1]).max() * 2000 == pytest.approx(peak_deg_s, rel=0.05)


def test_flaws_have_the_stated_size():
    eye = SimulatedEye(SCREEN, 120, Flaws(0.2, 0.1, 0.3, (0.5, -1)), np.random.default_rng(0))
    for _ in range(1000):
        eye.hold(0.3)
    error_deg = (eye.record().eyes_px - (960, 540)) / SCREEN.px_per_deg
    lost = np.isnan(error_deg).all(axis=(1, 2))
    left, right = error_deg[~lost].swapaxes(0, 1)
    assert np.count_nonzero(np.diff(lost.astype(int)) > 0) == pytest.approx(90, abs=25)
    assert left.mean(axis=0) == pytest.approx((0.5, -1), abs=0.01)
    assert np.std(left - right) == pytest.approx(0.2 * np.sqrt(2), rel=0.03)
    assert np.sqrt(np.cov(left[:, 0], right[:, 0])[0, 1]) == pytest.approx(0.1, rel=0.15)


@given(st.floats(30, 2000), st.lists(st.floats(0, 0.4), min_size=1, max_size=10))
def test_samples_are_even_however_the_recording_is_cut(rate_hz, holds_s):
    eye, times = SimulatedEye(SCREEN, rate_hz, Flaws(), np.random.default_rng(0)), []
    for hold_s in holds_s:
        eye.hold(hold_s)
        times += eye.record().t_s.tolist()
    assert times == [i / rate_hz for i in range(len(times))]
    assert (len(times) - 1) / rate_hz < eye.t_s <= len(times) / rate_hz
