"""Fitting the natural-viewing mask model to a few expert masks."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold

from engine.arrays import Bools, Records
from engine.corrections import counted_readings
from engine.errors import UserError
from engine.images import ImageFolder, open_image
from engine.images.folder import EXTENSIONS
from engine.images.image import Pixels
from engine.messages import FIXATION
from engine.tables import fixations_of
from nodes.masks.model import CUES, MaskModel
from nodes.masks.natural import Evidence, fitted_score
from nodes.masks.patch import Patch, rescaled
from nodes.masks.smoothing import Map

FOLDS = 5  # and so the fewest images that will do
MAX_READINGS = 500  # thirteen numbers have long settled by then
CELLS = 1000  # drawn from each reading


class Example(NamedTuple):
    """One reading with its expert mask, on the cells of its patch."""

    image_id: str
    patch: Patch
    cues: Map
    default_score: Map
    expert: Bools
    missed: float  # the expert's area outside the patch

    @classmethod
    def of(cls, image_id: str, fixations: Records, image: Pixels, expert: Bools) -> "Example":
        patch = Patch(fixations, (expert.shape[1], expert.shape[0]))
        evidence, part = Evidence(patch, image), expert[patch.box]
        missed = (expert.sum() - part.sum()) * evidence.score.size / part.size
        cells = patch.crop(expert.astype(np.uint8) * 255) > 127
        return cls(image_id, patch, evidence.cues(), evidence.score, cells, float(missed))

    def dice(self, model: MaskModel | None) -> float:
        score = self.default_score if model is None else fitted_score(self.cues, model)
        return dice(self.patch.tidy(score) > 0, self.expert, self.missed)


def dice(a: Bools, b: Bools, missed: float = 0) -> float:
    """Overlap from 0 to 1, where `missed` is area that only one of them has beyond the arrays."""
    total = np.count_nonzero(a) + np.count_nonzero(b) + missed
    return float(2 * np.count_nonzero(a & b) / total) if total else 1.0


def fit(examples: Sequence[Example]) -> MaskModel:
    rng = np.random.default_rng(0)
    drawn = [(example, rng.choice(example.expert.size, CELLS, replace=False)) for example in examples]
    cues = np.concatenate([e.cues.reshape(-1, len(CUES))[cells] for e, cells in drawn], dtype=np.float64)
    lesion = np.concatenate([e.expert.ravel()[cells] for e, cells in drawn])
    if lesion.all() or not lesion.any():
        raise UserError(
            "The expert masks have no border near the gaze. Check that they are white on black, "
            "and belong to these images."
        )
    scale = cues.std(0) + 0.01  # grey images have no colour cues
    strength = np.full(len(lesion), 0.1)  # the same as C=0.1, a parameter that scikit-learn 1.10 deprecates
    regression = LogisticRegression(solver="newton-cholesky").fit(cues / scale, lesion, sample_weight=strength)
    weights = dict(zip(CUES, (regression.coef_[0] / scale).round(5).tolist(), strict=True))
    return MaskModel("gaze-engine mask model 1", weights, round(float(regression.intercept_[0]), 5))


def cross_validate(examples: Sequence[Example]) -> tuple[float, float]:
    """Mean Dice of the default, and of models that were fitted without the image that they are scored on."""
    fitted = []
    for train, test in GroupKFold(FOLDS).split(examples, groups=[e.image_id for e in examples]):
        model = fit([examples[i] for i in train])
        fitted += [examples[i].dice(model) for i in test]
    return float(np.mean([example.dice(None) for example in examples])), float(np.mean(fitted))


def read_examples(study: Path, images: Path, masks: Path, notify: Callable[[str], None]) -> list[Example]:
    """The study's naturally viewed readings that have an expert mask with a lesion in it."""
    if not masks.is_dir():
        raise UserError(f"The folder {masks} does not exist. Give the expert masks' folder with --masks.")
    pictures, experts = ImageFolder(images, study), ImageFolder(masks)
    examples: list[Example] = []

    @functools.lru_cache(1)  # readings come by image
    def outlined(image_id: str, slice: int | None) -> tuple[Pixels, Bools] | None:
        expert = expert_mask(pictures, experts, image_id, slice)
        return (pictures.open(image_id).pixels(slice), expert) if expert is not None and expert.any() else None

    has_mask = functools.lru_cache(1)(lambda image_id: _mask_name(pictures, experts, image_id) is not None)
    for row, fixations in _viewings(study, has_mask):
        if pair := outlined(row["image_id"], row["slice"]):
            height, width = pair[1].shape
            examples.append(Example.of(row["image_id"], rescaled(fixations, row, (width, height)), *pair))
        if len(examples) == MAX_READINGS:
            notify(f"Using the first {MAX_READINGS} readings with an expert mask; more would add nothing.")
            break
    if (count := len({example.image_id for example in examples})) < FOLDS:
        raise UserError(
            f"{masks} has a mask with a lesion for {count} of the images that were viewed naturally in "
            f"{study}; at least {FOLDS} are needed. Name each mask as its image, such as ID.png."
        )
    return examples


