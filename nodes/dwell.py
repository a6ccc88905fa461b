"""Patch dwell: the time that fixations spent in each cell of a grid over the image."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, NamedTuple

import msgspec
import numpy as np

from engine.arrays import Floats, Records
from engine.messages import FIXATION, Reading, Scanpath
from engine.node import Columns, Node, Run
from nodes.jit import kernel

Cells = Annotated[int, msgspec.Meta(ge=1, le=256)]


class Preset(NamedTuple):
    grid: int
    window: tuple[int, int]  # rows, columns
    stride: int
    min_peak_share: float


# The settings of Saab et al. 2021 for chest X-rays and for brain metastases.
PRESETS = {"cxr": Preset(25, (25, 12), 13, 0.0), "mets": Preset(10, (2, 2), 1, 0.3)}


class Dwell(Node):
    takes = (Scanpath,)
    emits = (Reading,)
    columns: ClassVar[Columns] = {"dwell_s": list[float]}

    preset: Literal["cxr", "mets"] = "cxr"
    grid: Cells | None = None  # cells per side, instead of the preset's

    @property
    def cells(self) -> int:
        return self.grid or PRESETS[self.preset].grid

    def start(self, run: Run) -> None:
        dwell_grid(np.empty(0, FIXATION), self.cells)

    def process(self, message: Scanpath) -> Iterator[Reading]:
        grid = dwell_grid(message.fixations, self.cells)
        yield Reading(message.row | {"dwell_s": grid.ravel()}, message.fixations, message.trail, grid)


@kernel
def dwell_grid(fixations: Records, cells: int) -> Floats:
    """Seconds of on-image fixation per cell, of shape (cells, cells); rows are y."""
    grid = np.zeros((cells, cells))
    for fixation in fixations:
        if fixation["on_image"]:
            row = min(int(fixation["y"] * cells), cells - 1)
            column = min(int(fixation["x"] * cells), cells - 1)
            grid[row, column] += fixation["duration_s"]
    return grid
