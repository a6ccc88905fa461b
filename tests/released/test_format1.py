"""What users stored with version 0.1.0 opens whole, replays, and can be added to. See README.md."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml

from engine import read_table
from tests.helpers import engine, save_graph

STUDIES = "live", "killed", "viewer", "imported"


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format1.zip"), tmp_path)
    return tmp_path


def stored(study, table):
    return [row for path in sorted(study.glob(f"{table}/*.parquet")) for row in pq.read_table(path).to_pylist()]


def assert_holds(study, table, expected):
    """Each expected row is there once, and in its order. There may be more rows and columns."""
    ids = {row["reading_id"] for row in expected}
    found = [row for row in read_table(study, table).to_pylist() if row["reading_id"] in ids]
    assert len(found) == len(expected) > 0
    for new, old in zip(found, expected, strict=True):
        for column, value in old.items():
            close = pytest.approx(value, rel=1e-5, abs=1e-6) if column == "dwell_s" or type(value) is float else value
            assert new[column] == close, (table, old["reading_id"], column)


@pytest.mark.parametrize("name", STUDIES)
def test_a_released_study_opens_whole_and_replays_to_the_same_rows(released, name):
    study, again = released / name, released / "again"
    before = {table: stored(study, table) for table in ("readings", "fixations", "masks")}
    engine("process", study, "--out", again)
    for table, rows in before.items():
        assert_holds(study, table, rows)
        assert_holds(again, table, rows)


@pytest.mark.parametrize("name", STUDIES)
def test_a_released_study_is_reported_exported_and_added_to(released, name):
    study = released / name
    count = len(read_table(study))
    engine("report", study, "--pixels", "--out", released / "report.html")
    assert "data:image/jpeg" in (released / "report.html").read_text("utf-8")
    for kind, pattern in {
        "csv": "samples/*.csv",
        "bids": "sub-01/beh/*.gz",
        "nifti": "*.nii.gz",
        "seg": "*.dcm",
    }.items():
        engine("export", study, "--format", kind, "--out", released / kind)
        assert list((released / kind).glob(pattern))

    (released / "more.csv").write_text("image_id,x,y,duration_s\nanother,0.4,0.5,0.3\n")
    models = "--label-model", released / "labels.json", "--mask-model", released / "masks.json"
    engine("process", released / "more.csv", "--out", study, *models)
    assert len(read_table(study)) == count + 1


def test_the_reading_that_was_open_at_a_kill_is_restored(released):
    [row] = [row for row in read_table(released / "killed").to_pylist() if row["image_id"] == "b"]
    assert row["flags"] == ["interrupted"] and row["time_spent_s"] > 0.5


def test_a_released_graph_file_runs_into_a_released_study(released):
    graph = yaml.safe_load((released / "graph.yaml").read_text())
    graph["nodes"]["source"] |= {"readings": 2, "reading_s": 1, "seed": 1}
    engine("run", save_graph(released, graph), "--out", released / "live")
    assert read_table(released / "live")["weak_label"].is_valid().to_pylist() == [False] * 3 + [True] * 5
