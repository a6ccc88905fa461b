"""Run under `unshare -rm`: a study on a small disk, which fills, is freed, and is full again when the run ends.

The home folder is on another disk, or on the same one.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from engine import read_table
from nodes.sources.network import confine_lsl
from tests import faults
from tests.helpers import ctrl_c, until

confine_lsl()
folder, one_disk = Path(sys.argv[1]), sys.argv[2] == "one disk"
(folder / "disk").mkdir()
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "small", folder / "disk"], check=True)
os.environ["HOME"] = str(home := folder / "disk" if one_disk else folder)
with faults.Live(folder, study=folder / "disk" / "study") as live:
    live.begin()
    faults.disk_fills(live)
    live.goes_on()
    faults.fill_disk(live)
    due = len(live.sent) + 2 * faults.READING_SAMPLES
    until(lambda: len(live.sent) > due + 2 * faults.RATE_HZ)
    ctrl_c(live.run.process)
    if one_disk:
        live.says("is only in memory")
        until(lambda: time.sleep(1) or "cannot end yet" in live.run.output or ctrl_c(live.run.process))
        (live.study / "filler").unlink()
        live.run.wait()
    else:
        assert live.run.wait() == 1
        live.says("goes to a spare file", "so it waits in")
        read_table(live.study)  # it opens while the disk is still full
        (live.study / "filler").unlink()
    assert len(live.check()) >= due // faults.READING_SAMPLES
    assert live.journalled() == live.sent[: max(due, len(live.journalled()))]
    assert not list(home.rglob("*.spare"))
