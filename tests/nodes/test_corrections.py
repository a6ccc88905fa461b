import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import engine
from engine import Event
from engine.corrections import counted_readings
from tests import helpers
from tests.helpers import SCREEN, SCREEN_OPTIONS, image_on, stare

A, B, C = (600, 340), (1200, 840), (900, 540)  # (0.2, 0.3), (0.8, 0.8) and the middle of the image
WENT_BACK = [
    image_on(0, "a"),
    Event.of(0.995, "image_off", label=0),
    image_on(0.995, "b"),
    Event.of(1.495, "image_off", interrupted=True),
    image_on(1.495, "a", continues=True),
    Event.of(1.795, "image_off", label=1),
    image_on(1.795, "b", continues=True),
    Event.of(2.995, "image_off", label=0),
]
LOOKS = [(*A, 1.0), (*B, 0.5), (*C, 0.3), (*A, 1.2)]


def read(points, *events):
    result = engine.analyze(*stare(points), SCREEN, events, detector="idt")
    return result.readings.to_pylist(), result.fixations.to_pylist()


def test_a_corrected_reading_keeps_the_first_look_and_none_of_the_image_between():
    rows, fixations = read(LOOKS, *WENT_BACK)
    assert [(r["image_id"], r["reader_label"], r["flags"]) for r in rows] == [
        *[("a", 0, []), ("b", None, ["interrupted"])],
        *[("a", 1, []), ("b", 0, [])],
    ]
    assert [r["supersedes"] for r in rows] == [None, None, [rows[0]["reading_id"]], [rows[1]["reading_id"]]]
    assert [r["time_spent_s"] for r in rows] == pytest.approx([1.0, 0.5, 1.3, 1.7])
    assert [r["valid_share"] for r in rows] == [1] * 4
    assert [f["x"] for f in fixations if f["reading_id"] == rows[2]["reading_id"]] == pytest.approx([0.2, 0.5])


def test_another_reader_or_an_unknown_image_continues_nothing():
    rows, _ = read([(*A, 2.0)], image_on(0, reader_id="r"), image_on(1, reader_id="s", continues=True))
    assert [row["supersedes"] for row in rows] == [None, None]


def test_every_slice_of_a_stack_is_superseded_once():
    scroll = Event.of(0.495, "view", slice=1)
    rows, _ = read([(*A, 1.5)], image_on(0, slice=0), scroll, image_on(0.995, slice=2, continues=True))
    assert [row["slice"] for row in rows] == [0, 1, 0, 1, 2]
    assert [name for row in rows for name in row["supersedes"] or ()] == [row["reading_id"] for row in rows[:2]]


@given(st.lists(st.booleans(), min_size=1, max_size=4))
def test_rejected_traces_leave_nothing_behind(kept):
    points, events = [(*C, 0.3)], [image_on(0)]
    for number, keep in enumerate(kept):
        points += [(500 + 150 * number, 200, 0.3), (*C, 0.3)]
        events += [Event.of(0.295 + 0.6 * number, "trace_on"), Event.of(0.595 + 0.6 * number, "trace_off")]
        events += [] if keep else [Event.of(0.6 + 0.6 * number, "trace_rejected")]
    _, fixations = read(points, *events)
    assert [f["x_screen_px"] for f in fixations if f["tracing"]] == [500 + 150 * n for n in np.flatnonzero(kept)]
    assert sum(not f["tracing"] for f in fixations) == len(kept) + 1


def test_a_new_viewer_interrupts_the_open_reading_and_ends_a_drift_correction():
    events = Event.of(0, "drift", x_px=100, y_px=-50), image_on(0), Event.of(0.995, "viewer_on"), image_on(0.995, "b")
    rows, fixations = read([(*A, 2.0)], *events, Event.of(2, "image_off"))
    assert [(row["flags"], row["drift_x_px"]) for row in rows] == [(["interrupted"], 100), ([], None)]
    assert [(f["x"], f["y"]) for f in fixations] == [pytest.approx((0.1, 0.35)), pytest.approx((0.2, 0.3))]


def test_a_study_counts_and_exports_only_the_corrections_and_drift_can_be_undone(tmp_path):
    with (tmp_path / "gaze.csv").open("w", newline="") as file:
        events = [Event.of(0, "drift", x_px=100, y_px=0), *WENT_BACK]
        lines = [(e.t_s, "", "", e.text) for e in events] + [
            (*sample, "") for sample in zip(*stare(LOOKS), strict=True)
        ]
        csv.writer(file).writerows([("t_s", "x_px", "y_px", "event"), *sorted(lines, key=lambda line: line[0])])
    study = tmp_path / "study"
    helpers.engine("process", tmp_path / "gaze.csv", "--out", study, *SCREEN_OPTIONS)
    ids = engine.read_table(study)["reading_id"].to_pylist()
    assert counted_readings(study, ["reader_label"]).to_pydict() == {"reader_label": [1, 0]}
    corrections = engine.read_table(study, "corrections").to_pydict()
    assert (corrections["reading_id"], corrections["superseded_by"]) == (ids[:2], ids[2:])

    helpers.engine("export", study, "--out", tmp_path / "csv")
    for name, expected in ("readings", ids[2:]), ("fixations", ids[2:]), ("dwell", ids[2:]), ("corrections", ids[:2]):
        with (tmp_path / "csv" / f"{name}.csv").open(encoding="utf-8-sig") as file:
            assert {row["reading_id"] for row in csv.DictReader(file)} == set(expected)

    graph = helpers.write_graph(tmp_path, readings={"correct_drift": False})
    helpers.engine("process", study, "--out", tmp_path / "raw", "--graph", graph)
    first_x = [engine.read_table(folder, "fixations")["x"][0].as_py() for folder in (study, tmp_path / "raw")]
    assert first_x == pytest.approx([0.1, 0.2])
