"""The weak label of each reading and of each case, the moment it is finished."""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from engine.corrections import kind_of
from engine.errors import UserError
from engine.messages import FIXATION, Case, Reading
from engine.node import Columns, Node, Run
from engine.study.paths import whole_id
from nodes.dwell import Dwell
from nodes.features import Features
from nodes.labels import cues
from nodes.labels.baseline import CUES, Baseline, Key
from nodes.labels.earlier import earlier_baselines
from nodes.labels.model import PREVALENCE, Asymmetry, GazeWs, LabelModel, Probability, Share, label_free, load

VERDICT: Columns = {"p_abnormal": float, "weak_label": int, "abstain_reason": str, "label_threshold": float}
COLUMNS = VERDICT | cues.COLUMNS | cues.SUSPECT_COLUMNS
REMEMBERED = 10_000  # rows that a later one may supersede: the slices of a few long stacks


class Gathered(msgspec.Struct):
    model: LabelModel
    earlier: list[Baseline]  # from the study's earlier sessions
    prevalence: float  # these two settings are kept for `engine fit labels`
    symmetric: bool


class Label(Node):
    role = "label"
    takes = (Reading, Case)
    emits = (Reading,)
    columns: ClassVar[Columns] = COLUMNS
    case_columns: ClassVar[Columns] = VERDICT | cues.COLUMNS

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
            model: LabelModel = label_free(self.prevalence, self.symmetric)
            model.features = settings._asdict()
        else:
            model = load(Path(self.model), settings)
        if model.kind not in ("real", kind_of(run.origin)):
            run.notify(f"The label model was fitted on {model.kind} gaze. Fit one on real readings instead.")
        return msgspec.to_builtins(Gathered(model, earlier_baselines(run.study), self.prevalence, self.symmetric))

    def start(self, run: Run) -> None:
        gathered = msgspec.convert(run.gathered, Gathered)
        self._model, self._notify, self._warned = gathered.model, run.notify, False
        self._own = {each.key: each for each in gathered.earlier}
        self._counted: OrderedDict[tuple[bool, str | None], dict[str, float]] = OrderedDict()  # by row
        self._readings: list[Reading] = []  # of the case that is ending
        self._fitted: dict[Key, Baseline] = {}
        self._typical: dict[str, Baseline] = {}
        if isinstance(self._model, Asymmetry):
            self._fitted = {each.key: each for each in self._model.readers}
            self._typical = {self._model.typical.kind: self._model.typical} if self._model.typical else {}
        cues.measure(np.empty(0, FIXATION), 0.5)

    def process(self, message: Reading | Case) -> Iterator[Reading | Case]:
        if isinstance(message, Case):
            yield self._label_case(message)
        else:
            yield (reading := self._label_reading(message))
            self._readings.append(reading)

    def _label_reading(self, reading: Reading) -> Reading:
        row, own = reading.row, self._baseline(reading.row, whole=False)
        if not row["time_spent_s"] > 0 or row.get("glimpsed"):
            reason = "flagged" if row["flags"] else "glimpsed" if row["time_spent_s"] else "no dwell"
            found: dict[str, Any] = {"abstain_reason": reason}
        else:
            values = cues.measure(reading.fixations, own.midline_x)  # so the cues do not depend on the model
            found = dict(zip(cues.COLUMNS, values, strict=False))
            found |= self._judge(row | found, own, row.get("reading_id"))
            if 1 in (found["weak_label"], row["reader_label"]):
                found.update(zip(cues.SUSPECT_COLUMNS, values[len(cues.COLUMNS) :], strict=True))
        return reading.with_columns(**dict.fromkeys(COLUMNS) | found | {"label_threshold": self._model.threshold})

    def _label_case(self, case: Case) -> Case:
        """That of its one reading. A case of several is judged as a whole, against the reader's others of several."""
        readings = [each for each in self._readings if each.row["case_key"] == case.row["case_key"]]
        self._readings = []
        common = [
            flag for each in readings[:1] for flag in each.row["flags"] if all(flag in r.row["flags"] for r in readings)
        ]
        case = case.with_columns(
            **dict.fromkeys(self.case_columns), flags=list(dict.fromkeys(case.row["flags"] + common))
        )
        row, own, images = case.row, self._baseline(case.row, whole=True), defaultdict[str, bytearray](bytearray)
        if len(readings) == 1:
            return case.with_columns(**{name: readings[0].row[name] for name in VERDICT})
        for reading in readings:
            if reading.row["time_spent_s"] > 0:
                images[whole_id(reading.row["reading_id"])] += reading.fixations.tobytes()
        found: dict[str, Any] = {"abstain_reason": "flagged" if row["flags"] else "no dwell"}
        if images:
            found = cues.of_whole([np.frombuffer(rows, FIXATION) for rows in images.values()], own.midline_x)
            scored = [each.row["p_abnormal"] for each in readings if each.row["p_abnormal"] is not None]
            found |= self._judge(row | found, own, row["case_key"], max(scored, default=None))
        return case.with_columns(**found | {"label_threshold": self._model.threshold})

    def _baseline(self, row: dict[str, Any], whole: bool) -> Baseline:
        """The reader's own so far, less the rows that this one supersedes: it holds their gaze."""
        key = kind_of(row["origin"]), row["reader_id"], whole
        for earlier_id in row.get("supersedes") or ():
            if counted := self._counted.pop((whole, earlier_id), None):
                self._own[key] = self._own[key].plus(counted, -1)
        return self._own.get(key) or Baseline(*key[:2], whole=whole)

    def _judge(
        self, row: dict[str, Any], own: Baseline, row_id: str | None, highest: float | None = None
    ) -> dict[str, Any]:
        """`highest` is the probability of a whole case's most suspect reading."""
        latest = own.plus(row)
        if not row["flags"] and not row.get("practice"):
            self._own[own.key] = latest
            self._counted[own.whole, row_id] = {name: row[name] for name in ("centre_x", *CUES)}
            if len(self._counted) > REMEMBERED:
                self._counted.popitem(last=False)

        if isinstance(self._model, GazeWs):  # which uses no baseline, and knows only single images
            p, earlier = highest if own.whole else self._model.p_abnormal(row), self.min_readings
            if not own.whole:
                self._suits(latest, self._model.normal.means[0], "Its labels will be wrong: fit it on this study.")
        else:
            baseline = own if own.whole else self._fitted.get(own.key) or self._typical.get(own.kind, own)
            if baseline.n <= own.n or not self._suits(
                latest, math.exp(baseline.means[2]), "Their own baseline is used."
            ):
                baseline = own
            p, earlier = self._model.p_abnormal(row, baseline) if baseline.n else None, baseline.n
        label = reason = None
        if row["flags"]:
            reason = "flagged"
        elif p is None or earlier < self.min_readings:
            reason = "warming up" if earlier < self.min_readings else "glimpsed"
        elif self.abstain_between and self.abstain_between[0] <= p <= self.abstain_between[1]:
            reason = "uncertain"
        else:
            label = int(p >= self._model.threshold)
        return {"p_abnormal": p, "weak_label": label, "abstain_reason": reason}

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
