"""The real bridge and real LSL, with a simulated SDK; and the simulation against the real SDK."""
# ruff: noqa: F811

import io
import json
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import psutil
import pylsl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from engine.errors import UserError
from engine.files.layouts import channels_of, recognise
from nodes.sources import tobii_client
from nodes.sources.tobii_client import Bridge, confirm_consent, default_python
from tests.helpers import until
from tests.nodes.sources.fake_tobii.control import tobii  # noqa: F401
from tests.nodes.sources.makers import SCREEN

PROGRAM = Path(tobii_client.__file__).with_name("tobii_bridge.py")


@pytest.fixture
def bridge(tobii):
    notices = []
    with Bridge(sys.executable, notices.append) as bridge:
        bridge.notices = notices
        yield bridge


def connect(bridge, **settings):
    bridge.connect(source_id := uuid.uuid4().hex, **settings)
    inlet = pylsl.StreamInlet(pylsl.resolve_byprop("source_id", source_id, timeout=30)[0])
    inlet.open_stream(30)
    return inlet


def pull(inlet, count):
    samples, t_s = zip(*(inlet.pull_sample(30) for _ in range(count)), strict=True)
    return np.array(samples), np.array(t_s)


def test_bursts_keep_their_capture_times_and_a_missing_pupil_spoils_no_gaze(tobii, bridge):
    tobii.set(burst=20)
    inlet = connect(bridge, rate_hz=600)
    samples, t_s = pull(inlet, 120)
    layout = recognise("TobiiBridge", channels_of(inlet.info(30).as_xml()), SCREEN)
    eyes_px, measured = (gaze := layout.gaze(t_s, samples)).eyes_px, gaze.channels

    # Each sample's position tells its number, and so when it was captured on LSL's clock.
    numbers = np.round((t_s - tobii.epoch_s) * 600)
    assert layout.name == "Tobii bridge"
    assert_allclose(t_s, tobii.epoch_s + numbers / 600, rtol=0, atol=1e-4)
    assert len(set(numbers)) == 120
    assert_allclose(eyes_px[:, 0, 0], numbers % 1000 * 1.92, atol=1e-3)
    assert_array_equal(np.isnan(eyes_px[:, 1, 0]), numbers % 2 == 0)
    assert_array_equal(np.isnan(measured["pupil_mm"][:, 0]), numbers % 3 != 0)
    assert_array_equal(measured["distance_mm"][:, 0], 650)


@pytest.mark.parametrize("notifies", [True, False])
def test_an_unplugged_tracker_comes_back_as_it_was(tobii, bridge, notifies):
    inlet = connect(bridge, rate_hz=600)
    tobii.set(serials=["NEIGHBOUR"], notifies=notifies, calibration="")
    until(lambda: bridge.notices)
    with pytest.raises(UserError, match="disconnected"):
        bridge.enter()
    tobii.set(serials=["NEIGHBOUR", "TP-1"])
    back_s = pylsl.local_clock()
    until(lambda: max(inlet.pull_chunk()[1], default=0) > back_s and len(bridge.notices) == 2)
    assert "is disconnected" in bridge.notices[0] and "is back" in bridge.notices[1]
    assert [line for line in tobii.log if "subscribe" not in line] == ["rate 600", "rate 600", "restore old"]


def test_a_tracker_that_sees_no_eyes_is_not_called_unplugged(tobii, bridge):
    tobii.set(eyes=False)
    inlet = connect(bridge)
    until(lambda: len(tobii.log) > 1)
    tobii.set(eyes=True)
    assert inlet.pull_sample(30)[0] and not bridge.notices


def test_calibration(tobii, bridge):
    bridge.connect(uuid.uuid4().hex)
    with pytest.raises(UserError, match="No calibration is under way"):
        bridge.collect(0.5, 0.5)
    bridge.enter()
    tobii.set(eyes=False)
    assert not bridge.collect(0.5, 0.5) and not bridge.apply()
    tobii.set(eyes=True)
    assert all(bridge.collect(x, y) for x in (0.1, 0.5, 0.9) for y in (0.1, 0.5, 0.9))
    bridge.discard(0.1, 0.9)
    assert bridge.apply()

    tobii.set(serials=[])
    until(lambda: bridge.notices)
    tobii.set(serials=["TP-1"])
    until(lambda: "restore 8 points" in tobii.log)
    bridge.enter()
    bridge.close()
    assert [line for line in tobii.log if line in ("enter", "leave")] == ["enter", "leave"] * 2


def test_choosing_a_tracker(tobii, bridge):
    tobii.set(serials=[], calibration="")
    with pytest.raises(UserError, match=r"No Tobii tracker was found.*TX300.*setup-tobii --legacy.*Network Runtime"):
        bridge.connect("none")
    with pytest.raises(UserError, match="connection to the eye tracker failed"):
        bridge.connect("none", "tobii-prp://A")
    tobii.set(serials=["A", "B"])
    with pytest.raises(UserError, match=r"Several.*A \(Simulated Tobii\), B"):
        bridge.connect("none")
    with pytest.raises(UserError, match=r"no 300 Hz.*120, 600"):
        bridge.connect("none", "B", 300)
    assert [tracker.serial for tracker in bridge.trackers()] == ["A", "B"]
    tracker = bridge.connect(uuid.uuid4().hex, "tobii-prp://B")
    assert tracker.serial == "B"
    assert tracker.problems(SCREEN) == [("The tracker has no calibration.", "Run `engine calibrate`.")]


def test_the_bridge_ends_when_its_parent_is_killed(tobii):
    code = "import sys; from nodes.sources.tobii_client import Bridge as B; b = B(sys.executable); "
    code += f"b.connect('{uuid.uuid4().hex}'); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        (child,) = psutil.Process(parent.pid).children()
        parent.kill()

    def ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert until(ended)


def test_a_missing_set_up_names_the_step(tmp_path):
    with pytest.raises(UserError, match=r"has no Python.*engine setup-tobii"):
        Bridge(tmp_path / "python")
    with Bridge(sys.executable) as bridge:
        for _ in range(2):
            with pytest.raises(UserError, match=r"No module named 'tobii_research'.*engine setup-tobii"):
                bridge.trackers()


@pytest.mark.parametrize("answer", ["", "\n", "no\n", "y\n"])
def test_only_yes_confirms_consent(monkeypatch, capsys, answer):
    monkeypatch.setattr(sys, "stdin", io.StringIO(f" Yes\n{answer}"))
    confirm_consent()
    assert "Eye Tracking by Tobii" in capsys.readouterr().err
    with pytest.raises(UserError, match="nothing was recorded"):
        confirm_consent()


def test_every_name_exists_in_the_real_sdk(monkeypatch):
    python = Path(os.environ.get("GAZE_TOBII_PYTHON", default_python()))
    if not python.exists():
        pytest.skip("Tobii's SDK is not set up: run `engine setup-tobii`")
    if subprocess.run("unshare -rn true", shell=True, capture_output=True).returncode:
        pytest.skip("Tobii's SDK searches the network, and no network namespace is permitted here")
    monkeypatch.setenv("FAKE_TOBII", "unused")
    isolated = ["unshare", "-rn", python, "-B"]
    names = set(re.findall(r"\btr\.(\w+)", PROGRAM.read_text()))
    subprocess.run([*isolated, Path(__file__).parent / "fake_tobii/compare.py", *names], check=True)

    with subprocess.Popen([*isolated, PROGRAM], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as real:
        real.stdin.write(b'{"do": "trackers", "wanted": null}\n')
        real.stdin.flush()
        assert json.loads(real.stdout.readline()) == {"result": []}
    assert real.returncode == 0
