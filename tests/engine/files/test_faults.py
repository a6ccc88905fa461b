"""Faults of real recordings, from the file through `engine process` to the study's rows."""

import numpy as np
import pytest

from engine.runtime.access import read_table
from tests import tobii_labels
from tests.engine.files import makers
from tests.helpers import engine

SCREEN = ["--screen-px", "1920x1080", "--screen-mm", "528x297", "--distance-mm", "650"]
T_S = 100 + np.arange(480) / 120
XY_PX = np.repeat([[400.0, 300], [1400, 300], [1400, 800], [400, 800]], 120, axis=0)  # a second on each
INDEX = np.arange(480)


def swapped():
    order = INDEX.copy()
    order[50::100], order[51::100] = INDEX[51::100], INDEX[50::100]
    return T_S[order], XY_PX[order]


def without(start, stop):
    return np.delete(T_S, slice(start, stop)), np.delete(XY_PX, slice(start, stop), axis=0)


FILES = {
    "clean": (T_S, XY_PX),
    "swapped": swapped(),
    "repeated": (np.where(INDEX == 60, T_S[59], T_S), XY_PX),
    "hole": without(150, 186),
    "skipped": without(120, 360),
    "there_and_back": (T_S - 10 * ((INDEX >= 150) & (INDEX < 300)), XY_PX),
    "other_screen": (T_S, XY_PX * 2),
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, out = tmp_path_factory.mktemp("files"), tmp_path_factory.mktemp("study")
    for name, (t_s, xy_px) in FILES.items():
        makers.table(folder / f"{name}.csv", "t_s,x_px,y_px", np.column_stack([t_s, xy_px]).tolist())
    stepped = zip(T_S - 10 * (INDEX >= 150), *XY_PX.T, np.where(INDEX < 240, "before", "after"), strict=True)
    makers.table(folder / "stepped.csv", "t_s,x_px,y_px,image_id", stepped)
    makers.xdf(folder, makers.xdf_stream("Eyes", *without(150, 198), ["x_px", "y_px"]))
    makers.write(folder / "bad.csv", (folder / "clean.csv").read_text() + "104,oops,1\n")
    result = engine("process", folder, folder / "clean.csv", "--out", out, *SCREEN, check=False)
    readings, fixations = read_table(out, "readings").to_pylist(), read_table(out, "fixations").to_pylist()
    for row in readings:
        row["fixations"] = [f for f in fixations if f["image_id"] == row["image_id"]]
        row["onsets_s"] = sorted(f["start_s"] for f in row["fixations"])
    return {"result": result, "count": len(readings)} | {row["image_id"]: row for row in readings}


def test_a_bad_file_spoils_no_other_and_a_repeat_adds_nothing(study):
    assert study["result"].returncode == 1
    assert "bad.csv, line 482" in study["result"].stderr
    assert study["count"] == len(FILES) + 3


@pytest.mark.parametrize("name", ["clean", "swapped", "repeated", "there_and_back"])
def test_fixations_stay_whole_and_the_last_is_kept(study, name):
    assert study[name]["n_samples"] == 480
    assert study[name]["onsets_s"] == pytest.approx([100, 101, 102, 103], abs=0.04)
    assert [f["duration_s"] for f in study[name]["fixations"]] == pytest.approx([1] * 4, abs=0.06)


@pytest.mark.parametrize(("name", "lost_s"), [("hole", 0.3), ("lab", 0.4), ("skipped", 2)])
def test_a_hole_is_data_loss_and_moves_no_onset(study, name, lost_s):
    assert study[name]["valid_share"] == pytest.approx(1 - lost_s / 4, abs=0.01)
    assert study[name]["onsets_s"][-1] == pytest.approx(103, abs=0.04)
    assert study[name]["time_spent_s"] == pytest.approx(4 - lost_s, abs=0.15)


def test_a_clock_step_flags_its_reading_and_leaves_the_next_its_own_gaze(study):
    assert ("clock_step" in study["before"]["flags"], study["after"]["flags"]) == (True, [])
    assert (study["before"]["n_samples"], study["after"]["n_samples"]) == (240, 240)
    assert [f["y_screen_px"] for f in study["after"]["fixations"]] == [800, 800]


def test_pixels_of_another_screen_are_flagged(study):
    assert (study["other_screen"]["flags"], study["clean"]["flags"]) == (["off_screen"], [])


def test_ivt_agrees_with_tobii(data):
    result = tobii_labels.compare(data)
    assert result["agreement, %"] >= 98
    assert abs(result["fixations"] - 40) <= 1
