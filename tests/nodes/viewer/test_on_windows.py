"""The viewer in a real window of Windows. It covers the screen while the test runs."""

import ctypes
import os
import time

import numpy as np
import pytest

from engine import read_table
from tests import dicoms
from tests.helpers import Running, until
from tests.nodes.viewer.rig import Eye, Recorded, small_graph

pytest.importorskip("PySide6")
pytestmark = pytest.mark.skipif(os.name != "nt", reason="uses the windows of Windows")
KEY_DOWN, KEY_UP, RELEASED = 0x100, 0x101, 0xC0000001


def window(*titles):
    """It is named after its card or prompt."""
    windows, text = ctypes.windll.user32, ctypes.create_unicode_buffer(200)

    def find():
        windows.GetWindowTextW(handle := windows.GetForegroundWindow(), text, len(text))
        return any(title in text.value for title in titles) and handle

    return until(find, lambda: f"the window is {text.value!r}, not one of {titles}")


def press(handle, key):
    for message, flags in (KEY_DOWN, 1), (KEY_UP, RELEASED):
        ctypes.windll.user32.PostMessageW(handle, message, ord(key), flags)


def test_a_dicom_is_read_with_a_simulated_tracker_and_ctrl_c_closes_the_window(tmp_path):
    ctypes.windll.user32.SetProcessDPIAware()
    if [ctypes.windll.user32.GetSystemMetrics(side) for side in (0, 1)] != [1920, 1080]:
        pytest.skip("needs a screen of 1920x1080")
    dicoms.save(tmp_path / "images" / "a.dcm", dicoms.dicom(np.arange(250_000, dtype=np.uint16).reshape(500, 500)))
    recorded, viewer = Recorded(tmp_path / "study"), {"process": "viewer", "reader": "R1", "patience_s": 30}
    with Eye() as eye:
        graph = small_graph(tmp_path, source=eye.source, viewer=viewer)
        with Running(graph, "--images", tmp_path / "images") as run:
            run.wait_for("ready")
            press(handle := window("Ready to read"), "\r")
            left, top, width, height = recorded.next("image_on")["rect_px"]
            eye.rest((left + 0.25 * width, top + 0.75 * height), 1)
            time.sleep(0.3)
            press(handle, "N")
            window("No images are left")
            assert run.stop() == 0, run.output
    assert read_table(tmp_path / "study", columns=["reader_id", "reader_label"]).to_pylist() == [
        {"reader_id": "R1", "reader_label": 0}
    ]
    last = read_table(tmp_path / "study", "fixations").to_pylist()[-1]
    assert (last["x"], last["y"]) == pytest.approx((0.25, 0.75), abs=0.002)
