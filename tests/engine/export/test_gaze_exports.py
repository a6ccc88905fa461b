import csv
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.errors import UserError
from engine.export import outline
from engine.export.cells import escape, unescape
from engine.files import open_recording
from engine.files.formats import expand
from engine.messages import Event, Fault, Gaze, Look
from engine.runtime.access import read_table
from tests.dicoms import NAME
from tests.helpers import SCREEN, engine

# (image, reader): formulas, paths, quotes, and an anonymous reader between two sittings of another.
SHOWN = [("=1+1", "../@a"), ("-2;=3", "../@a"), ('né "x",\ty', None), ("'t Hart", "+b"), ("'=4", "../@a")]
KEPT = ["image_id", "reader_id", "reader_label", "time_spent_s", "unique_patches", "origin"]
FORMULA = re.compile(r'[ "]*[=+\-@\t\r]')


def messages():
    """Two eyes at 120 Hz with blinks. Images follow without a break, and their events come 200 ms late."""
    rng = np.random.default_rng(0)
    t_s = 5000.123 + np.arange(1300) / 120
    points = rng.uniform((500, 200), (1400, 900), (26, 2)).repeat(50, axis=0)
    eyes_px = points[:, None] + rng.normal(0, 1, (1300, 2, 2))
    eyes_px[100:104], eyes_px[300:330, 0] = np.nan, np.nan
    sent = []
    for i, (image_id, reader_id) in enumerate(SHOWN):
        keys = {"image_id": image_id, "reader_id": reader_id, "size_px": [500, 400], "path": NAME}
        start_s = 5000.5 + 2 * i
        sent += [
            Event.of(start_s, "image_on", **keys, rect_px=[460, 140, 1000, 800]),
            Event.of(start_s + 1.1, "view", viewport_px=[0, 0, 1000, 1080]),
            Event.of(start_s + 2, "image_off", label=i % 2),
        ]
    sent += [Event(5007.0, NAME), Event(5010.6, NAME)]
    sent.sort(key=lambda event: event.t_s)
    timed = [(t_s[i + 3], Gaze(t_s[i : i + 4], eyes_px[i : i + 4])) for i in range(0, 1300, 4)]
    timed += [(event.t_s + 0.2, event) for event in sent] + [(5003.2, Fault(5003, 5003.1, "lost_samples"))]
    return [message for _, message in sorted(timed, key=lambda pair: pair[0])]


@pytest.fixture(scope="module")
def source(tmp_path_factory, record):
    study = record(tmp_path_factory.mktemp("gaze") / "study", messages())
    (study / "private").mkdir(exist_ok=True)
    (study / "private" / "notes.json").write_text(NAME)
    return study


