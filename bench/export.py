"""Time and memory of exports and of the image loader, on generated data: python -m bench.export"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

from engine import graph_file, journal, study
from engine.images import ImageFolder, Window, open_image
from engine.messages import Event, Gaze
from tests.dicoms import dicom, save

RATE_HZ, CHUNK, READING_S = 1200, 12, 10


def cpu_ms(work: Callable[[], object], repeats: int = 9) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return float(np.median(times)) * 1000


def write_session(folder: Path, minutes: int) -> None:
    graph = graph_file.default()
    graph.screen = graph_file.DEFAULT_SCREEN
    study.create(folder)
    rng, samples = np.random.default_rng(0), RATE_HZ * READING_S
    with study.journal_path(folder, "s").open("wb") as file:
        file.write(journal.opening(journal.Header("s", "", "", "simulated", graph, {})))
        for start_s in range(0, 60 * minutes, READING_S):
            shown = {"image_id": str(start_s), "size_px": [1000, 1000], "rect_px": [460, 40, 1000, 1000]}
            file.write(journal.record(Event.of(start_s, "image_on", **shown)))
            t_s, eyes_px = start_s + np.arange(samples) / RATE_HZ, rng.uniform(0, 1080, (samples, 2, 2))
            for i in range(0, samples, CHUNK):
                file.write(journal.record(Gaze(t_s[i : i + CHUNK], eyes_px[i : i + CHUNK])))


def exports(folder: Path) -> None:
    for minutes in 6, 60:
        write_session(source := folder / f"study-{minutes}", minutes)
        for kind in "csv", "bids":
            with tempfile.TemporaryDirectory(dir=folder) as out:
                command = [sys.executable, "-m", "engine", "export", str(source), "--format", kind]
                child = psutil.Popen([*command, "--out", out], stdout=subprocess.DEVNULL)
                peak, cpu_s = 0, 0.0
                while child.poll() is None:
                    with contextlib.suppress(psutil.Error):
                        peak, cpu_s = max(peak, child.memory_info().rss), sum(child.cpu_times()[:2])
                    time.sleep(0.02)
                assert child.returncode == 0
            print(f"{kind}, {minutes} min at {RATE_HZ} Hz: {cpu_s:.1f} s of CPU, peak {peak / 1e6:.0f} MB")


def images(folder: Path) -> None:
    stored = np.random.default_rng(0).integers(0, 65_536, (3000, 3000), np.uint16)
    path = save(folder / "xray.dcm", dicom(stored, "MONOCHROME1", WindowCenter=20_000, WindowWidth=30_000))
    frame = open_image(path).frame()
    print(f"3000x3000 16-bit DICOM, file to pixels: {cpu_ms(lambda: open_image(path).pixels()):.0f} ms")
    print(f"A new window: {cpu_ms(lambda: frame.display(Window(9000, 500))):.0f} ms")

    (inner := folder / "images" / "inner").mkdir(parents=True)
    for number in range(100_000):
        (inner / f"{number}.dcm").touch()
    for path in inner, inner.parent:
        os.utime(path, (0, 0))  # a folder that has only just changed is listed again at each miss
    flat, nested = ImageFolder(inner), ImageFolder(inner.parent)
    print(f"Finding one of 100,000 files: {cpu_ms(lambda: flat.path('777')):.2f} ms")
    first, later = cpu_ms(lambda: nested.path("777"), 1), cpu_ms(lambda: nested.path("778"))
    print(f"In a subfolder: {first:.0f} ms, then {later:.2f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        images(Path(scratch))
        exports(Path(scratch))
