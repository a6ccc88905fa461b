"""The two label models, and their file: plain JSON."""

import math
from collections.abc import Mapping
from pathlib import Path
from statistics import NormalDist
from typing import Annotated, Any, Literal

import msgspec

from engine.errors import UserError
from engine.study.paths import write_whole
from nodes.dwell import Preset
from nodes.labels.baseline import Baseline

MAX_MODEL_BYTES = 20_000_000
PAPER_FEATURES = ("time_spent_s", "max_patch_s", "unique_patches", "diffusivity")

STEEPNESS = 1.3  # log-odds per standard deviation of the cue, before any label is seen: an AUROC near 0.8
PREVALENCE = 0.22  # of pneumothorax in Saab et al. 2021

Share = Annotated[float, msgspec.Meta(gt=0, lt=1)]
Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]
Positive = Annotated[float, msgspec.Meta(gt=0)]


def logit(p: float) -> float:
    p = min(max(p, 1e-15), 1 - 1e-15)
    return math.log(p / (1 - p))


def sigmoid(log_odds: float) -> float:
    return 1 / (1 + math.exp(min(-log_odds, 700)))


class Base(msgspec.Struct, tag_field="method", forbid_unknown_fields=True, kw_only=True):
    format: Literal[1] = 1
    features: dict[str, int | float | tuple[int, int]] = {}  # the `Preset` that it was fitted with
    kind: str = "real"  # of the gaze that it was fitted on
    prevalence: Share
    threshold: Probability  # the lowest p_abnormal that is labelled 1


class Asymmetry(Base, tag="asymmetry", kw_only=True):
    """Logistic regression on cues that are standardised per reader."""

    weights: tuple[float, float, float, float]  # of `baseline.CUES`
    intercept: float
    readers: list[Baseline] = []
    typical: Baseline | None = None  # stands in for a new reader's own baseline

    def p_abnormal(self, row: Mapping[str, Any], baseline: Baseline) -> float:
        scores = baseline.standardise(row)
        return sigmoid(self.intercept + sum(w * z for w, z in zip(self.weights, scores, strict=True)))


class Gaussians(msgspec.Struct, forbid_unknown_fields=True):
    """One per feature of PAPER_FEATURES."""

    means: tuple[float, float, float, float]
    sds: tuple[Positive, Positive, Positive, Positive]

    def log_density(self, row: Mapping[str, Any]) -> float:
        total = 0.0
        for name, mean, sd in zip(PAPER_FEATURES, self.means, self.sds, strict=True):
            z = (row[name] - mean) / sd
            total -= 0.5 * z * z + math.log(sd)
        return total


class GazeWs(Base, tag="gaze-ws", kw_only=True):
    """Saab et al. 2021: Gaussian naive Bayes on the four features of their Table 1."""

    normal: Gaussians
    abnormal: Gaussians

    def p_abnormal(self, row: Mapping[str, Any], baseline: Baseline | None = None) -> float:
        return sigmoid(logit(self.prevalence) + self.abnormal.log_density(row) - self.normal.log_density(row))


LabelModel = Asymmetry | GazeWs


def label_free(prevalence: float = PREVALENCE, symmetric: bool = True) -> Asymmetry:
    """The model whose mean probability, and whose share of positive labels, are about `prevalence`."""
    intercept = logit(prevalence) * math.sqrt(1 + 0.346 * STEEPNESS**2)  # mean of a logistic-normal
    threshold = sigmoid(intercept - NormalDist(0, STEEPNESS).inv_cdf(prevalence))
    weights = (STEEPNESS, 0.0, 0.0, 0.0) if symmetric else (0.0, STEEPNESS, 0.0, 0.0)
    return Asymmetry(prevalence=prevalence, threshold=threshold, weights=weights, intercept=intercept)


def save(model: LabelModel, path: Path) -> None:
    write_whole(path, msgspec.json.format(msgspec.json.encode(model)) + b"\n")


def load(path: Path, settings: Preset) -> LabelModel:
    """Refuses a model that was fitted with other feature settings than these."""
    advice = "Make one with `engine fit labels STUDY --out FILE`."
    if not path.is_file():
        raise UserError(f"There is no label model at {path}. {advice}")
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise UserError(f"{path} is over {MAX_MODEL_BYTES // 10**6} MB, so it is no label model. {advice}")
    try:
        model: LabelModel = msgspec.json.decode(path.read_text("utf-8-sig"), type=LabelModel)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not a label model ({error}). {advice}") from None
    changed = [
        f"{name} is {value} here and {model.features.get(name)} in the model"
        for name, value in settings._asdict().items()
        if model.features.get(name) != value
    ]
    if changed:
        raise UserError(
            f"The label model {path} was fitted with other feature settings: {'; '.join(changed)}. Give the "
            "dwell and features nodes the model's settings, or fit a model on a study made with this graph."
        )
    return model
