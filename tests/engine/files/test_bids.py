import json

import pytest

from engine.errors import UserError
from engine.files.formats import expand
from engine.messages import Event, Fault
from tests.engine.files.makers import SCREEN, bids, read, samples_per_reading, table, write


def test_eyes_are_paired_by_side_and_listed_once(tmp_path):
    left = bids(tmp_path, eyes=("right", "left"), rows=[(0, 10, 20)])
    right = table(left.with_name(left.name.replace("eye2", "eye1")), "", [(0, 30, 40)], "\t")
    assert expand(tmp_path) == expand(right) == [left]
    result = read(right, screen=None)
    assert (result.eyes_px.tolist(), result.screen) == ([[[10, 20], [30, 40]]], SCREEN)
    assert result.images[0]["reader_id"] == "01"
    table(right, "", [(0, 30, 40), (10, 30, 40)], "\t")
    with pytest.raises(UserError, match="differ in their timestamps"):
        read(left)


def test_centimetres_from_the_bottom_left(tmp_path):
    path = bids(tmp_path, ["left"], ["bottom", "left"], [(0, 13.2, 2.97)], x_coordinate={"Units": "cm"})
    assert read(path).eyes_px[0, 0] == pytest.approx([480, 972])


def test_stimuli_come_from_the_events_table(tmp_path):
    path = bids(tmp_path, StartTime=-0.095)
    rows = [(0, 0.2, "images/a.png"), (0.2, 0.1, "b.png"), (0.3, 0.1, "n/a")]
    table(path.with_name("sub-01_task-a_events.tsv"), "onset,duration,stim_file", rows, "\t")
    assert samples_per_reading(read(path)) == [("a.png", 20), ("b.png", 10)]
    assert len(expand(tmp_path)) == 1


def test_an_export_keeps_its_events_faults_and_origin(tmp_path):
    path = bids(tmp_path, ["left"], GazeOrigin="simulated")
    on = Event.of(5.1, "image_on", image_id="a", size_px=[9, 9], rect_px=[1, 2, 3, 4])
    columns = {"Columns": ["onset", "duration", "trial_type", "message"]}
    write(tmp_path / "task-a_physioevents.json", json.dumps(columns))
    rows = [(5100, 0, "viewer", on.text), (5250, 0.25, "fault", "stall")]
    table(path.with_name(path.name.replace("physio", "physioevents")), "", rows, "\t")
    result = read(path)
    assert [m for m in result.messages if type(m) in (Event, Fault)] == [Fault(5.25, 5.5, "stall"), on]
    assert result.origin == "simulated"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"origin": ["center", "center"]}, "direction of the axes"),
        ({"x_coordinate": {"Units": "deg"}}, "Units 'deg'"),
        ({"timestamp": {}}, "--time-unit"),
        ({"SampleCoordinateSystem": "eye-in-head"}, "gaze-on-screen"),
        ({"PhysioType": "generic"}, "PhysioType"),
        ({"Columns": 3}, r"task-a_physio\.json.*Columns"),
    ],
)
def test_refusals(tmp_path, keys, cause):
    with pytest.raises(UserError, match=cause):
        read(bids(tmp_path, **keys))


def test_a_tab_at_the_end_of_a_row_changes_nothing(tmp_path):
    path = bids(tmp_path, ["left"], rows=[(0, 10, 20, ""), (10, 30, 40), (20, 50, 60, "", "")])
    assert read(path).eyes_px[:, 0, 1].tolist() == [20, 40, 60]
