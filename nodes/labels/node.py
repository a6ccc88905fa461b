"""The weak label of each reading, the moment it is finished."""

import math
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from engine.corrections import kind_of
from engine.errors import UserError
from engine.messages import FIXATION, Reading
from engine.node import Columns, Node, Run
from nodes.dwell import Dwell
from nodes.features import Features
from nodes.labels import cues
from nodes.labels.baseline import CUES, Baseline, Key
from nodes.labels.earlier import earlier_baselines
from nodes.labels.model import PREVALENCE, Asymmetry, GazeWs, Model, Probability, Share, label_free, load

COLUMNS: Columns = {
    "p_abnormal": float,
    "weak_label": int,
    "abstain_reason": str,
    "label_threshold": float,
    **cues.COLUMNS,
    **cues.SUSPECT_COLUMNS,
}
REMEMBERED = 10_000  # rows that a later one may supersede: the slices of a few long stacks


class Gathered(msgspec.Struct):
    model: Model
    earlier: list[Baseline]  # from the study's earlier sessions
    prevalence: float  # these two settings are kept for `engine fit labels`
    symmetric: bool


class Label(Node):
    takes = (Reading,)
    emits = (Reading,)
    columns: ClassVar[Columns] = COLUMNS

    model: str | None = None  # a file from `engine fit labels`
    abstain_between: tuple[Probability, Probability] | None = None  # no label for a p_abnormal in this range
    min_readings: Annotated[int, msgspec.Meta(ge=1)] = 3  # earlier ones of a reader, before a first label
    # Used without a model file:
    prevalence: Share = PREVALENCE
    symmetric: bool = True  # the left and right of a normal image look alike

    def gather(self, run: Run) -> object:
        if self.abstain_between and self.abstain_between[0] > self.abstain_between[1]:
            raise UserError(f"Setting 'abstain_between' is {list(self.abstain_between)}. Put the lower value first.")
        settings = run.upstream(Features).settings(run.upstream(Dwell))
        if self.model is None:
            model: Model = label_free(self.prevalence, self.symmetric)
            model.features = settings._asdict()
        else:
            model = load(Path(self.model), settings)
        if model.kind not in ("real", kind_of(run.origin)):
            run.notify(f"The label model was fitted on {model.kind} gaze. Fit one on real readings instead.")
        return msgspec.to_builtins(Gathered(model, earlier_baselines(run.study), self.prevalence, self.symmetric))

    def start(self, run: Run) -> None:
        gathered = msgspec.convert(run.gathered, Gathered)
        self._model, self._notify, self._warned = gathered.model, run.notify, False
        self._own = {(each.kind, each.reader_id): each for each in gathered.earlier}
        self._counted: OrderedDict[str | None, dict[str, float]] = OrderedDict()  # by reading_id
        self._fitted: dict[Key, Baseline] = {}
        self._typical: dict[str, Baseline] = {}
        if isinstance(self._model, Asymmetry):
            self._fitted = {(each.kind, each.reader_id): each for each in self._model.readers}
            self._typical = {self._model.typical.kind: self._model.typical} if self._model.typical else {}
        cues.measure(np.empty(0, FIXATION), 0.5)

    def process(self, message: Reading) -> Iterator[Reading]:
        columns = dict.fromkeys(COLUMNS) | self._judge(message)
        yield message.with_columns(**columns | {"label_threshold": self._model.threshold})

    def _judge(self, reading: Reading) -> dict[str, Any]:
        row = reading.row
        key = kind_of(row["origin"]), row["reader_id"]
        for earlier_id in row.get("supersedes") or ():  # this row holds its gaze, which must not count twice
            if counted := self._counted.pop(earlier_id, None):
                self._own[key] = self._own[key].plus(counted, -1)
        if not row["time_spent_s"] > 0:
            return {"abstain_reason": "flagged" if row["flags"] else "no dwell"}

        own = self._own.get(key) or Baseline(*key)
        values = cues.measure(reading.fixations, own.midline_x)  # so the cues do not depend on the model
        found: dict[str, Any] = dict(zip(cues.COLUMNS, values, strict=False))
        row = row | found
        latest = own.plus(row)
        if not row["flags"]:
            self._own[key] = latest
            self._counted[row.get("reading_id")] = {name: row[name] for name in ("centre_x", *CUES)}
            if len(self._counted) > REMEMBERED:
                self._counted.popitem(last=False)

        if isinstance(self._model, GazeWs):  # which uses no baseline
            baseline, earlier = own, self.min_readings
            self._suits(latest, self._model.normal.means[0], "Its labels will be wrong: fit it on this study.")
        else:
            baseline = self._fitted.get(key) or self._typical.get(key[0], own)
            if baseline.n <= own.n or not self._suits(
                latest, math.exp(baseline.means[2]), "Their own baseline is used."
            ):
                baseline = own
            earlier = baseline.n
        p = self._model.p_abnormal(row, baseline) if earlier else None
        label = reason = None
        if row["flags"]:
            reason = "flagged"
        elif p is None or earlier < self.min_readings:
            reason = "warming up"
        elif self.abstain_between and self.abstain_between[0] <= p <= self.abstain_between[1]:
            reason = "uncertain"
        else:
            label = int(p >= self._model.threshold)
        if 1 in (label, row["reader_label"]):
            found.update(zip(cues.SUSPECT_COLUMNS, values[len(cues.COLUMNS) :], strict=True))
        return found | {"p_abnormal": p, "weak_label": label, "abstain_reason": reason}

    def _suits(self, reader: Baseline, time_s: float, consequence: str) -> bool:
        """At another pace, or in another time unit, a model's own figures would give every image one label."""
        suits = reader.keeps_pace(time_s)
        if not suits and reader.n > self.min_readings and not self._warned:
            self._warned = True
            self._notify(
                f"A reader takes about {math.exp(reader.means[2]):.3g} s an image, and the label model expects "
                f"{time_s:.3g} s. Is the time unit right? {consequence}"
            )
        return suits