def _mask_name(pictures: ImageFolder, experts: ImageFolder, image_id: str) -> str | None:
    names = [image_id, *pictures.names(image_id)]
    names += [name.rpartition(".")[0] for name in names if name.lower().endswith(EXTENSIONS)]
    return next(filter(experts.find, dict.fromkeys(names)), None)


def expert_mask(pictures: ImageFolder, experts: ImageFolder, image_id: str, slice: int | None) -> Bools | None:
    """The mask that is named as the id or, since a pseudonym hides it, as the image's file. None if there is none."""
    if (name := _mask_name(pictures, experts, image_id)) is None:
        return None
    image, outline = pictures.open(image_id), open_image(experts.path(name), f"{image_id} (expert mask)")
    if (outline.size_px, outline.n_slices) != (image.size_px, image.n_slices):
        theirs, ours = ("{}x{}x{}".format(*i.size_px, i.n_slices) for i in (outline, image))
        raise UserError(
            f"The expert mask of '{image_id}' is {theirs} (width x height x slices), but the image is {ours}. "
            "Save the mask at the image's size."
        )
    pixels = outline.pixels(slice)
    if np.mean(pixels[1:] != pixels[:-1]) > 0.25:
        raise UserError(f"The expert mask of '{image_id}' is a picture, not a white shape on black. Check the folder.")
    return lesion_of(pixels)


def lesion_of(expert: Pixels) -> Bools:
    """Takes white or a colour on black, also with a JPEG's fringe, and label maps such as 0 and 1."""
    levels = expert.max(-1) if expert.ndim == 3 else expert
    brightest = int(levels.max())
    return levels > (brightest // 2 if brightest > 63 else 0)


def _viewings(study: Path, is_wanted: Callable[[str], bool]) -> Iterator[tuple[dict[str, Any], Records]]:
    """The row and the fixations of each reading of a wanted image that `natural_mask` would be given."""
    columns = ["reading_id", "session_id", "image_id", "slice", "reader_label", "start_s", "width_px", "height_px"]
    readings = counted_readings(study, columns).sort_by([("image_id", "ascending"), ("start_s", "ascending")])
    labelled = enumerate(zip(readings["image_id"].to_pylist(), readings["reader_label"].to_pylist(), strict=True))
    wanted = (number for number, (image_id, label) in labelled if label != 0 and is_wanted(image_id))
    while numbers := list(itertools.islice(wanted, 2 * MAX_READINGS)):
        table = fixations_of(study, some := readings.take(numbers), FIXATION.names or ()).sort_by("start_s")
        fixations = np.empty(len(table), FIXATION)
        for name in FIXATION.names or ():
            fixations[name] = table[name].to_numpy()
        owner = pc.index_in(table["reading_id"], some["reading_id"]).to_numpy()
        for number, reading in enumerate(some.to_pylist()):
            own = fixations[owner == number]
            if own["on_image"].any() and not own["tracing"].any():
                yield reading, own
