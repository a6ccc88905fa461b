import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import engine
from nodes.fixations.idt import Idt
from nodes.fixations.ivt import Ivt
from tests.helpers import SCREEN, stare

POINTS = [(500, 300, 0.4), (900, 700, 0.3), (1300, 400, 0.5)]
both = pytest.mark.parametrize("detector", ["ivt", "idt"])
every = pytest.mark.parametrize("detector", ["ivt", "idt", "adaptive"])


def fixations(t, x, y, detector):
    return engine.analyze(t, x, y, SCREEN, detector=detector).fixations.to_pydict()


@every
def test_centroids_of_a_noise_free_step_are_exact_and_the_last_fixation_is_kept(detector):
    found = fixations(*stare([(500.1, 300.7, 0.4), (900.3, 700.9, 0.4)], 600), detector)
    assert found["x_screen_px"] == [500.1, 900.3]
    assert found["y_screen_px"] == [300.7, 700.9]
    assert found["end_s"][-1] == pytest.approx(0.8 - 1 / 600)


@both
@pytest.mark.parametrize("rate_hz", [30, 60, 120, 600, 2000])
def test_one_setting_is_right_at_any_rate_with_uneven_times_and_a_blink(detector, rate_hz):
    rng = np.random.default_rng(rate_hz)
    t, x, y = stare([*POINTS[:2], (np.nan, np.nan, 0.2), POINTS[2]], rate_hz)
    t += rng.uniform(-0.2, 0.2, len(t)) / rate_hz
    found = fixations(t, x + rng.normal(0, 3, len(t)), y + rng.normal(0, 3, len(t)), detector)
    assert found["x_screen_px"] == pytest.approx([500, 900, 1300], abs=3)
    assert found["duration_s"] == pytest.approx([0.4, 0.3, 0.5], abs=0.025 + 1.5 / rate_hz)


@every
def test_a_short_gap_is_bridged_and_a_hole_earns_no_dwell(detector):
    t, x, y = stare([(500, 300, 3.0)], 120)
    x[60:64] = np.nan
    kept = (t < 1) | (t >= 2.5)
    found = fixations(t[kept], x[kept], y[kept], detector)
    assert found["start_s"] == pytest.approx([0, 2.5], abs=0.03)
    assert sum(found["duration_s"]) == pytest.approx(1.5, abs=0.06)


@every
def test_repeated_and_swapped_timestamps_are_counted_and_shatter_nothing(detector):
    t, x, y = stare(POINTS, 500)
    order = np.arange(len(t))
    order[50::100], order[51::100] = order[51::100].copy(), order[50::100].copy()
    t[20], t[120] = t[19], t[119] + 1e-9
    result = engine.analyze(t[order], x[order], y[order], SCREEN, detector=detector)
    assert result.fixations["x_screen_px"].to_pylist() == [500, 900, 1300]
    [row] = result.readings.to_pylist()
    assert (row["n_samples"], row["n_disordered"], row["flags"]) == (600, 7, [])


@every
def test_clock_steps_give_no_negative_or_inflated_durations(detector):
    t, x, y = stare(POINTS, 200, start_s=100)
    stepped = t - 10 * ((t > 100.2) & (t < 100.9))
    result = engine.analyze(stepped, x, y, SCREEN, detector=detector)
    assert result.fixations["duration_s"].to_pylist() == pytest.approx([0.4, 0.3, 0.5], abs=0.04)
    assert "clock_step" in result.readings["flags"][0].as_py()


def test_losing_one_eye_is_no_saccade():
    t, x, y = stare([(500, 300, 1.0)], 120)
    x, y = np.column_stack((x - 25, x + 25)), np.column_stack((y, y))
    x[30:32, 0] = x[60:63, 1] = np.nan
    found = fixations(t, x, y, {"use": "ivt", "merge_s": 0})
    assert found["x_screen_px"] == pytest.approx([500], abs=0.1)


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({"use": "ivt"}, 1),  # the 0.3° step is merged
        ({"use": "ivt", "threshold_deg_s": 5}, 1),
        ({"use": "ivt", "threshold_deg_s": 5, "merge_deg": 0.2}, 2),
        ({"use": "ivt", "threshold_deg_s": 5, "merge_s": 0.005}, 2),
        ({"use": "ivt", "window_s": 0.004, "merge_s": 0}, 2),
        ({"use": "ivt", "min_duration_s": 0.7}, 0),
        ({"use": "idt"}, 1),
        ({"use": "idt", "dispersion_deg": 0.2}, 2),
    ],
)
def test_each_setting_takes_effect(settings, count):
    assert len(fixations(*stare([(960, 540, 0.3), (972, 540, 0.3)], 500), settings)["x"]) == count


