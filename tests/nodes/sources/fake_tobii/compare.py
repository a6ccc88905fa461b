"""Run under the bridge's Python: fails unless the real SDK has the given names and all that the fake has."""

import inspect
import runpy
import sys
from pathlib import Path

fake = runpy.run_path(Path(sys.path.pop(0), "tobii_research.py"))
real = __import__("tobii_research")
assert sys.version_info[:2] == (3, 10) and real.__version__

for name in sys.argv[1:]:
    ours, theirs = fake[name], getattr(real, name)
    if isinstance(ours, str):
        assert ours == theirs, name
        continue
    assert inspect.signature(ours) == inspect.signature(theirs), name
    for method in (key for key in vars(ours) if not key.startswith("_")):
        assert inspect.signature(getattr(ours, method)) == inspect.signature(getattr(theirs, method)), method

for owner, attributes in {
    real.EyeTracker: ("address", "serial_number", "model"),
    real.DisplayArea: ("width", "height"),
    real.CalibrationResult: ("status",),
}.items():
    assert all(hasattr(owner, attribute) for attribute in attributes), owner


class Watched(dict):
    """The SDK builds its GazeData from the dictionary that the bridge gets, and so reveals its keys."""

    def __getitem__(self, key):
        unread.discard(key)
        return (0.5, 0.5, 0.5) if "trackbox" in key else super().__getitem__(key)  # only SDK 1 has those


sample = Watched(fake["_sample"](0, 0.0))
unread = set(sample)
real.GazeData(sample)
assert not unread, unread
