"""`engine.analyze`, whose result must not depend on how its arrays are laid out or cut."""

import threading

import numpy as np
import pytest

import engine
from engine.runtime import analysis
from engine.threads import mapped
from tests.helpers import SCREEN, image_on, stare


def wandering(rng, rate_hz, eyes):
    points = rng.uniform((300, 100, 0.04), (1500, 1000, 0.4), (100, 3))
    points[rng.integers(100, size=5), :2] = np.nan
    t, x, y = stare(points, rate_hz)
    return t, *(px[:, None] + rng.normal(0, 2, (len(t), eyes)) for px in (x, y))


@pytest.mark.parametrize("detector", ["ivt", "idt", "adaptive"])
@pytest.mark.parametrize(("eyes", "events"), [(1, []), (2, [image_on(1), image_on(9.3, "b")])])
def test_chunks_and_the_second_thread_change_nothing(monkeypatch, detector, eyes, events):
    gaze = wandering(np.random.default_rng(eyes), 1200, eyes)
    whole = engine.analyze(*gaze, SCREEN, events, detector)
    assert len(whole.fixations) > 70
    for size in 777, 10_000:
        monkeypatch.setattr(analysis, "CHUNK", size)
        assert engine.analyze(*gaze, SCREEN, events, detector) == whole


def test_any_arrays_will_do_and_are_left_as_they_were():
    t, x, y = (column.ravel() for column in wandering(np.random.default_rng(0), 300, 1))
    x[100:103] = y[100:103] = np.nan  # a gap that I-VT fills
    table = np.column_stack((t, x, y))
    table.flags.writeable = False
    assert engine.analyze(*table.T, SCREEN, detector="ivt") == engine.analyze(t, x, y, SCREEN, detector="ivt")
    np.testing.assert_array_equal(np.column_stack((t, x, y)), table)


def test_without_events_the_reading_covers_gaze_after_a_clock_that_stepped_back():
    t, x, y = stare([(500, 300, 1), (900, 700, 1)], start_s=100)
    [row] = engine.analyze(t - 10 * (t >= 101), x, y, SCREEN).readings.to_pylist()
    assert (row["start_s"], row["n_samples"], row["time_spent_s"]) == (100, 200, pytest.approx(2))


def test_work_in_threads_keeps_its_order_and_its_errors():
    results = mapped(lambda i: (100 // (20 - i), threading.get_ident()), range(30), threads=2)
    values, threads = zip(*(next(results) for _ in range(20)), strict=True)
    assert values == tuple(100 // (20 - i) for i in range(20))
    assert threading.get_ident() not in threads
    with pytest.raises(ZeroDivisionError):
        next(results)
