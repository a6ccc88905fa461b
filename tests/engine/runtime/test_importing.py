"""From a file to a study's rows."""

import pytest

from engine.runtime.access import read_table
from engine.runtime.importing import Importer
from engine.study.paths import create_study, journal_paths
from tests.engine.files import makers
from tests.engine.files.makers import SCREEN, asc, asc_samples, table, write
from tests.helpers import engine


def imported(study, *paths):
    """Each file by a command of its own."""
    create_study(study)
    for path in paths:
        Importer(study, None, SCREEN, None, {}, print, lambda _: None).add(path)
    return read_table(study, "readings").sort_by("image_id").to_pylist()


@pytest.mark.parametrize("make", [makers.plain, makers.plain_fixations])
def test_the_same_table_saved_in_another_way_is_skipped(tmp_path, make):
    path, study = make(tmp_path), tmp_path / "study"
    text = path.read_text()
    forms = [text.replace("\n", "\r\n"), "\ufeff" + text + "\n\n", text.replace(",", ";").replace(".", ",")]
    again = [write(tmp_path / str(i) / path.name, form) for i, form in enumerate(forms)]
    assert len(imported(study, path, *again)) == len(journal_paths(study)) == 1
    other = write(tmp_path / "other" / path.name, text.replace("0.75", "0.7").replace("810", "800"))
    assert len(imported(study, other)) == 2


def test_each_reading_of_a_table_keeps_its_origin(tmp_path):
    rows = [
        (name, 0.5, 0.5, 1, origin)
        for name, origin in zip("abcd", ("tracker", "mouse", "simulated", "file"), strict=True)
    ]
    path = table(tmp_path / "a.csv", "image_id,x,y,duration_s,origin", rows)
    assert [row["origin"] for row in imported(tmp_path / "study", path, path)] == ["file", "mouse", "simulated", "file"]


def test_pauses_between_and_within_trials_are_no_lost_gaze(tmp_path):
    def block(t_s):
        samples = asc_samples([(t_s + i / 100, 480, 270, True) for i in range(30)])
        return f"START {t_s * 1000} LEFT\n{samples}END {t_s * 1000 + 300}\n"

    path = asc(tmp_path, f"MSG 990 TRIALID 1\n{block(1)}MSG 3990 TRIALID 2\n{block(4)}{block(7)}")
    rows = imported(tmp_path / "study", path)
    assert [(row["n_samples"], row["flags"]) for row in rows] == [(30, []), (60, [])]
    assert [row["valid_share"] for row in rows] == pytest.approx([1, 1])


@pytest.mark.parametrize(("rate_hz", "lost"), [(10, 0), (5, 0), (10, 10)])
def test_a_slow_tracker_is_flagged_and_has_lost_only_its_holes(tmp_path, rate_hz, lost):
    rows = [(1000 * i // rate_hz, 480, 270) for i in range(41) if not 10 <= i < 10 + lost]
    (row,) = imported(tmp_path / "study", makers.bids(tmp_path, ["left"], rows=rows))
    assert row["valid_share"] == pytest.approx(1 - lost / 40)
    assert "low_rate" in row["flags"]


def test_the_command_takes_a_map(tmp_path):
    path = table(tmp_path / "a.csv", "Pic,Ms,Across,Down", [("a", 300, 480, 270)])
    columns = [
        f"--column={pair}" for pair in ("image_id=Pic", "duration_ms=Ms", "x_screen_px=Across", "y_screen_px=Down")
    ]
    screen = ["--screen-px", "1920x1080", "--screen-mm", "528x297", "--distance-mm", "650"]
    engine("process", path, "--out", tmp_path / "study", *screen, *columns)
    (row,) = read_table(tmp_path / "study", "fixations").to_pylist()
    assert (row["image_id"], row["x"], row["duration_s"]) == ("a", 0.25, 0.3)
