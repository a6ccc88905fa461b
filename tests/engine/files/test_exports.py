"""Tobii's, SMI's and Data Viewer's exports, with the rows and the choices of columns that real ones have."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from engine.errors import UserError
from engine.messages import Gaze
from engine.screen import Screen
from tests.engine.files import makers
from tests.engine.files.makers import SCREEN, read, samples_per_reading, table, write


@pytest.mark.parametrize("make", [makers.studio2, makers.studio3, makers.smi, makers.begaze])
def test_reader_image_pupil_and_distance_are_kept(make, tmp_path):
    result = read(make(tmp_path))
    channels = next(m for m in result.messages if isinstance(m, Gaze)).channels
    assert (channels["pupil_mm"][0, 0], channels["distance_mm"][0, 0]) == (3.5, 600)
    assert [(image["image_id"], image["reader_id"]) for image in result.images] == [("cxr.png", "P0")]


def test_geometry_comes_from_the_file(tmp_path):
    other = Screen((800, 600), (400, 300), 700)
    assert read(makers.smi(tmp_path), screen=None).screen == SCREEN
    assert read(makers.studio3(tmp_path), screen=None).screen == SCREEN.at(600)
    assert read(makers.studio2(tmp_path), other).screen == Screen((1920, 1080), (400, 300), 600)


def test_studio_2_has_no_reading_between_media(tmp_path):
    def media(i):
        return ("No media", 0, 0, 0, 0, 0) if 20 <= i < 30 else (f"{i // 30}.png", 0, 1080, 1080, 420, 0)

    result = read(makers.studio2(tmp_path, media))
    assert samples_per_reading(result) == [("0.png", 20), ("1.png", 30)]
    assert result.images[0]["rect_px"] == [420, 0, 1080, 1080]


@pytest.mark.parametrize(
    "without", ["Validity", "GazePoint(Left|Right)", "GazePoint.*ADCS", "^Media", "Resolution|Participant|EyeTracker"]
)
def test_studio_3_needs_few_of_its_columns(tmp_path, without):
    result = read(makers.studio3(tmp_path, without))
    assert samples_per_reading(result) == [("cxr.png", 60)]
    assert_allclose(result.eyes_px[:, 0], makers.XY_PX)


def test_studio_fixations_without_gaze(tmp_path):
    (look,) = read(makers.studio3(tmp_path, "GazePoint"), screen=None).looks
    assert_allclose(
        [look.x * 1080, look.y * 1080, look.start_s, look.duration_s], [[60, 1020], [270, 810], [5, 5.3], [0.3, 0.3]]
    )
    head = "Data properties:\n\nSubject: P0\nScreen resolution: 1280 x 1024\n\n"
    head += "FixationIndex\tTimestamp\tFixationDuration\tMappedFixationPointX\tMappedFixationPointY\t\n"
    rows = "0\t51\t250\t320\t768\t\n"
    (look,) = read(write(tmp_path / "a-Fixation-Data.tsv", head + rows), screen=None).looks
    assert (look.reader_id, *look.x, *look.y, *look.duration_s) == ("P0", 0.25, 0.75, 0.25)


def test_a_psychopy_script_with_studios_names_is_not_taken_for_it(tmp_path):
    """Its validity is 1 for good, and its origin is the centre."""
    header = "TimeStamp,GazePointXLeft,GazePointYLeft,PupilLeft,ValidityLeft,GazePointX,GazePointY,Event"
    with pytest.raises(UserError, match="not recognised"):
        read(table(tmp_path / "a.tsv", header, [(0, 5, 5, 3, 1, 5, 5, "")], "\t"))


@pytest.mark.parametrize("rounded", [lambda us: f"{us + 2.5e11:.5E}", lambda us: str(us // 100_000 * 100_000)])
def test_microseconds_that_a_spreadsheet_rounded_give_way_to_the_milliseconds(tmp_path, rounded):
    path = makers.prolab(tmp_path)
    write(path, re.sub(r"(?<=\t)12\d{6}(?=\t)", lambda found: rounded(int(found[0])), path.read_text()))
    assert_allclose(read(path).t_s, makers.T_S)


def test_a_rounded_time_with_no_other_is_refused(tmp_path):
    path = table(tmp_path / "a.csv", "t_us,x_px,y_px", [(f"{2.5e11 + i * 16_667:.5E}", 5, 5) for i in range(200)])
    with pytest.raises(UserError, match="spreadsheet"):
        read(path)


@pytest.mark.parametrize("by_events", [False, True])
@pytest.mark.parametrize("first", [0, 30])
def test_a_calibration_is_no_reading(tmp_path, by_events, first):
    header = "Recording timestamp [ms],Sensor,Event,Gaze point X,Gaze point Y" + ",Presented Stimulus name" * (
        not by_events
    )
    rows = []
    for i in range(60):
        during = first <= i < first + 30
        if i in (first, first + 30):
            rows.append((10 * i, "", f"Eye tracker Calibration {'start' if during else 'end'}", "", "", ""))
        rows.append((10 * i, "Eye Tracker", "", 5, 5, "Eyetracker Calibration" * during))
    result = read(table(tmp_path / "a.tsv", header, [row[: 6 - by_events] for row in rows], "\t"))
    assert samples_per_reading(result) == [("a", 30)]
    assert result.events[0][0] == pytest.approx(0.3 - first / 100)


@pytest.mark.parametrize(
    ("messages", "trial", "readings"),
    [
        ({5: "a.jpg", 9: "UE-keypress A", 30: "C:\\x\\b.bmp"}, lambda i: 1, [("a.jpg", 25), ("b.bmp", 30)]),
        ({0: "a.jpg", 31: "a.jpg"}, lambda i: 1 + i // 30, [("a.jpg", 30), ("a.jpg", 29)]),
        ({0: "a.jpg", 29: "b.jpg"}, lambda i: 1 + i // 30, [("a.jpg", 30), ("b.jpg", 30)]),
        ({0: "a.jpg", 30: "a.jpg"}, lambda i: 1 + i // 30, [("a.jpg", 30), ("a.jpg", 30)]),
        ({0: "a.jpg"}, lambda i: 1 + i // 30, [("a.jpg", 30), ("P0 Samples-2", 30)]),
        ({}, lambda i: 1, [("P0 Samples", 60)]),
    ],
)
def test_smi_messages_and_trials_cut_readings(tmp_path, messages, trial, readings):
    assert samples_per_reading(read(makers.smi(tmp_path, messages, trial))) == readings


def report(tmp_path, more, rows):
    header = "RECORDING_SESSION_LABEL,CURRENT_FIX_START,CURRENT_FIX_DURATION,CURRENT_FIX_X,CURRENT_FIX_Y," + more
    fixations = [(10, 300), (340, 200), (8, 250), (290, 400)]
    rows = [("R01", *fixation, "480,00", "270,50", *row) for fixation, row in zip(fixations, rows, strict=True)]
    return table(tmp_path / "report.xls", header, rows, "\t")


@pytest.mark.parametrize(
    ("more", "first", "second", "names"),
    [
        ("TRIAL_INDEX,Trial_Index_,trial_index,image", (1, 9, 9, "a"), (2, 9, 9, "b"), ["a", "b"]),
        ("Target", ["a"], ["b"], ["report-1", "report-2"]),
        ("image", ["a.png"], ["a.png"], ["a.png", "a.png"]),
        (
            "TRIAL_LABEL,mask,stimulus,xr",
            ("Trial: 1", "m.png", 4, "x\\a.png"),
            ("Trial: 2", "m.png", 4, "b.png"),
            ["a.png", "b.png"],
        ),
        ("TRIAL_INDEX,xr", (1, "UNDEFINEDnull"), (2, "b.png"), ["report-1", "b.png"]),
    ],
)
def test_a_report_has_a_reading_for_each_trial(tmp_path, more, first, second, names):
    looks = read(report(tmp_path, more, [first, first, second, second])).looks
    assert [look.image_id for look in looks] == names
    assert [look.duration_s.sum() for look in looks] == pytest.approx([0.5, 0.65])


def test_a_report_may_give_ends_and_trials_without_fixations(tmp_path):
    header = "TRIAL_LABEL,CURRENT_FIX_START,CURRENT_FIX_END,CURRENT_FIX_X,CURRENT_FIX_Y,Target"
    path = table(tmp_path / "a.xls", header, [("Trial: 1", 100, 400, 480, 270, "t"), ("Trial: 2", *"....", "u")], "\t")
    (look,) = read(path, columns={"image_id": "Target"}).looks
    assert (look.image_id, *look.duration_s, *look.x) == ("t", 0.3, 0.25)


def test_placement_moves_a_reports_fixations_onto_the_image(tmp_path):
    path = report(tmp_path, "image,IMAGE_WIDTH,IMAGE_HEIGHT", [("a", 2000, 2000)] * 4)
    assert np.allclose(read(path, placement="fit").looks[0].x, 60 / 1080)
