"""Put live runs through faults, at random, and check the study after each. Needs Linux, for a disk that can fill.

python -m bench.faults [--rounds N] [--only FAULT ...]
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from engine.runtime import recovery
from nodes.sources.network import confine_lsl
from tests import faults
from tests.faulty_nodes import ENDS, RUBBISH

PASSING = [faults.tracker_vanishes, faults.subscriber_stalls, faults.writer_blocks, faults.disk_fills]
PASSING = {fault.__name__: fault for fault in [*PASSING, faults.viewer_babbles, faults.second_engine]}
FAULTS = [*PASSING, *ENDS, *RUBBISH, "model_fails", "model_hangs"]


def trial(name, folder, disk, rng):
    """Gives the readings and gaze samples that came through, and the longest time between syncs of the journal."""
    at = rng.randint(1, 5)
    if name in PASSING:
        edits = []
    elif name.startswith("model_"):
        edits = [faults.bad_model(name.removeprefix("model_"))]
    else:
        edits = [faults.own_node(name, at, "chain" if name in RUBBISH else rng.choice(["chain", "capture"]))]
    with faults.Live(folder, *edits, study=disk / "study") as live:
        live.begin()
        time.sleep(rng.uniform(0, 1.5))
        if name in PASSING:
            for other in dict.fromkeys([name, rng.choice(list(PASSING))]):
                PASSING[other](live)
        elif name == "model_fails":
            live.says("No prediction: The model fails")
        else:
            live.says("ALARM Lag" if name.endswith(("hangs", "spins")) else "ALARM Crashed")
        live.goes_on()
        crashed = bool(edits) and name != "model_fails"
        assert live.stop() == crashed, live.run.output
        rows = live.check(rebuild=crashed, sound=at - 1 if name in RUBBISH else None)
        return len(rows), len(live.sent), np.diff([t_s for _, t_s in live.syncs()]).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3, help="of every fault")
    parser.add_argument("--only", nargs="+", choices=FAULTS, default=FAULTS)
    parser.add_argument("--disk", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.disk:
        with tempfile.TemporaryDirectory() as disk:
            command = [sys.executable, "-m", "bench.faults", *sys.argv[1:], "--disk", disk]
            sys.exit(subprocess.call(["unshare", "-rm", *command]))
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "small", options.disk], check=True)
    confine_lsl()
    recovery.HANG_S = 10
    results = []
    for number in range(options.rounds):
        for name in options.only:
            with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory(dir=options.disk) as disk:
                results.append(trial(name, Path(folder), Path(disk), random.Random(f"{name} {number}")))
            print("{}: {} readings, {:,} samples, synced every {:.2f} s".format(name, *results[-1]), flush=True)
    readings, samples, sync_s = zip(*results, strict=True)
    print(f"{len(results)} runs: all {sum(readings):,} readings and {sum(samples):,} samples are kept.")
    print(f"The longest time between two syncs of a journal was {max(sync_s):.2f} s.")


if __name__ == "__main__":
    main()
