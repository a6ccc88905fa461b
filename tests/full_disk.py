"""Run under `unshare -rm`: a study on a small disk, which fills, is freed, and is full again when the run ends."""

import subprocess
import sys
from pathlib import Path

from engine import read_table
from nodes.sources.network import confine_lsl
from tests import faults

confine_lsl()
folder = Path(sys.argv[1])
(folder / "disk").mkdir()
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "small", folder / "disk"], check=True)
with faults.Live(folder, study=folder / "disk" / "study") as live:
    live.begin()
    faults.disk_fills(live)
    live.goes_on()
    due = len(live.journalled())
    faults.fill_disk(live)
    assert live.run.stop() == 1
    live.says("of input could not be written")
    read_table(live.study)  # it opens while the disk is still full
    (live.study / "filler").unlink()
    assert live.check()
    assert live.journalled() == live.sent[: max(due, len(live.journalled()))]
