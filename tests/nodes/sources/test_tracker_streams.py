"""Each maker's simulated stream, and the Tobii bridge, through real LSL into a source node."""
# ruff: noqa: F811

import io
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from math import nan

import numpy as np
import psutil
import pylsl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from engine.errors import UserError
from engine.messages import Event, Fault
from engine.runtime.access import read_table
from nodes.sources.lsl import Lsl
from nodes.sources.network import private_outlet
from nodes.sources.tobii import Tobii
from tests.helpers import Running, Tracker, engine, image_on, started, until, write_graph
from tests.nodes.sources.fake_tobii.control import tobii  # noqa: F401
from tests.nodes.sources.makers import STREAMS
from tests.nodes.sources.streaming import gaze_in, streaming


@pytest.fixture(autouse=True)
def no_search_for_rivals(monkeypatch):
    monkeypatch.setattr(Lsl, "search_s", 0)


def receive(stream, samples):
    viewer, source_id = Tracker(), uuid.uuid4().hex
    outlet = private_outlet(stream.info(source_id))
    source = started(Lsl(gaze=source_id, events=viewer.source["events"], max_late_s=0.1), "source")
    now_s = pylsl.local_clock()
    t_s = (time.time() if stream.name == "EyeLogic" else now_s) + np.arange(len(samples)) / 120
    with streaming(source) as emitted:
        viewer.send(image_on(now_s))
        outlet.push_chunk(samples, list(t_s))
        until(lambda: source.n_received == len(samples) + 1)
    gaze = gaze_in(emitted)
    t_s = np.concatenate([chunk.t_s for chunk in gaze])
    assert_allclose(np.diff(t_s), 1 / 120, atol=1e-6)
    assert abs(t_s[0] - now_s) < 60 and not any(isinstance(message, Fault) for message in emitted)
    return np.concatenate([chunk.eyes_px for chunk in gaze])


def test_each_makers_stream_arrives_as_pixels():
    with ThreadPoolExecutor(4) as pool:  # each mostly waits
        received = pool.map(lambda stream: receive(stream, [stream.seen, stream.lost] * 2), STREAMS.values())
        for stream, eyes_px in zip(STREAMS.values(), received, strict=True):
            expected = [stream.eyes_px, np.full_like(stream.eyes_px, nan, float)] * 2
            assert_array_equal(eyes_px, expected, stream.layout)


@pytest.mark.parametrize(("maker", "pupil_channels"), [("tobii", [2, 5]), ("titta", [7, 8, 25, 26])])
def test_a_pupil_missing_from_two_samples_in_three_leaves_gaze_valid(maker, pupil_channels):
    stream = STREAMS[maker]
    samples = np.tile(stream.seen, (12, 1))
    samples[np.ix_(np.arange(12) % 3 > 0, pupil_channels)] = nan
    assert_array_equal(receive(stream, samples.tolist()), [stream.eyes_px] * 12)


def bridge_pids(tobii):
    return sorted({int(line.split()[1]) for line in tobii.log if line.startswith("subscribe")})


def test_a_crashed_bridge_is_started_again_and_none_outlives_the_node(tobii, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("yes\n"))
    monkeypatch.setattr("nodes.sources.tobii.RESTART_S", 0.1)
    viewer, said = Tracker(), []
    source = Tobii(python=sys.executable, events=viewer.source["events"], max_late_s=0.1)
    with streaming(started(source, "source", notify=said.append)) as emitted:
        assert "Recording gaze: Simulated Tobii TP-1, 120 Hz. Eye Tracking by Tobii." in said
        psutil.Process(*bridge_pids(tobii)).kill()
        until(lambda: "is back" in said[-1])
        back_s = pylsl.local_clock()
        until(lambda: any(gaze.t_s[-1] > back_s for gaze in gaze_in(emitted)))
    assert said[-1] == "Gaze is no longer being recorded."
    assert [psutil.pid_exists(pid) for pid in bridge_pids(tobii)] == [False, False]


def test_without_consent_nothing_starts(tobii, tmp_path):
    done = engine("run", write_graph(tmp_path, "tobii", source={"python": sys.executable}), check=False, input="")
    assert done.returncode and "Consent was not confirmed" in done.stderr
    assert not tobii.file.with_suffix(".log").exists() and not list(tmp_path.glob("study/journal*/*"))


def test_a_missing_set_up_is_named_before_consent_is_asked(tmp_path):
    with pytest.raises(UserError, match="engine setup-tobii"):
        started(Tobii(python=str(tmp_path / "python")), "source")


def test_a_session_with_a_tobii(tobii, tmp_path):
    viewer = Tracker()
    graph = write_graph(tmp_path, "tobii", source={"python": sys.executable, "events": viewer.source["events"]})
    (tmp_path / "answer").write_text("yes\n")
    with (tmp_path / "answer").open() as answer, Running(graph, stdin=answer) as run:
        run.wait_for("ready")
        now_s = pylsl.local_clock()
        viewer.send(image_on(now_s + 0.1))
        time.sleep(0.6)
        viewer.send(Event.of(now_s + 0.6, "image_off"))
        assert run.stop() == 0
    (row,) = read_table(tmp_path / "study", "readings").to_pylist()
    assert row["origin"] == "tracker" and row["n_samples"] > 0
    assert "Recording gaze" in run.output and not any(map(psutil.pid_exists, bridge_pids(tobii)))