@pytest.fixture(params=[256, outline.BLOCK_ROWS], ids=["many blocks", "one block"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(outline, "BLOCK_ROWS", request.param)


def rows(study, table, columns):
    return read_table(study, table, [*{*columns, "start_s"}]).sort_by("start_s").select(columns).to_pylist()


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def assert_same(source, back, more, until_s=np.inf):
    assert [(row["image_id"], row["reader_id"]) for row in rows(back, "readings", KEPT)] == SHOWN
    for table, columns in (
        ("readings", KEPT + more),
        ("fixations", ["start_s", "duration_s", "x", "on_image"]),
    ):
        count = sum(row["start_s"] < until_s for row in rows(source, table, ["start_s"]))
        assert rows(back, table, columns)[:count] == rows(source, table, columns)[:count] != []


@given(st.text(" \t\r\n;'\"=+-@a", max_size=8) | st.text())
def test_escaping_is_safe_and_can_be_undone(text):
    assert unescape(escape(text)) == text
    assert not FORMULA.match(escape(text))
    assert not any(FORMULA.match(cell) for cell in re.split(r"[;\t\r\n]", escape(text)))


@pytest.mark.usefixtures("blocks")
def test_bids_round_trip(source, export, process, tmp_path):
    out = export(source, "bids", tmp_path / "bids")
    back = process(tmp_path / "back", *expand(out))
    # At each change of reader a new run begins, and with it a detector that knows nothing of the noise.
    assert_same(source, back, ["dwell_s"], until_s=5004.5)
    exact = ["reader_label", "origin", "n_samples", "valid_share", "flags", "start_s", "end_s"]
    assert rows(back, "readings", exact) == rows(source, "readings", exact)
    before, after = ([row["dwell_s"] for row in rows(study, "readings", ["dwell_s"])] for study in (source, back))
    assert np.allclose(after, before, atol=2.5 / 120)
    assert [row["flags"] for row in rows(back, "readings", ["flags"])] == [[], ["lost_samples"], [], ["bad_event"], []]


def test_bids_says_who_read_what(source, export, tmp_path):
    out = export(source, "bids", tmp_path / "bids")
    assert (out / "participants.tsv").read_text().split()[2:] == [
        "sub-01",
        "../@a",
        "sub-02",
        "n/a",
        "sub-03",
        "'+b",
    ]
    assert "simulated" in json.loads((out / "dataset_description.json").read_text())["Name"]
    run = str(out / "sub-01/beh/sub-01_task-reading_run-01_")
    assert Path(run + "events.tsv").read_text().splitlines()[1] == "0.377\t2.0\treading\t'=1+1\t0"
    sidecar = json.loads(Path(run + "recording-eye2_physio.json").read_text())
    assert (sidecar["RecordedEye"], sidecar["SamplingFrequency"]) == ("right", 120)
    left = gzip.decompress(Path(run + "recording-eye1_physio.tsv.gz").read_bytes()).decode()
    assert left.count("\tn/a\tn/a\n") == 34


def test_the_bids_validator_accepts_it(source, export, tmp_path):
    validator = shutil.which("bids-validator-deno", path=Path(sys.executable).parent)
    if not validator:
        pytest.skip("bids-validator-deno is not installed")
    out = export(source, "bids", tmp_path / "bids")
    environment = os.environ | {"DENO_NO_UPDATE_CHECK": "1", "DENO_DIR": str(tmp_path / "deno")}
    result = subprocess.run([validator, out, "--json"], capture_output=True, text=True, env=environment)
    report = json.loads(result.stdout)
    assert [issue for issue in report["issues"]["issues"] if issue["severity"] == "error"] == []
    assert (result.returncode, len(report["summary"]["subjects"])) == (0, 3)


@pytest.mark.usefixtures("blocks")
def test_csv_samples_round_trip_exactly(source, export, process, tmp_path):
    file = export(source, "csv", tmp_path / "csv") / "samples/s1.csv"
    assert_same(source, process(tmp_path / "back", file), ["n_samples", "valid_share", "end_s", "dwell_s", "flags"])
    samples = [row for row in read_csv(file) if not row["event"] + row["fault"]]
    assert len(samples) == 1300
    assert sum(row["image_id"] == "'=1+1" for row in samples) == 240
    assert samples[0]["image_id"] == samples[-1]["image_id"] == samples[100]["x_px"] == ""
    assert (samples[310]["left_x_px"], samples[310]["x_px"]) == ("", samples[310]["right_x_px"])


def test_csv_fixations_round_trip(source, export, process, tmp_path):
    back = process(tmp_path / "back", export(source, "csv", tmp_path / "csv") / "fixations.csv")
    assert not all(row["on_image"] for row in rows(source, "fixations", ["on_image"]))
    ids = [row["fixation_id"] for row in rows(source, "fixations", ["fixation_id"])]
    assert len(set(ids)) < len(ids)
    same = [*KEPT, "dwell_s", "n_fixations"]
    assert rows(back, "readings", same) == rows(source, "readings", same)


def test_a_whole_csv_export_gives_each_reading_once(source, record, export, tmp_path):
    out = export(source, "csv", tmp_path / "csv")
    assert expand(out) == expand(out / "samples") == [out / "samples/s1.csv"]
    assert open_recording(out / "samples/s1.csv").screen == SCREEN
    record(tmp_path / "mixed", messages())
    record(tmp_path / "mixed", [Look("a", np.array([0.5]), np.array([0.25]), np.array([0.3]))], session_id="s2")
    out = export(tmp_path / "mixed", "csv", tmp_path / "both")
    assert expand(out) == [out / "fixations.csv"]


def test_csv_holds_no_formula_and_all_dwell(source, export, tmp_path):
    out = export(source, "csv", tmp_path / "csv")
    for file in out.rglob("*.csv"):
        for row in read_csv(file):
            assert row["origin"] == "simulated"
            assert all(re.fullmatch(r"-[\d.e+-]+", cell) for cell in row.values() if FORMULA.match(cell))
    assert "lost_samples" in read_csv(out / "readings.csv")[1]["flags"].split()
    grids = {row["reading_id"]: row["dwell_s"] for row in rows(source, "readings", ["reading_id", "dwell_s"])}
    for cell in read_csv(out / "dwell.csv"):
        grids[cell["reading_id"]][int(cell["row"]) * int(cell["grid"]) + int(cell["column"])] -= float(cell["dwell_s"])
    assert not np.any(list(grids.values()))


@pytest.mark.parametrize("kind", ["csv", "bids"])
def test_nothing_private_is_exported(source, export, tmp_path, kind):
    files = [file for file in export(source, kind, tmp_path / "out").rglob("*") if file.is_file()]
    assert len(files) >= 4
    for file in files:
        assert NAME.encode() not in (gzip.decompress if file.suffix == ".gz" else bytes)(file.read_bytes())


def test_fixation_tables_go_to_csv_only(record, export, tmp_path):
    study = record(tmp_path / "study", [Look("a", np.array([0.5]), np.array([0.25]), np.array([0.3]))])
    with pytest.raises(UserError, match="no gaze samples"):
        export(study, "bids", tmp_path / "out")
    with pytest.raises(UserError, match="no masks"):
        export(study, "png", tmp_path / "out")
    [row] = read_csv(export(study, "csv", tmp_path / "out") / "fixations.csv")
    assert (row["x"], row["y"], row["duration_s"], row["x_screen_px"]) == ("0.5", "0.25", "0.3", "")


def test_an_empty_session_gives_headers(record, export, tmp_path):
    out = export(record(tmp_path / "study", []), "csv", tmp_path / "out")
    assert all(read_csv(file) == [] for file in out.iterdir())


def test_nothing_is_overwritten(source, export, tmp_path):
    assert "Wrote" in engine("export", source, "--out", tmp_path / "out").stdout
    (tmp_path / "out/readings.csv").write_text("mine")
    for out in "out", "out/readings.csv":
        with pytest.raises(UserError, match="never overwrite"):
            export(source, "csv", tmp_path / out)
    assert (tmp_path / "out/readings.csv").read_text() == "mine"
    with pytest.raises(UserError, match="not a study"):
        export(tmp_path / "out", "csv", tmp_path / "other")


@pytest.mark.usefixtures("blocks")
def test_bids_has_a_row_for_every_sample_that_never_came(record, export, tmp_path):
    t_s, kept = 10 + np.arange(1500) / 120, np.ones(1500, bool)
    kept[[40, *range(250, 262), *range(700, 1100)]] = False
    gaze = Gaze(t_s[kept], np.full((kept.sum(), 1, 2), 500.0), {"distance_mm": np.full((kept.sum(), 1), 600.0)})
    study = record(tmp_path / "study", [gaze.part(slice(i, i + 10)) for i in range(0, kept.sum(), 10)])
    (path,) = expand(export(study, "bids", tmp_path / "out"))
    rows = [line.split("\t") for line in gzip.decompress(path.read_bytes()).decode().splitlines()]
    assert [float(row[0]) for row in rows] == pytest.approx(t_s)
    assert [set(row[1:]) != {"n/a"} for row in rows] == kept.tolist()
