"""CPU time and memory of the file readers alone, on simulated tables: python -m bench.files"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

from engine.files import open_recording
from engine.screen import Screen

SCREEN = Screen((1920, 1080), (528, 297), 650)
RANDOM = np.random.default_rng(0)


def samples(path: Path, count: int) -> None:
    x_px, y_px = RANDOM.uniform(0, 1000, (2, count)).round(2)
    lost = RANDOM.random(count) < 0.02
    columns = {"x_px": pa.array(x_px, mask=lost), "y_px": pa.array(y_px, mask=lost)}
    pa.csv.write_csv(pa.table({"t_s": np.arange(count) / 1000, **columns}), path)


def decimal_commas(path: Path, count: int) -> None:
    samples(path, count)
    path.write_text(path.read_text().replace(",", ";").replace(".", ","))


def eyelink(path: Path, count: int) -> None:
    with path.open("w") as file:
        file.write("START\t0\tLEFT\tSAMPLES\n")
        file.writelines(f"{t}\t  {t % 900}.5\t  539.6\t  281.0\t...\n" for t in range(count))


def fixations(path: Path, count: int) -> None:
    """Thirty to a reading, in shuffled rows."""
    x, y, duration_s = RANDOM.random((3, count)).round(5)
    ids = pa.array(RANDOM.permutation(count) // 30).cast(pa.string())
    pa.csv.write_csv(pa.table({"image_id": ids, "x": x, "y": y, "duration_s": duration_s}), path)


def measure(write: Callable[[Path, int], None], count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder) / "file", count)
        pa.default_memory_pool().release_unused()
        process = psutil.Process()
        before = peak = process.memory_info().rss
        start_s = time.process_time()
        for i, _ in enumerate(open_recording(path, SCREEN).messages):
            if i < 1000:
                peak = max(peak, process.memory_info().rss)
        cpu_s, size_mb = time.process_time() - start_s, path.stat().st_size / 1e6
    print(
        f"{write.__name__:15}{count:>11,} rows {size_mb:5.0f} MB {cpu_s:6.2f} s  +{(peak - before) / 1e6:.0f} MB held"
    )


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    measure(samples, 400_000)
    measure(samples, 4_000_000)
    measure(decimal_commas, 4_000_000)
    measure(eyelink, 4_000_000)
    measure(fixations, 3_000_000)
