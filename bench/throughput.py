"""Throughput beside pymovements, taking turns: python -m bench.throughput DATA [arrays] [command] [length]"""

import argparse
import os
import select
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

import engine
from bench import figures, peers
from engine.files import open_recording
from engine.messages import Gaze
from models.detector import SCREEN, read_lund

CONTESTANTS = Path(__file__).with_name("contestants")
LARGE = 4_000_000
IDT_SAMPLES = 30_000  # all that pymovements' I-DT is given: it would take a minute over a large input
WIDE_SCREEN = engine.Screen((1920, 1080), (528, 297), 650)
SCREEN_OPTIONS = "--screen-px", "1024x768", "--screen-mm", "380x300", "--distance-mm", "670"
# Both sides start from bytecode, as installed packages do.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


class Input(NamedTuple):
    hz: int
    t_s: np.ndarray
    x_px: np.ndarray  # (n, eyes)
    y_px: np.ndarray
    screen: engine.Screen = SCREEN
    events: tuple = ()


def tiled(hz, t_s, eyes_px, count, screen=SCREEN):
    """A recording repeated to `count` samples, with its own uneven intervals."""
    times_s = np.resize(np.diff(t_s, prepend=t_s[0] - 1 / hz), count).cumsum()
    x_px, y_px = np.resize(eyes_px, (count, *eyes_px.shape[1:])).transpose(2, 0, 1).copy()
    return Input(hz, times_s, x_px, y_px, screen)


def lund(data, hz, count):
    """The 500 Hz recordings, joined and interpolated to another rate."""
    xy_px = np.concatenate([one.xy_px for one in read_lund(data) if len(one.t_s) > 400 * one.t_s[-1]])
    t_s = np.arange(0, len(xy_px) / 500, 1 / hz)
    columns = [np.interp(t_s, np.arange(len(xy_px)) / 500, column) for column in xy_px.T]
    return tiled(hz, t_s, np.column_stack(columns)[:, None], count)


def recorded(data, name, hz):
    recording = open_recording(data / "recordings" / name, WIDE_SCREEN)
    gaze = [message for message in recording.messages if isinstance(message, Gaze)]
    t_s, eyes_px = np.concatenate([g.t_s for g in gaze]), np.concatenate([g.eyes_px for g in gaze])
    return tiled(hz, t_s, eyes_px, LARGE, recording.screen)


def in_readings(given, seconds):
    shown = {"size_px": SCREEN.size_px, "rect_px": (0, 0, *SCREEN.size_px)}
    events = [engine.Event.of(t, "image_on", image_id=str(t), **shown) for t in range(0, int(given.t_s[-1]), seconds)]
    return given._replace(events=(*events, engine.Event.of(given.t_s[-1], "image_off")))


def inputs(data):
    yield "Lund, 1000 Hz", lund(data, 1000, LARGE)
    yield "Lund, 1200 Hz", lund(data, 1200, LARGE)
    yield "Lund, 1200 Hz, a reading every 30 s", in_readings(lund(data, 1200, LARGE), 30)
    yield "Lund, 60 Hz", lund(data, 60, LARGE)
    yield "SMI, 500 Hz, two eyes", recorded(data, "validation/SMI_RED500_500Hz.tsv", 500)
    yield "Tobii, 300 Hz, two eyes", recorded(data, "tobii_prolab/export_300hz.tsv", 300)
    yield "Lund, 1200 Hz, 30 s", lund(data, 1200, 36_000)
    yield "Lund, 60 Hz, 30 s", lund(data, 60, 1800)


