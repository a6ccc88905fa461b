"""Faults of a live run with a real tracker stream. bench/faults.py, kills.py and soak.py are the long versions."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from engine import UserError, read_table, subscribe
from engine.runtime import recovery
from nodes.predict import Predict
from tests import faults
from tests.faults import Live, bad_model, own_node
from tests.helpers import in_namespaces, started, until
from tests.soak import soak


def test_no_faulty_node_or_model_stops_the_recording_and_the_readings_are_rebuilt(tmp_path, capsys):
    pytest.importorskip("onnx")
    edits = *map(own_node, ("segfaults", "exits", "spins")), bad_model("fails"), own_node("shapeless", 3, "chain")
    with Live(tmp_path, *edits) as live:
        live.begin()
        live.says(
            "Node 'segfaults' gets a process of its own",
            "Node 'exits' crashed: SystemExit",
            "with node 'segfaults'",
            "ALARM Lag: process 'spins.apart'",
            "No prediction: The model fails",
            "A Reading from 'shapeless' is malformed",
        )
        live.goes_on()
        assert live.stop() == 1
        assert "Process 'spins.apart' hangs" in live.run.output
        assert len(live.check(rebuild=True)) > 3
    assert "is incomplete, and its raw input is kept" in capsys.readouterr().err


@pytest.mark.parametrize(("size", "words"), [(None, "not what a classifier gives"), (50, "is damaged")])
def test_a_misshapen_or_corrupt_model_is_refused_before_the_recording_begins(tmp_path, size, words):
    pytest.importorskip("onnx")
    bad_model("misshapen")(tmp_path, {"store": {"inputs": []}})
    path = tmp_path / "misshapen.onnx"
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(UserError, match=words):
        started(Predict(str(path)), "label", tmp_path, tmp_path)


def test_a_hung_model_is_given_up_before_memory_runs_out_and_holds_up_only_one_command(tmp_path, monkeypatch, capsys):
    pytest.importorskip("onnx")
    with Live(tmp_path, bad_model("hangs"), own_node("raises", 999_999, "chain"), LITTLE_MEMORY="1") as live:
        live.begin()
        live.says("memory is running out, so it is ended", "with node 'model-hangs'")
        live.goes_on()
        assert live.stop() == 1
    monkeypatch.setattr(recovery, "HANG_S", 0.5)
    read_table(live.study)
    monkeypatch.delattr(subprocess, "run")
    read_table(live.study)
    assert capsys.readouterr().err.count("A node hung in its replay") == 2


def test_a_lost_tracker_a_stalled_subscriber_and_bad_events_are_reported_and_lose_nothing(tmp_path):
    with Live(tmp_path) as live:
        live.begin()
        live.goes_on()
        faults.viewer_babbles(live)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda fault: fault(live), [faults.subscriber_stalls, faults.tracker_vanishes]))
        live.goes_on()
        size = live.journals()[0].stat().st_size
        until(lambda: live.syncs()[-1][0] >= size)  # while it runs, and unasked
        assert live.stop() == 0
        rows = live.check()
    assert f"Malformed viewer event ignored: {len(faults.BAD_EVENTS) - 1} in all" in live.run.output
    assert "Malformed image_off" in live.run.output
    assert "Viewer event late or out of order: " in live.run.output
    assert any("bad_event" in row["flags"] for row in rows)
    assert live.published[-3:] == rows[-3:]  # the other subscriber heard on


@pytest.mark.parametrize("disks", ["two disks", "one disk"])
def test_a_full_disk_raises_an_alarm_and_ctrl_c_then_loses_nothing(tmp_path, disks):
    in_namespaces("-m", sys.executable, Path(__file__).parents[3] / "full_disk.py", tmp_path, disks)


def test_a_subscription_gets_each_reading_once_through_a_kill_and_a_torn_tail(tmp_path):
    with Live(tmp_path) as live:
        live.begin()
        subscription, family = subscribe(live.study, timeout_s=100), live.family()
        heard = [next(subscription)]
        family["store"].suspend()  # so that some readings are published, but not stored
        live.says(f"reading {len(read_table(live.study)) + 3}:")
        faults.kill(family.values())
        assert not psutil.wait_procs(family.values(), timeout=100)[1]
        with live.journals()[0].open("ab") as file:
            file.write(b"\x40\0\0\0torn")
        while any(live.study.glob("open/*")):
            heard.append(next(subscription))
        rows = live.check()
        heard += [next(subscription) for _ in rows[len(heard) :]]
    unmasked = {"mask_path": None}  # a subscriber hears of a mask that may then fail
    assert [row | unmasked for row in heard] == [row | unmasked for row in rows]
    assert len(rows) > 3


def test_five_minutes_of_1200_hz_at_speed_lose_no_sample(tmp_path):
    _, totals = soak(tmp_path, seconds=300, speed=200, reading_s=10, max_late_s=2)  # which compares every sample
    assert totals["samples"] > 360_000
