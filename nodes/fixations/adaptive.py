"""The default detector: a small neural network that was fitted to human coders' labels."""

from pathlib import Path

import msgspec
import numpy as np

from engine.arrays import Codes, Floats
from engine.messages import FIXATING, NEW_FIXATION, OTHER
from engine.node import Run
from engine.screen import Screen
from nodes.fixations.adaptive_grid import (
    AHEAD,
    BEHIND,
    BY_STEP,
    DROPOUT,
    LOST,
    N_FEATURES,
    NOISE,
    SCORE,
    Grid,
    Singles,
    X,
    Y,
)
from nodes.fixations.detector import Degrees, Detector, Seconds
from nodes.jit import kernel

NETWORK_FILE = Path(__file__).with_suffix(".json")
MAX_DRIFT_DEG = 2.0  # gaze that creeps further starts a new fixation, so that dwell lands where it was


class Network(msgspec.Struct, forbid_unknown_fields=True):
    """One layer of rectified units, whose weighted sum is positive during a fixation. Biases come last."""

    hidden: list[list[float]]  # (units, N_FEATURES + 1)
    output: list[float]  # (units + 1,)
    credit: str = ""

    def __post_init__(self) -> None:
        if len(self.output) != len(self.hidden) + 1 or {len(row) for row in self.hidden} != {N_FEATURES + 1}:
            raise ValueError(f"expected rows of {N_FEATURES + 1} weights, and one more output than rows")


class Adaptive(Detector):
    """Adapts to the tracker's rate and noise, and looks 33 ms ahead. See docs/fixations.md."""

    merge_deg: Degrees = 0.2  # more would undo small saccades that human coders mark
    min_duration_s: Seconds = 0.04
    network: Network | None = None  # in place of the built-in one, as in cross-validation

    def gather(self, run: Run) -> object:
        """The built-in weights are journalled, so that a refit never changes how a session replays."""
        return None if self.network else msgspec.json.decode(NETWORK_FILE.read_bytes())

    def start(self, run: Run) -> None:
        self.network = self.network or msgspec.convert(run.gathered, Network | None)
        super().start(run)

    def reset(self, screen: Screen) -> None:
        network = self.network or msgspec.json.decode(NETWORK_FILE.read_bytes(), type=Network)
        self._weights = np.array(network.hidden, np.float32), np.array(network.output, np.float32)
        self._grid = Grid(screen, self.max_gap_s)
        self._cell, self._kind = np.empty(0), np.empty(0, np.int8)  # of the unjudged samples
        self._onset_deg = np.full(2, np.nan)  # where the current fixation began
        self.classify(np.empty(0), np.empty(0), np.empty(0), final=False)

    def classify(self, t_s: Floats, x_px: Floats, y_px: Floats, final: bool) -> Codes:
        held, judged, cells = len(self._cell), 0, self._grid.cells
        cell, kind = np.empty(held + len(t_s)), np.empty(held + len(t_s), np.int8)
        cell[:held], kind[:held] = self._cell, self._kind
        # Strided or read-only arrays would each compile the kernels anew.
        t_s, x_px, y_px = (a if a.flags.carray else a.copy() for a in (t_s, x_px, y_px))
        for taken, first, features in self._grid.feed(t_s, x_px, y_px, final, cell, kind):
            _score(features, *self._weights, cells[SCORE])
            scored = BEHIND + 1 + features.shape[1]
            judged = _judge(cells, first, scored, self._onset_deg, cell, kind, judged, held + taken)
        self._cell, self._kind = cell[judged:], kind[judged:]
        return kind[:judged]


@kernel
def _score(features: Singles, hidden: Singles, output: Singles, scores: Floats) -> None:
    """Run the network. Cells are the inner loop, so each sum has one order whatever the chunk size."""
    n, total = features.shape[1], scores[BEHIND + 1 :]
    unit = np.empty(n, np.float32)
    for i in range(n):
        total[i] = output[-1]
    for row in range(len(hidden)):
        weights, bias, gain = hidden[row], hidden[row, -1], output[row]
        for i in range(n):
            unit[i] = bias
        for k in range(0, N_FEATURES, 3):  # three at a time saves loads and stores
            a, b, c = weights[k], weights[k + 1], weights[k + 2]
            for i in range(n):
                unit[i] += a * features[k, i] + b * features[k + 1, i] + c * features[k + 2, i]
        for i in range(n):
            total[i] += gain * max(unit[i], np.float32(0))


@kernel
def _judge(
    cells: Floats, first: int, scored: int, onset_deg: Floats, cell: Floats, kind: Codes, i: int, stop: int
) -> int:
    """Settle the kinds from the i-th sample on, as far as there are scores. Returns where that is."""
    x_onset, y_onset = onset_deg[0], onset_deg[1]
    origin = first + 0.5  # scores belong to the cells' centres
    while i < stop:
        if kind[i] == OTHER:
            x_onset, i = np.nan, i + 1
            continue
        n = int(cell[i] - origin)
        if n + 1 >= scored:
            break
        if kind[i] == BY_STEP:
            kind[i], i = FIXATING, i + 1
            continue
        before, after, share = cells[SCORE, n], cells[SCORE, n + 1], cell[i] - origin - n
        fixating = (1 - share) * before + share * after > 0
        if kind[i] == DROPOUT:  # part of a fixation only if gaze is about to return: a blink earns no dwell
            returns = cells[LOST, n + 1 + AHEAD] - cells[LOST, n + AHEAD] < 0.99
            kind[i], fixating = FIXATING, fixating and returns and not np.isnan(x_onset)
        if not fixating:
            kind[i], x_onset, i = OTHER, np.nan, i + 1
            continue
        x, y = (cells[X, n + 1] - cells[X, n - 1]) / 2, (cells[Y, n + 1] - cells[Y, n - 1]) / 2
        if (x - x_onset) ** 2 + (y - y_onset) ** 2 > MAX_DRIFT_DEG**2 + 25 * cells[NOISE, n]:
            kind[i] = NEW_FIXATION
        if kind[i] == NEW_FIXATION or np.isnan(x_onset):
            x_onset, y_onset = x, y
        i += 1
        if before > 0 and after > 0:  # the other samples between these two cells would fare the same
            while i < stop and kind[i] == FIXATING and origin + n <= cell[i] < origin + n + 1:
                i += 1
    onset_deg[0], onset_deg[1] = x_onset, y_onset
    return i
