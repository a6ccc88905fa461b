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


def live(stamps_s, arrivals_s, event_lag_s=0.0):
    """As the source does it: each sample when it arrives, a tick every 50 ms, and an event every second."""
    clocks, times, flags, tick_s, ticks = Clocks(), [], [], arrivals_s[0], 0
    for now_s in np.unique(arrivals_s):
        while tick_s < now_s:
            if ticks % 20 == 0:
                clocks.event(tick_s - event_lag_s, tick_s)
            flags += filter(None, [clocks.watch() or (clocks.differ and "foreign_clock")] if times else [])
            tick_s, ticks = tick_s + 0.05, ticks + 1
        chunk_s = stamps_s[arrivals_s == now_s]
        if len(chunk_s) == 1 and (t_s := clocks.steady(chunk_s[0], now_s)) is not None:
            times.append(t_s)
        else:
            t_s, faults = clocks.gaze(chunk_s, now_s)
            times, flags = times + t_s.tolist(), flags + [fault.flag for fault in faults]
    return np.array(times), flags, clocks


TRUE_S = 5000 + np.arange(360) / 60
DELAYS_S = np.random.default_rng(0).exponential(0.004, 360)
LATER = TRUE_S >= 5002


def arriving(true_s=TRUE_S, chunk=1, late_s=0.0):
    return np.maximum.accumulate(true_s + DELAYS_S[: len(true_s)] + late_s)[chunk - 1 :: chunk].repeat(chunk)


@pytest.mark.parametrize("chunk", [1, 6])
@pytest.mark.parametrize("step_s", [-0.49, -0.4, -0.1, 0.1, 0.4])
def test_a_small_lasting_step_is_corrected_and_reported(chunk, step_s):
    t_s, flags, _ = live(TRUE_S + step_s * LATER, arriving(chunk=chunk))
    assert (t_s[140:], flags) == (pytest.approx(TRUE_S[140:], abs=0.002), ["clock_step"])


@pytest.mark.parametrize(("shared", "late_s"), [(True, 0), (False, 0), (False, 0.25)])
def test_events_follow_a_small_step_only_if_their_clock_made_it_too(shared, late_s):
    *_, clocks = live(TRUE_S - 0.4 * LATER, arriving())
    assert clocks.event(5006 - 0.4 * shared, 5006.002 + late_s)[0] == pytest.approx(5006)


def test_a_step_back_within_a_hole_is_flagged_for_as_long_as_it_lasts():
    true_s = np.delete(TRUE_S, range(90, 120))
    _, flags, clocks = live(true_s - 0.4 * (true_s >= 5002), arriving(true_s))
    assert (set(flags), clocks.watch()) == ({"clock_step"}, "clock_step")


@pytest.mark.parametrize(
    ("order", "late_s"),
    [
        (np.r_[:360], 0.35 * LATER),
        (np.r_[:360], 0.9),
        (np.r_[:100, 130:360], 0.25 * (np.arange(330) >= 100)),
        (np.r_[:100, 101:120, 100, 120:360], 0),
        (np.r_[:100, 110:120, 100:110, 120:360], 0),
        (np.r_[:120, 100:340], 0),
    ],
    ids=["slower", "always late", "slower after a hole", "one late", "chunks swapped", "sent twice"],
)
def test_lateness_and_disorder_are_no_steps(order, late_s):
    t_s, flags, _ = live(TRUE_S[order], arriving(TRUE_S[order], late_s=late_s))
    assert (t_s.tolist(), flags) == (TRUE_S[order].tolist(), [])


@pytest.mark.parametrize("stamps_s", [TRUE_S - 100, TRUE_S + 100, TRUE_S - 4000, (TRUE_S - 4995) * 1e3, TRUE_S * 1e6])
def test_a_trackers_own_clock_is_flagged_and_aligned_by_arrival(stamps_s):
    t_s, flags, _ = live(stamps_s, arriving())
    assert (t_s[60:], set(flags)) == (pytest.approx(TRUE_S[60:], abs=0.03), {"foreign_clock"})


@pytest.mark.parametrize("offset_s", [-3, 3])
def test_a_clock_that_is_seconds_off_is_flagged(offset_s):
    assert set(live(TRUE_S + offset_s, arriving())[1]) == {"foreign_clock"}


@pytest.mark.parametrize("offset_s", [-100, 100])
def test_gaze_stays_with_a_viewer_that_shares_its_clock(offset_s):
    t_s, flags, clocks = live(TRUE_S + offset_s, arriving(), event_lag_s=-offset_s)
    assert (clocks.event(TRUE_S[-1] + offset_s, TRUE_S[-1])[0], flags) == (t_s[-1], [])
