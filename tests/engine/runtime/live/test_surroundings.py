"""Nothing around a run can stop it: not its terminal, not a program that reads the study, not a move of the study."""

import contextlib
import os
import shutil
import subprocess
import sys

import psutil
import pyarrow.dataset as ds
import pytest
import yaml

from engine import read_table, subscribe
from tests.faults import Live, kill, put
from tests.helpers import ENGINE, OWN_CONSOLE, Tracker, ctrl_c, read_image, save_graph, until
from tests.nodes.viewer.rig import small_graph

CHATTY = """
import sys
from engine import Node, Reading
from engine.messages import Status

class Chatty(Node):
    takes = (Reading, Status)

    def process(self, message):
        if isinstance(message, Reading):
            for stream in sys.stdout, sys.stderr:
                print(*["more than a pipe holds"] * 4000, file=stream)
        elif "tracker lost" in message.alarms:
            with open("alarms", "a") as file:
                file.write("!")
        return ()
"""


def test_a_library_loads_while_a_thread_waits_for_input():
    code = """
import threading, time
from engine.runtime.live.pipes import take_stdin
taken = take_stdin()
threading.Thread(target=lambda: print(taken.read(1))).start()
time.sleep(0.2)
import scipy.linalg
print("loaded", flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"loaded"
        assert process.communicate(b"x")[0].strip() == b"b'x'"


@pytest.mark.parametrize("fault", ["stops reading", "exits", "is full"])
def test_recording_and_alarms_go_on_whatever_the_reader_of_the_output_does(tmp_path, fault):
    if fault == "is full" and sys.platform != "linux":
        pytest.skip("needs /dev/full")
    tracker, study = Tracker(), tmp_path / "study"
    (tmp_path / "chatty.py").write_text(CHATTY)
    graph = yaml.safe_load(small_graph(tmp_path, source=tracker.source).read_text())
    graph["nodes"] = put(graph["nodes"], "chatty", {"use": "chatty:Chatty", "inputs": ["dwell"]}, "store")
    with contextlib.ExitStack() as stack:
        out = stack.enter_context(open("/dev/full", "wb")) if fault == "is full" else subprocess.PIPE  # noqa: PTH123
        command = [*ENGINE, "run", save_graph(tmp_path, graph)]
        run = stack.enter_context(subprocess.Popen(command, stdout=out, stderr=subprocess.STDOUT, **OWN_CONSOLE))
        stack.callback(kill, [psutil.Process(run.pid)])
        if run.stdout:
            next(line for line in run.stdout if line.startswith(b"ready"))
        if fault == "exits":
            run.stdout.close()
        until((alarms := tmp_path / "alarms").exists)
        for name in "abc":
            read_image(tracker, name)
        before = alarms.read_text()
        until(lambda: alarms.read_text() != before)
        ctrl_c(run)
        until(lambda: not any(study.glob("open/*")))
        if fault == "stops reading":
            assert b"3 readings added" in run.stdout.read()
        assert run.wait() == 0
    assert read_table(study)["image_id"].to_pylist() == list("abc")


def test_rows_are_stored_with_no_alarm_while_a_program_holds_every_table_open(tmp_path):
    with Live(tmp_path) as live, contextlib.ExitStack() as held:
        live.begin()
        subscription, heard = subscribe(live.study, timeout_s=100), []
        for _ in range(6):
            for path in live.study.glob("*/[!.]*.parquet"):
                with contextlib.suppress(PermissionError):  # it is being replaced
                    held.enter_context(path.open("rb"))
            heard.append(next(subscription))
        assert live.stop() == 0, live.run.output
        assert "cannot be written" not in live.run.output
        assert not any(live.study.glob("open/*"))
        assert ds.dataset(live.study / "readings").count_rows() == len(rows := live.check())
    assert [row["reading_id"] for row in heard] == [row["reading_id"] for row in rows[:6]]


@pytest.mark.skipif(os.name == "nt", reason="Windows moves no folder that has a file open")
@pytest.mark.parametrize("fault", ["renamed", "renamed and put back", "deleted"])
def test_a_study_that_is_moved_raises_an_alarm_and_loses_no_reading(tmp_path, fault):
    with Live(tmp_path) as live:
        live.begin()
        live.goes_on()
        moved = live.study.rename(tmp_path / "moved")
        live.says("ALARM The study's folder was moved")
        if fault == "deleted":
            shutil.rmtree(moved)
        due = len(live.sent) + 1500
        until(lambda: len(live.sent) > due + 2400)
        assert not live.study.exists()
        if fault == "renamed and put back":
            moved.rename(live.study)
            live.says("Alarm over: study gone")
        assert live.run.stop() == (0 if fault == "renamed and put back" else 1), live.run.output
        assert "Traceback" not in live.run.output
        live.study = moved if fault == "renamed" else live.study
        assert live.journalled()[:due] == live.sent[:due]
        rows = read_table(live.study)
        assert sum(rows["n_samples"].to_pylist()) >= due - 1
        assert set(rows["reading_id"].to_pylist()) >= {row["reading_id"] for row in live.heard()}
