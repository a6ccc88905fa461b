import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import engine as api
from engine.messages import TRAIL, Gaze
from models.metrics import dice
from nodes.masks.hull import hull_mask
from nodes.masks.tracing import trace_mask
from nodes.simulation.tracer import SCREEN, Tracer, trace
from tests.helpers import engine, write_graph
from tests.lesions import SIZE_PX, disc, picture, reading_of

ROUND = disc(150, 110, 35)
BITTEN = disc(150, 120, 60) & ~disc(185, 120, 42)
PAIR = disc(80, 80, 30) | disc(230, 160, 18)
SEARCH_PX = [(160, 120), (40, 30), (290, 60), (60, 200), (250, 220)]


def ring(x, y, radius, n=16, laps=1):
    turn = np.linspace(0, 2 * np.pi * laps, n * abs(laps) + 1)
    return np.column_stack([x + 0.5 + radius * np.cos(turn), y + 0.5 + radius * np.sin(turn)])


def table(*parts_px, **columns):
    return reading_of(np.vstack(parts_px) / SIZE_PX, **columns)


def simulated(lesion, tracer, rate_hz=60, marked=False):
    """A reading whose trail is the simulated gaze. Its one fixation gives the scale."""
    px_per_image_px = SCREEN.size_px[1] / SIZE_PX[1]
    parts, number = [], 0
    for message in trace([("a", lesion)], SCREEN, tracer, rate_hz=rate_hz, marked=marked):
        if isinstance(message, Gaze):
            part = np.zeros(len(message.t_s), TRAIL)
            part["t_s"], part["trace"] = message.t_s, number
            centred_px = message.eyes_px.mean(axis=1) - np.divide(SCREEN.size_px, 2)
            part["x"], part["y"] = (0.5 + centred_px / px_per_image_px / SIZE_PX).T
            parts.append(part[np.isfinite(part["x"])])
        else:
            number = len(parts) if "trace_on" in message.text else 0
    reading = reading_of([(0.5, 0.5)], np.concatenate(parts))
    reading.fixations["image_px_per_deg"] = SCREEN.px_per_deg / px_per_image_px
    return reading


@pytest.mark.parametrize("lesion", [ROUND, BITTEN, PAIR], ids=["round", "concave", "two"])
@pytest.mark.parametrize(
    ("tracer", "rate_hz"),
    [
        (Tracer(), 30),
        (Tracer(step_deg=2.5), 60),
        (Tracer(step_deg=0.3), 120),
        (Tracer(stray_share=0.1), 60),
        (Tracer(glide_deg_s=4, noise_deg=0.4), 60),
        (Tracer(glide_deg_s=20), 60),
        (Tracer(laps=(2, 3)), 60),
    ],
    ids=["30 Hz", "coarse", "fine", "strays", "noisy glide", "fast glide", "laps"],
)
def test_any_style_of_tracing_gives_the_lesion(lesion, tracer, rate_hz):
    assert dice(trace_mask(simulated(lesion, tracer, rate_hz), SIZE_PX, picture(lesion)), lesion) > 0.94


def test_a_zoom_after_the_trace_leaves_the_mask_as_it_was():
    reading = simulated(ROUND, Tracer(), marked=True)
    reading.fixations["tracing"] = True
    accepted, later = trace_mask(reading, SIZE_PX, picture(ROUND)), reading.fixations.repeat(3)
    later["tracing"], later["image_px_per_deg"] = False, later["image_px_per_deg"] / 4
    reading.fixations = np.concatenate([reading.fixations, later])
    assert np.array_equal(trace_mask(reading, SIZE_PX, picture(ROUND)), accepted)


@pytest.mark.parametrize("lesion", [BITTEN, PAIR], ids=["concave", "two"])
def test_without_an_image_the_shape_is_still_better_than_the_hull(lesion):
    reading = simulated(lesion, Tracer(offset_deg=0), marked=True)
    assert dice(trace_mask(reading, SIZE_PX, None), lesion) > 0.93
    assert dice(hull_mask(reading, SIZE_PX), lesion) < 0.85


@pytest.mark.parametrize("inside", [170, 20, 100, (200, 120, 60)], ids=["bright", "dark", "faint", "colour"])
def test_the_offset_is_found_from_the_edges(inside):
    reading = table(SEARCH_PX, ring(156, 104, 35))
    mask = trace_mask(reading, SIZE_PX, picture(ROUND, inside))
    assert np.argwhere(mask).mean(axis=0) == pytest.approx((110, 150), abs=0.5)
    assert dice(mask, ROUND) > 0.95 > 0.86 > dice(trace_mask(reading, SIZE_PX, None), ROUND)