def arrays(data, python, folder, rounds):
    command = [python, CONTESTANTS / "pymovements_timer.py"]
    speeds, ratios = defaultdict(lambda: defaultdict(list)), {}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

        def theirs(given, detector, count):
            """It gets degrees, and the mean of the eyes, for nothing."""
            eyes = [np.ma.masked_invalid(px[:count]).mean(axis=1).filled(np.nan) for px in (given.x_px, given.y_px)]
            np.save(path := folder / f"{detector}.npy", np.column_stack(eyes) * np.degrees(given.screen.geometry[2:]))

            def speed():
                print(detector, given.hz, path, file=peer.stdin, flush=True)
                return len(eyes[0]) / float(peer.stdout.readline()) / 1e6

            return speed

        def ours(given, detector):
            def speed():
                started = time.perf_counter()
                engine.analyze(given.t_s, given.x_px, given.y_px, given.screen, given.events, detector)
                return len(given.t_s) / (time.perf_counter() - started) / 1e6

            return speed

        for name, given in inputs(data):
            turns = {"their I-VT": theirs(given, "ivt", None), "their I-DT": theirs(given, "idt", IDT_SAMPLES)}
            turns |= {detector: ours(given, detector) for detector in ("ivt", "idt", "adaptive")}
            for _ in range(rounds + 1):
                for who, speed in turns.items():
                    speeds[name][who].append(speed())
            found = speeds[name] = {who: np.array(values[1:]) for who, values in speeds[name].items()}
            pairs = ("ivt", "their I-VT"), ("idt", "their I-DT"), ("adaptive", "their I-VT")
            ratios[name] = {f"{one} / {other}": found[one] / found[other] for one, other in pairs}
    figures.report("throughput-speeds", speeds, "Million samples a second", log=True)
    figures.report("throughput-ratios", ratios, "Times as fast as pymovements")


def write_csv(path, given, repeats=1, reading_s=None):
    """Positions to 0.01 px and times to a microsecond, as trackers export them."""
    with path.open("wb") as file:
        for i in range(repeats):
            t_s = ((np.arange(len(given.t_s)) + i * len(given.t_s)) / given.hz).round(6)
            columns = {"t_s": t_s, "x_px": given.x_px[:, 0].round(2), "y_px": given.y_px[:, 0].round(2)}
            columns |= {"image_id": (t_s // reading_s).astype(int)} if reading_s else {}
            table = pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})
            pa.csv.write_csv(table, file, pa.csv.WriteOptions(include_header=i == 0))
        os.fsync(file.fileno())
    return path


def take_turns(commands, study, rounds):
    """Wall-clock and CPU time, and the peak of resident memory. The first round only warms caches."""
    rows = defaultdict(lambda: defaultdict(list))
    for counts in [False, *[True] * rounds]:
        for name, command in commands.items():
            shutil.rmtree(study, ignore_errors=True)
            before, started, peak = os.times(), time.perf_counter(), 0
            process = psutil.Popen(command, stdout=subprocess.DEVNULL, env=ENVIRONMENT)
            with os.fdopen(os.pidfd_open(process.pid)) as ended:
                while not select.select([ended], [], [], 0.05)[0]:
                    peak = max(peak, process.memory_info().rss)
            process.wait()
            seconds, cpu_s = time.perf_counter() - started, sum(os.times()[2:4]) - sum(before[2:4])
            assert process.returncode == 0, name
            for column, value in {"Seconds": seconds, "CPU seconds": cpu_s, "Peak MB": peak / 1e6}.items():
                rows[name][column] += [value] * counts
    return rows


def process(path, study):
    return [sys.executable, "-m", "engine", "process", path, "--out", study, *SCREEN_OPTIONS]


def command(data, python, folder, rounds):
    commands, study = {}, folder / "study"
    for name, count in ("4 million samples", LARGE), ("30,000 samples", 30_000):
        path = write_csv(folder / f"{count}.csv", lund(data, 1000, count))
        commands[f"engine process, {name}"] = process(path, study)
        commands[f"pymovements, {name}"] = [python, CONTESTANTS / "pymovements_script.py", path, "1000"]
    figures.report("throughput-command", take_turns(commands, study, rounds), "A CSV to fixations")


def length(data, _python, folder, rounds):
    commands, study, tenth = {}, folder / "study", lund(data, 1200, 48 * 60 * 1200)
    for readings, reading_s in ("a reading every 30 s", 30), ("one reading", None):
        for name, repeats in ("48 minutes", 1), ("8 hours", 10):
            path = write_csv(folder / f"{repeats}-{reading_s}.csv", tenth, repeats, reading_s)
            commands[f"engine process, {name}, {readings}"] = process(path, study)
    figures.report("throughput-length", take_turns(commands, study, rounds), "At 1200 Hz")


def main():
    tables = {table.__name__: table for table in (arrays, command, length)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    python = peers.install("pymovements", "pymovements==0.28.0")
    peers.isolate()
    for name in options.tables:
        with tempfile.TemporaryDirectory() as folder:
            tables[name](options.data, python, Path(folder), options.rounds)


if __name__ == "__main__":
    main()
