"""The highest rate at which the default graph takes simulated gaze from another process, and how soon it is ready.

python -m bench.rate
"""

import argparse
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pylsl

from bench import figures, rig
from engine import Event, read_table
from nodes.sources.network import confine_lsl
from tests.helpers import ENGINE, Running, Tracker, image_on, write_graph

READING_S, PUSH_S = 4, 0.005


def flood(tracker_hz, per_s, seconds, folder):
    """Sends at a steady pace, without asking whether the engine keeps up."""
    tracker, xy_px = Tracker(tracker_hz), rig.simulated_gaze(1200, READING_S)
    xy_px = xy_px[np.arange(READING_S * tracker_hz) * 1200 // tracker_hz]
    n_readings, step = int(per_s * seconds / len(xy_px)), int(per_s * PUSH_S)
    began_s = time.monotonic()
    with Running(write_graph(folder, source=tracker.source | {"own_clock": per_s > tracker_hz})) as run:
        run.wait_for("ready")
        ready_s, pids = time.monotonic() - began_s, [member.pid for member in rig.family(run.process)]
        began_s, cpu_s = pylsl.local_clock(), rig.cpu_s(pids)
        for reading in range(n_readings + 1):  # the last stops as soon as it lets the one before it close
            t_s = began_s + reading * READING_S + np.arange(len(xy_px)) / tracker_hz
            tracker.send(image_on(t_s[0]) if reading < n_readings else Event.of(t_s[0], "image_off"))
            for first in range(0, len(t_s) if reading < n_readings else tracker_hz // 20, step):
                time.sleep(max(began_s + (reading * len(t_s) + first + step) / per_s - pylsl.local_clock(), 0))
                tracker.gaze.push_chunk(xy_px[first : first + step], t_s[first : first + step].tolist())
        took_s, cpu_s = pylsl.local_clock() - began_s, rig.cpu_s(pids) - cpu_s
        run.wait_for(f"reading {n_readings}:")
        behind_s = pylsl.local_clock() - began_s - took_s
        run.process.terminate()
        assert run.wait() == 0, run.output
    n_sent = n_readings * len(xy_px)
    return {
        "Sent a second": n_sent / took_s,
        "Lost": n_sent - sum(read_table(folder / "study")["n_samples"].to_pylist()),
        "Behind at the end, ms": 1000 * behind_s,
        "CPU, % of a core": 100 * cpu_s / took_s,
        "Ready, s": ready_s,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rates", type=int, nargs="+", default=[120_000, 300_000, 600_000, 900_000])
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    confine_lsl()
    rows, help_s = defaultdict(lambda: defaultdict(list)), []
    for tracker_hz, per_s in [(120_000, 120_000), *((1200, per_s) for per_s in options.rates)] * options.rounds:
        with tempfile.TemporaryDirectory() as folder:
            for column, value in flood(tracker_hz, per_s, options.seconds, Path(folder)).items():
                rows[f"Engine: {tracker_hz:,} Hz at {per_s / tracker_hz:.0f}×"][column].append(value)
        began_s = time.monotonic()
        subprocess.run([*ENGINE, "--help"], check=True, capture_output=True)
        help_s.append(time.monotonic() - began_s)
    figures.report("rate", rows)
    print(f"`engine --help` answers in {figures.spread(help_s)} s.")


if __name__ == "__main__":
    main()