def test_where_the_image_has_no_edge_the_trace_stays():
    mask = trace_mask(table(ring(150, 110, 35)), SIZE_PX, np.full(ROUND.shape, 90, np.uint8))
    assert np.argwhere(mask).mean(axis=0) == pytest.approx((110, 150), abs=1)
    assert dice(mask, ROUND) > 0.93


@pytest.mark.parametrize("laps", [-3, -1, 2])
def test_neither_direction_nor_exact_repeats_matter(laps):
    assert dice(trace_mask(table(ring(150, 110, 35, laps=laps)), SIZE_PX, picture(ROUND)), ROUND) > 0.96


def test_a_lesion_may_touch_the_frame():
    lesion = disc(30, 110, 35)
    assert dice(trace_mask(table(ring(27, 110, 35)), SIZE_PX, picture(lesion)), lesion) > 0.95


def test_the_image_s_resolution_does_not_matter():
    size_px = 3200, 2400
    mask = trace_mask(table(ring(154, 107, 35)), size_px, cv2.resize(picture(ROUND), size_px))
    assert dice(mask[5::10, 5::10], ROUND) > 0.96


def test_marks_exclude_a_better_loop_outside_them():
    reading = table(ring(80, 80, 30, n=30), ring(230, 160, 18, n=8))
    reading.fixations["tracing"][31:] = True
    assert dice(trace_mask(reading, SIZE_PX, picture(PAIR)), disc(230, 160, 18)) > 0.92


def test_a_search_or_a_stare_is_no_trace():
    assert not trace_mask(table(SEARCH_PX), SIZE_PX, picture(ROUND)).any()
    assert not trace_mask(table([(150, 110)] * 20, reader_label=1), SIZE_PX, picture(ROUND)).any()


def test_a_poor_loop_counts_only_if_the_reader_says_abnormal():
    triangle = ring(150, 110, 35, n=3)
    assert not trace_mask(table(triangle), SIZE_PX, None).any()
    assert trace_mask(table(triangle, reader_label=1), SIZE_PX, None)[110, 150]


@given(
    st.lists(st.tuples(st.floats(-0.3, 1.3), st.floats(-0.3, 1.3)), max_size=40),
    st.tuples(st.integers(1, 300), st.integers(1, 300)),
    st.sampled_from([np.nan, 0.01, 20, 1e5]),
    st.sampled_from([None, 1 / 120, 0.2]),
)
def test_any_gaze_gives_the_same_mask_twice_and_changes_no_input(points, size_px, px_per_deg, interval_s):
    trail = np.array([(i * interval_s, *p, 0) for i, p in enumerate(points)] if interval_s else [], TRAIL)
    reading = reading_of(points, trail, reader_label=1)
    reading.fixations["image_px_per_deg"] = px_per_deg
    image = np.random.default_rng(0).integers(0, 255, size_px[::-1], np.uint8)
    for array in image, trail, reading.fixations:
        array.flags.writeable = False
    mask = trace_mask(reading, size_px, image)
    assert (mask.shape, mask.dtype) == (image.shape, bool)
    assert np.array_equal(mask, trace_mask(reading, size_px, image))


def test_a_smooth_trace_in_a_samples_file_becomes_a_mask(tmp_path):
    """Through the command, with gaze that the simulator had no part in."""
    lesion = np.hypot(*(np.indices((540, 960)) - np.reshape((250, 400), (2, 1, 1)))) < 50
    (tmp_path / "images").mkdir()
    gaze_px = np.vstack([np.repeat(SEARCH_PX, 20, axis=0) * 4, ring(816, 488, 95, n=240)])
    gaze_px += np.random.default_rng(0).normal(0, 8, gaze_px.shape)
    samples = np.column_stack([np.arange(len(gaze_px)) / 60, gaze_px])
    np.savetxt(tmp_path / "a.csv", samples, "%.4f", ",", header="t_s,x_px,y_px", comments="")
    cv2.imwrite(str(tmp_path / "images/a.png"), cv2.resize(picture(lesion), (1920, 1080)))
    graph, study = write_graph(tmp_path, mask={"method": "tracing"}), tmp_path / "study"
    engine("process", tmp_path / "a.csv", "--out", study, "--graph", graph, "--images", tmp_path / "images")
    [row] = api.read_table(study, "masks").to_pylist()
    assert dice(cv2.imread(str(study / row["mask_path"]), 0)[::2, ::2] > 0, lesion) > 0.96
