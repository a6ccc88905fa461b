"""SIGKILL one process of a simulated run, or all of them, at a random moment, and check the study afterwards.

python -m bench.kills [--kills N]
"""

import argparse
import contextlib
import json
import random
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow.dataset
import zmq

from engine import journal, read_table, study
from engine.messages import Gaze
from tests.helpers import Running, write_graph

SPEED = 20


def kill_once(folder, rng):
    """The victim's name, the published readings, and the last published gaze stamp."""
    graph = write_graph(folder, "simulated", source={"readings": 1000, "speed": SPEED, "seed": rng.randrange(999)})
    with Running(graph) as run, zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.subscribe("")
        socket.connect(run.wait_for("Publishing on").split()[-1])
        run.wait_for("ready")
        launcher = psutil.Process(run.process.pid)
        family = {"launcher": launcher} | {child.cmdline()[-1]: child for child in launcher.children()}
        victim = rng.choice([*family, "all", "all"])
        time.sleep(rng.uniform(0.3, 2))
        for process in family.values() if victim == "all" else [family[victim]]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        run.wait()
        assert not psutil.wait_procs(family.values(), timeout=30)[1], f"a process outlived {victim}"
        heard = {b"reading": [], b"gaze": []}
        while socket.poll(0):
            topic, body = socket.recv_multipart()
            heard.get(topic, []).append(json.loads(body))
    return victim, heard[b"reading"], heard[b"gaze"][-1]["t_s"][-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=30)
    kills, rng = parser.parse_args().kills, random.Random(0)
    published, worst_s = 0, 0.0
    for _ in range(kills):
        with tempfile.TemporaryDirectory() as name:
            victim, readings, last_s = kill_once(Path(name), rng)
            folder = Path(name, "study")
            pyarrow.dataset.dataset(folder / "readings").to_table()  # it opens before any recovery, too
            stored = read_table(folder).to_pylist()
            assert len({row["reading_id"] for row in stored}) == len(stored), f"a reading is doubled after {victim}"
            assert stored[: len(readings)] == readings, f"a published reading is lost or changed after {victim}"
            kept_s = max(m.t_s[-1] for m in journal.read(study.journals(folder)[0])[1] if isinstance(m, Gaze))
            published, worst_s = published + len(readings), max(worst_s, (last_s - kept_s) / SPEED)
    print(f"{kills} kills: all {published} published readings are stored once and unchanged.")
    print(f"At worst, the gaze of the last {1000 * worst_s:.0f} ms was lost.")


if __name__ == "__main__":
    main()
