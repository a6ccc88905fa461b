import numpy as np
import pytest

from nodes.sources.clock import Clocks, Horizon


def receive(stamps_s, true_s, chunk):
    clocks, times, flags = Clocks(), [], []
    for first in range(0, len(true_s), chunk):
        t_s, faults = clocks.gaze(stamps_s[first : first + chunk], true_s[first : first + chunk][-1] + 0.002)
        times += t_s.tolist()
        flags += [fault.flag for fault in faults]
    return np.array(times), flags


@pytest.mark.parametrize("chunk", [1, 7])
@pytest.mark.parametrize("step_s", [-10, 10])
def test_a_step_and_its_return_are_corrected_and_reported(chunk, step_s):
    true_s = 5000 + np.arange(300) / 100
    t_s, flags = receive(true_s + step_s * ((true_s >= 5001) & (true_s < 5002)), true_s, chunk)
    assert t_s == pytest.approx(true_s, abs=0.011 * chunk)
    assert (t_s[200:] == true_s[200:]).all()
    assert flags == ["clock_step"] * 2


def test_a_hole_is_no_step():
    true_s = np.delete(5000 + np.arange(400) / 100, range(100, 300))
    t_s, flags = receive(true_s, true_s, 1)
    assert (t_s.tolist(), flags) == (true_s.tolist(), [])


def test_streams_that_share_a_foreign_clock_stay_aligned():
    clocks = Clocks()
    [gaze_s], _ = clocks.gaze(np.array([1.8e9]), 5000.02)
    event_s, _ = clocks.event(1.8e9 + 1, 5001.3)
    assert (event_s - gaze_s, clocks.differ) == (pytest.approx(1), False)


def test_the_horizon_trails_the_stamps_and_moves_on_through_a_stall():
    horizon = Horizon(max_late_s=0.2, tick_s=0.1)
    ticks = [horizon.tick(gaze_s, -np.inf) for gaze_s in (10, 20, 30, 30, 30, 30, 30)]
    assert ticks == pytest.approx([-np.inf, -np.inf, 10, 20, 30, 30.1, 30.2])
