"""The gaze features of Saab et al. 2021: Table 1 from the dwell grid, Table S.4 from the fixations."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from engine.arrays import Floats, Records
from engine.errors import UserError
from engine.messages import FIXATION, Reading
from engine.node import Columns, Node, Run
from nodes.dwell import PRESETS, Cells, Dwell, Preset, dwell_grid
from nodes.jit import kernel

# In the order in which the kernels return them.
COLUMNS: Columns = {
    "time_spent_s": float,
    "max_patch_s": float,
    "unique_patches": int,
    "diffusivity": float,
    "n_fixations": int,
    "salient_region": int,
    "fixation_rate_hz": float,
    "velocity_per_s": float,
    "duration_mean_s": float,
    "duration_var_s2": float,
    "distance_mean": float,
    "distance_var": float,
    "alpha_mean_deg": float,
    "alpha_var_deg2": float,
    "beta_mean_deg": float,
    "beta_var_deg2": float,
    "left_share": float,
    "right_share": float,
    "top_share": float,
    "bottom_share": float,
}


class Features(Node):
    """Each setting defaults to that of the dwell node's preset."""

    takes = (Reading,)
    emits = (Reading,)
    columns: ClassVar[Columns] = COLUMNS

    window: tuple[Cells, Cells] | None = None
    stride: Cells | None = None
    min_peak_share: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None

    def settings(self, dwell: Dwell) -> Preset:
        """Everything that the features depend on."""
        given = {key: value for key, value in msgspec.structs.asdict(self).items() if value is not None}
        return PRESETS[dwell.preset]._replace(grid=dwell.cells, **given)

    def gather(self, run: Run) -> None:
        settings = self.settings(run.upstream(Dwell))
        if max(settings.window) > settings.grid:
            raise UserError(
                f"Setting 'window' is {list(settings.window)}, larger than the dwell grid of {settings.grid} "
                "cells. Set a window that fits."
            )

    def start(self, run: Run) -> None:
        self._settings = self.settings(run.upstream(Dwell))
        features(np.empty(0, FIXATION), np.zeros((self._settings.grid,) * 2), self._settings)

    def process(self, message: Reading) -> Iterator[Reading]:
        yield message.with_columns(**features(message.fixations, message.dwell_s, self._settings))


def features(fixations: Records, dwell_s: Floats, settings: Preset) -> dict[str, Any]:
    """All features by name; None where there are too few fixations to define one."""
    values = _table_1(dwell_s, *settings.window, settings.stride, float(settings.min_peak_share))
    values += _table_s4(fixations)
    return {
        name: None if math.isnan(value) else kind(value)
        for (name, kind), value in zip(COLUMNS.items(), values, strict=True)
    }


@kernel
def _table_1(grid: Floats, rows: int, columns: int, stride: int, min_peak_share: float) -> tuple[float, ...]:
    total = peak = best = visited = 0.0
    for dwell_s in grid.flat:
        total, peak, visited = total + dwell_s, max(peak, dwell_s), visited + (dwell_s > 0)
    for top in range(0, len(grid) - rows + 1, stride):
        for left in range(0, len(grid) - columns + 1, stride):
            window = 0.0
            for dwell_s in grid[top : top + rows, left : left + columns].flat:
                window += dwell_s
            best = max(best, window)
    return total, peak if peak > min_peak_share * total else 0.0, visited, best / total


@kernel
def _table_s4(fixations: Records) -> tuple[float, ...]:
    x, y, duration = whole_fixations(fixations)
    n, total = len(x), sum(duration)
    distance, alpha, beta = np.empty(max(n - 1, 0)), np.empty(max(n - 1, 0)), np.empty(max(n - 2, 0))
    for i in range(n - 1):
        dx, dy = x[i + 1] - x[i], y[i + 1] - y[i]
        distance[i], alpha[i] = math.hypot(dx, dy), math.degrees(math.atan2(dy, dx))
        if i:  # the angle at fixation i, between the lines to its neighbours
            beta[i - 1] = abs(180 - abs(alpha[i] - alpha[i - 1]))
    halves = dwell_grid(fixations, 2) / total
    left, top = halves[0, 0] + halves[1, 0], halves[0, 0] + halves[0, 1]
    salient, most_s = np.nan, 0.0
    for region, dwell_s in enumerate(dwell_grid(fixations, 3).flat):
        if dwell_s > most_s:
            salient, most_s = region, dwell_s
    counts = float(n), salient, n / total, sum(distance) / total
    spreads = _mean_var(duration) + _mean_var(distance) + _mean_var(alpha) + _mean_var(beta)
    return counts + spreads + (left, 1 - left, top, 1 - top)


@kernel
def whole_fixations(fixations: Records) -> tuple[Floats, Floats, Floats]:
    """(x, y, duration_s) on the image, with the pieces of each fixation joined at their weighted centre."""
    x, y, duration = np.zeros(len(fixations)), np.zeros(len(fixations)), np.zeros(len(fixations))
    n, last_id = 0, -1
    for piece in fixations:
        if piece["on_image"] and piece["duration_s"] > 0:
            if piece["fixation_id"] != last_id:
                n, last_id = n + 1, piece["fixation_id"]
            duration[n - 1] += piece["duration_s"]
            weight = piece["duration_s"] / duration[n - 1]
            x[n - 1] += (piece["x"] - x[n - 1]) * weight
            y[n - 1] += (piece["y"] - y[n - 1]) * weight
    return x[:n], y[:n], duration[:n]


@kernel
def _mean_var(values: Floats) -> tuple[float, float]:
    mean = sum(values) / len(values)  # NaN for none
    return mean, sum((values - mean) ** 2) / len(values)
