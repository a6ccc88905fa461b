"""The `tobii` fixture, which puts the simulated SDK in the way of every bridge that a test starts."""

import json
from pathlib import Path

import pylsl
import pytest


class Control:
    def __init__(self, file):
        self.file, self.epoch_s = file, pylsl.local_clock()
        self.state = {"epoch_s": self.epoch_s, "serials": ["TP-1"], "calibration": "old"}
        self.set(eyes=True, burst=1, notifies=True)

    def set(self, **changes):
        self.state |= changes
        draft = self.file.with_suffix(".new")
        draft.write_text(json.dumps(self.state))
        draft.replace(self.file)

    @property
    def log(self):
        return self.file.with_suffix(".log").read_text().splitlines()


@pytest.fixture
def tobii(tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_TOBII", str(tmp_path / "tobii.json"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    return Control(tmp_path / "tobii.json")
