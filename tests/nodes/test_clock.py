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


@pytest.mark.parametrize("step_s", [-10, 3])
@pytest.mark.parametrize("shared", [True, False])
def test_events_follow_a_step_only_if_their_clock_made_it_too(step_s, shared):
    clocks = Clocks()
    for now_s in 5000 + np.arange(200) / 100:
        clocks.gaze(np.array([now_s + step_s * (now_s > 5001)]), now_s)
    assert clocks.event(5002 + step_s * shared, 5002.2)[0] == pytest.approx(5002)


def test_a_hole_in_data_sent_all_at_once_is_no_step():
    stamps_s = np.delete(5000 + np.arange(400) / 100, range(20, 300))
    assert Clocks().gaze(stamps_s, 5000.0)[1] == []


def test_a_hole_is_no_step():
    true_s = np.delete(5000 + np.arange(400) / 100, range(100, 300))
    t_s, flags = receive(true_s, true_s, 1)
    assert (t_s.tolist(), flags) == (true_s.tolist(), [])


def test_streams_that_share_a_foreign_clock_stay_aligned():
    clocks = Clocks()
    [gaze_s], _ = clocks.gaze(np.array([1.8e9]), 5000.02)
    event_s, _ = clocks.event(1.8e9 + 1, 5001.3)
    assert (event_s - gaze_s, clocks.differ) == (pytest.approx(1), False)


def test_the_horizon_trails_gaze_and_in_a_stall_goes_as_far_as_the_last_event():
    horizon = Horizon(max_late_s=0.2, tick_s=0.1)
    ticks = [horizon.tick(gaze_s, 30.25, now_s=0) for gaze_s in (10, 20, 30, 30, 30, 30, 30, 30)]
    assert [tick.t_s for tick in ticks] == pytest.approx([-np.inf, -np.inf, 10, 20, 30.1, 30.2, 30.25, 30.25])
    assert [tick.stalled for tick in ticks] == [False] * 4 + [True] * 4