@pytest.mark.parametrize("detector", [Ivt(), Ivt(median=False), Idt()], ids=str)
@given(seed=st.integers(0, 9999), rate_hz=st.sampled_from([30, 60, 500]), cuts=st.lists(st.integers(0, 400)))
def test_chunking_changes_nothing(detector, seed, rate_hz, cuts):
    rng = np.random.default_rng(seed)
    t = np.cumsum(rng.uniform(0.5, 1.5, 400) / rate_hz + 0.2 * (rng.random(400) < 0.01))
    x, y = 500 + np.cumsum(rng.normal(0, 2, (2, 400)) + 80 * (rng.random((2, 400)) < 0.02), axis=1)
    x[np.repeat(rng.random(200) < 0.1, 2)] = np.nan
    y[np.isnan(x)] = np.nan
    detector.reset(SCREEN)
    whole = detector.classify(t, x, y, final=True)
    chunks = zip(*(np.split(values, sorted(cuts)) for values in (t, x, y)), strict=True)
    parts = [detector.classify(*chunk, final=False) for chunk in chunks]
    parts.append(detector.classify(t[:0], x[:0], y[:0], final=True))
    assert len(whole) == 400
    np.testing.assert_array_equal(np.concatenate(parts), whole)


@given(
    seed=st.integers(0, 9999),
    rate_hz=st.sampled_from([30, 60, 250, 1200]),
    jitter=st.sampled_from([0, 0.01, 0.45]),
    window_s=st.sampled_from([0, 0.02, 0.1]),
)
def test_ivt_agrees_with_its_definition_over_several_blocks(seed, rate_hz, jitter, window_s):
    rng, n = np.random.default_rng(seed), 9000
    t = (np.arange(n) + rng.uniform(-jitter, jitter, n)) / rate_hz
    xy = rng.normal((900, 500), 500 * max(window_s, 1 / rate_hz), (n, 2))
    lost = (np.arange(n) % 3 == 1) & (rng.random(n) < 0.2) & (rate_hz > 30)
    filled = np.column_stack([np.interp(t, t[~lost], px[~lost]) for px in xy.T])
    filled[1:-1] = np.median([filled[:-2], filled[1:-1], filled[2:]], axis=0)
    before, after = (np.searchsorted(t[1:] + t[:-1], 2 * t + reach_s - 5e-7) for reach_s in (-window_s, window_s))
    before, after = np.minimum(before, np.arange(n) - 1).clip(0), after.clip(1)
    speed = SCREEN.angle_deg(filled[before], filled[after]) / (t[after] - t[before])
    xy[lost] = np.nan
    limit = np.median(speed)
    detector = Ivt(threshold_deg_s=limit, window_s=window_s)
    detector.reset(SCREEN)
    kind = detector.classify(t, *xy.T.copy(), final=True)
    clear = abs(speed / limit - 1) > 1e-3
    np.testing.assert_array_equal(kind[clear], speed[clear] < limit)


def test_idt_measures_true_angles_far_from_the_centre():
    for step_deg, count in (0.999, 1), (1.001, 2):
        x_px = 960 + np.tan(np.radians([50, 50 + step_deg])) / SCREEN.geometry[2]
        detector = {"use": "idt", "smoothing_s": 0}
        assert len(fixations(*stare([(x, 540, 0.3) for x in x_px]), detector)["x"]) == count


def test_no_samples_give_empty_tables_and_wrong_shapes_a_clear_error():
    result = engine.analyze([], [], [], SCREEN)
    assert (len(result.readings), len(result.fixations)) == (0, 0)
    with pytest.raises(engine.UserError, match=r"\(2,\), \(3,\)"):
        engine.analyze([0, 1], [1, 2, 3], [1, 2, 3], SCREEN)
