"""Accuracy and precision on two real validation recordings: python -m bench.validation DATA"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from engine.messages import Gaze
from engine.node import Run
from engine.runtime import graph_file
from engine.runtime.access import read_table
from nodes.validation import Validation
from tests.helpers import SCREEN_OPTIONS, engine

SHOWN = ("offset_px", "offset_deg", "rms_s2s_deg", "sd_deg", "data_loss")


def plain_offset_px(path: Path, eye: str) -> float:
    """The same figure straight from the table's columns, with none of the engine's code."""
    table = np.genfromtxt(path, delimiter="\t", names=True)
    errors = np.column_stack([table[f"{eye}_{axis}"] - table[f"tar_{axis}"] for axis in "xy"])
    targets = set(table["target_id"]) - {-1}
    return float(np.mean([np.hypot(*np.nanmedian(errors[table["target_id"] == t], axis=0)) for t in targets]))


def idle_cost_us(count: int = 100_000) -> float:
    node = Validation()
    node.start(Run("validation", graph_file.default(), "", "", Path(), None, None, print, print))
    samples = [Gaze(np.array([i / 1200]), np.zeros((1, 2, 2))) for i in range(count)]
    start = time.process_time()
    for sample in samples:
        node.process(sample)
    return (time.process_time() - start) / count * 1e6


def main(data: Path) -> None:
    print("file", "eye", "targets", "plain_offset_px", *SHOWN, sep="\t")
    for path in sorted((data / "recordings" / "validation").glob("*.tsv")):
        with tempfile.TemporaryDirectory() as study:
            engine("process", path, "--out", study, *SCREEN_OPTIONS)
            rows: list[dict[str, Any]] = read_table(study, "validations").to_pylist()
        for eye in "left", "right":
            own = [row for row in rows if row["eye"] == eye]
            means = [plain_offset_px(path, eye), *(np.mean([row[key] for row in own]) for key in SHOWN)]
            print(path.stem, eye, len(own), *(f"{mean:.3f}" for mean in means), sep="\t")
    print(f"CPU time while no target is shown: {idle_cost_us():.1f} µs a message")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    main(parser.parse_args().data)
