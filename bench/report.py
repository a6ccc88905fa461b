"""Time, memory and size of `engine report`, on simulated fixation tables of 10 readers.

python -m bench.report [READINGS ...]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from engine.messages import Look
from tests.engine.report.sessions import add_session

READERS, FIXATIONS = 10, 30


def make_study(study: Path, n_readings: int) -> None:
    rng = np.random.default_rng(0)
    truth = rng.random(n_readings // READERS) < 0.3
    for reader in range(READERS):
        answers = truth ^ (rng.random(len(truth)) < 0.1)
        looks = (
            Look(f"image-{number}", *rng.random((3, FIXATIONS)), None, f"reader-{reader}", (1024, 1024), int(answer))
            for number, answer in enumerate(answers)
        )
        add_session(study, looks, "simulated")


def main() -> None:
    for count in map(int, sys.argv[1:] or (1000, 100_000)):
        with tempfile.TemporaryDirectory() as folder:
            study, out = Path(folder, "study"), Path(folder, "report.html")
            make_study(study, count)
            command = [sys.executable, "-m", "engine", "report", study, "--out", out]
            process, peak, cpu_s = psutil.Popen(command, stdout=subprocess.DEVNULL), 0, 0.0
            while process.status() != psutil.STATUS_ZOMBIE:
                peak, cpu_s = max(peak, process.memory_info().rss), sum(process.cpu_times()[:2])
                time.sleep(0.01)
            assert process.wait() == 0
            print(f"{count:,} readings: {cpu_s:.1f} s of CPU, {peak >> 20} MB, a file of {out.stat().st_size >> 10} kB")


if __name__ == "__main__":
    main()
