"""A study as training cases: one for each image or slice, decoded once and split by patient."""

import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import psutil
import pyarrow.compute as pc
from numpy.typing import NDArray

from engine import study as layout
from engine.arrays import Bools, Ints, Records
from engine.corrections import counted_readings, kind_of
from engine.errors import UserError
from engine.images import ImageFolder, open_image
from engine.images.image import Pixels
from engine.importing import Importer
from engine.messages import FIXATION
from models.masks import expert_mask
from models.train.console import say, track
from models.train.patients import PARTS, TEST, TRAIN, VALIDATION, split
from models.train.recipe import Recipe, Task
from nodes.dwell import PRESETS, dwell_grid
from nodes.features import features
from nodes.labels.combine import NEEDED, combine_readers
from nodes.labels.model import logit, sigmoid
from nodes.predict import prepare, shrink

GRID = 30  # cells a side of a case's "dwell"
MEMORY_SHARE = 0.75  # of the machine's, that the cases may take
_COLUMNS = [*NEEDED, "reading_id", "reader_label", "flags", "origin", "mask_path"]

Key = tuple[str, int | None]  # image id and slice
Reading = dict[str, Any]


@dataclass
class Sources:
    """What there is to learn from, and to judge by."""

    study: Path
    images: Path | None = None  # None: the folder that the study remembers
    masks: Path | None = None  # expert masks
    labels: dict[str, int] = field(default_factory=dict)  # these overrule the readers' answers
    test_labels: dict[str, int] = field(default_factory=dict)  # a test set, which needs no readings
    patients: dict[str, str] = field(default_factory=dict)  # these overrule DICOM's


@dataclass
class Cases:
    keys: list[Key]
    part: NDArray[np.str_]
    arrays: dict[str, NDArray[Any]]  # one row per case; see `models.train.methods` and `load`
    expert: Callable[[int], Bools | None]  # a case's expert mask, at its image's size
    facts: dict[str, Any]  # counts and origins; nothing that identifies an image

    def rows(self, part: str, known: str | None = None) -> Ints:
        """The cases of a part; with `known`, those for which that array has a value."""
        usable = np.isfinite(self.arrays[known]) if known else True
        return np.flatnonzero((self.part == part) & usable)


def load(sources: Sources, task: Task, recipe: Recipe) -> Cases:
    """Arrays: "image" (n, S, S, 3) and "label"; and the gaze for a classifier, "mask" for a segmenter.

    With expert masks also "expert" (n, S, S, 1) and "lesion_share", which is NaN where there is none.
    """
    study = sources.study
    own, left_out = _readings(study)
    root = layout.images_folder(study, sources.images)
    if root is None:
        raise UserError(f"The study {study} does not know where its images are. Give --images DIR.")
    folder, n_readings = ImageFolder(root, study), sum(map(len, own.values()))
    read = Counter(image_id for image_id, _ in own)
    for option, ids in ("--labels", sources.labels), ("--patients", sources.patients):
        if ids and read and not ids.keys() & read.keys():
            raise UserError(f"No image_id in {option} has a reading in the study. They must match exactly.")
    own |= {(image_id, None): [] for image_id in sources.test_labels if image_id not in read}
    _check_memory(len(own), task, recipe)

    given = sources.labels | sources.test_labels
    labels = {key: _label(given.get(key[0]), rows, read[key[0]] > 1) for key, rows in own.items()}
    pixels, patients = decode(folder, list(own), recipe.size)
    columns = _gaze(study, own, recipe) if task == "classifier" else _masks(study, root, own, labels, recipe)
    if lacking := len(own) - len(columns):
        left_out["images without a gaze mask"] = lacking
    keys = list(columns)
    if not keys:
        raise UserError(f"{study} has nothing to train on. {_counted(left_out)}")
    if task == "segmenter" and not any(column["mask"].any() for column in columns.values()):
        raise UserError(f"Every image of {study} is normal or has an empty gaze mask. Record some with a lesion.")
    arrays = {name: np.array([columns[key][name] for key in keys]) for name in columns[keys[0]]}
    arrays["image"] = pixels[[key in columns for key in own]] if lacking else pixels
    arrays["label"] = np.array([labels[key] for key in keys])
    if task == "classifier":  # the paper's scaling of the number of fixations
        ceiling = np.nanmean([*arrays["time"], 1]) + 2 * np.nanstd([*arrays["time"], 1])
        arrays["time"] = np.minimum(arrays["time"] / ceiling, 1)

    experts = sources.masks and _mask_folder(sources.masks)

    def expert(index: int) -> Bools | None:
        mask = expert_mask(folder, experts, *keys[index]) if experts else None
        return np.zeros((recipe.size,) * 2, bool) if mask is None and not labels[keys[index]] else mask

    if experts:
        arrays |= _experts(map(expert, track(range(len(keys)), "Reading expert masks")), recipe.size)
    groups, split_by = _groups(keys, patients | sources.patients)
    strata = np.where(np.isnan(arrays["label"]), arrays.get("weak_label", 0) - 2, arrays["label"])
    held_out = np.array([image_id in sources.test_labels for image_id, _ in keys])
    part = split(groups, np.nan_to_num(strata, nan=-3), recipe, held_out)
    if shared := int(((part == TEST) & ~held_out).sum() if held_out.any() else 0):
        left_out["images of the test set's patients"] = shared
        part[(part == TEST) & ~held_out] = "left out"
    counts = {name: int((part == name).sum()) for name in PARTS}
    if held_out.any() and not counts[TRAIN] * counts[VALIDATION]:
        raise UserError("--test-labels leaves too few images to train on. List only the test images in it.")
    if not all(counts.values()):
        raise UserError(
            f"{study} has usable readings of {len(set(groups))} patients or images, too few for training, "
            f"validation and test. Record more. {_counted(left_out)}"
        )
    origins = sorted({row["origin"] for rows in own.values() for row in rows})
    say(
        f"{n_readings} readings ({', '.join(origins)}). Images, split by {split_by}: "
        f"{', '.join(f'{n} {name}' for name, n in counts.items())}. {_counted(left_out)}"
    )
    facts = {"readings": n_readings, "origins": origins, "images": counts, "split_by": split_by}
    return Cases(keys, part, arrays, expert, facts | {"left_out": dict(left_out)})


def _check_memory(n_cases: int, task: Task, recipe: Recipe) -> None:
    """Each process holds the images, their masks and a transformer's features."""
    bytes_per_pixel = (4 if task == "classifier" else 7) + 8 * ("vit" in recipe.backbone)
    needed = n_cases * recipe.size**2 * bytes_per_pixel * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if needed > (limit := MEMORY_SHARE * psutil.virtual_memory().total):
        raise UserError(
            f"{n_cases:,} images need {needed / 1e9:.1f} GB of memory at this size, and this machine can spare "
            f"{limit / 1e9:.1f}. Lower --size."
        )


def _readings(study: Path) -> tuple[dict[Key, list[Reading]], Counter[str]]:
    """The usable readings of each case, and why others are not."""
    rows = [dict.fromkeys(_COLUMNS) | row for row in counted_readings(study, _COLUMNS).to_pylist()]
    any_real = any(kind_of(row["origin"]) == "real" for row in rows)
    own, left_out = defaultdict(list), Counter[str]()
    for row in sorted(rows, key=lambda row: (row["image_id"], row["slice"] or 0)):
        if row["flags"]:
            left_out["flagged readings"] += 1
        elif any_real and kind_of(row["origin"]) != "real":
            left_out[f"{row['origin']} readings"] += 1
        else:
            own[row["image_id"], row["slice"]].append(row)
    return own, left_out


def _counted(left_out: Counter[str]) -> str:
    return "Left out: " + ", ".join(f"{n} {what}" for what, n in ({"flagged readings": 0} | left_out).items()) + "."


def _label(given: int | None, readings: list[Reading], is_stack: bool) -> float:
    """0, 1 or NaN. The label of a positive stack does not say which slices show the finding."""
    if given is not None and not (given and is_stack):
        return float(given)
    answers = [row["reader_label"] for row in readings if row["reader_label"] is not None]
    return float(round(fmean(answers))) if answers and fmean(answers) != 0.5 else np.nan


def _groups(keys: list[Key], patients: dict[str, str]) -> tuple[list[str], str]:
    known = {patients[image_id] for image_id, _ in keys if image_id in patients}
    if len(known) == 1 and len(patients) > 1:
        say("All patient ids are the same, as after anonymising. If patients recur, give --patients CSV.")
        known, patients = set(), {}
    return [patients.get(image_id, image_id) for image_id, _ in keys], "patient" if known else "image"


def decode(folder: ImageFolder, keys: list[Key], size_px: int) -> tuple[Pixels, dict[str, str]]:
    """Prepared pixels, and the patients that are known. Every bad image is found before giving up."""
    slices: dict[str, list[int]] = defaultdict(list)
    for row, (image_id, _) in enumerate(keys):
        slices[image_id].append(row)
    pixels, patients, problems = np.empty((len(keys), size_px, size_px, 3), np.uint8), {}, []

    def read(image_id: str, path: Path) -> None:
        try:
            image = open_image(path, image_id)
            for row in slices[image_id]:
                pixels[row] = prepare(image.pixels(keys[row][1]), size_px)
            if patient := image.patient or folder.patient(image_id):
                patients[image_id] = patient
        except UserError as error:
            problems.append(str(error))

    paths = {}
    for image_id in slices:
        try:
            paths[image_id] = folder.path(image_id)
        except UserError as error:
            problems.append(str(error))
    with ThreadPoolExecutor(min(psutil.cpu_count() or 1, 8)) as pool:
        list(track(pool.map(read, paths, paths.values()), "Reading images", len(paths)))
    if problems:
        shown = "\n".join(sorted(problems)[:20])
        raise UserError(f"{len(problems)} of {len(slices)} images are missing or unreadable:\n{shown}")
    return pixels, patients


def _gaze(study: Path, own: dict[Key, list[Reading]], recipe: Recipe) -> dict[Key, dict[str, Any]]:
    """Each case's gaze, averaged over its readings."""
    fixations, mets = _fixations(study), PRESETS["mets"]
    columns = {}
    for key, rows in own.items():
        looks = [fixations[row["reading_id"]] for row in rows if row["reading_id"] in fixations]
        grids = [grid / grid.sum() for look in looks if (grid := dwell_grid(look, GRID)).any()]
        found = [features(look, dwell_grid(look, mets.grid), mets) for look in looks]
        weak: dict[str, Any] = next(iter(combine_readers(rows)), {"weak_label": None})
        target = weak["weak_label"]
        if recipe.soft_labels and target is not None:
            # A label model's threshold may lie far from 0.5, and then p_abnormal alone contradicts its label.
            threshold = fmean(logit(row["label_threshold"]) for row in rows if row["weak_label"] is not None)
            target = sigmoid(logit(weak["p_abnormal"]) - threshold)
        values = {
            "weak": target,
            "weak_label": weak["weak_label"],
            "time": fmean(each["n_fixations"] for each in found) if grids else None,
            "diffusivity": fmean(each["diffusivity"] or 0 for each in found) if grids else None,
            "dwell": np.mean(grids or [np.zeros((GRID, GRID))], 0)[..., None],
        }
        columns[key] = {name: np.array(value, np.float32) for name, value in values.items()}
    return columns


def _fixations(study: Path) -> dict[str, Records]:
    """Those on the image, by reading."""
    names = ["fixation_id", "duration_s", "x", "y", "on_image"]
    table = layout.read_table(study, "fixations", ["reading_id", *names])
    if not len(table):
        return {}
    table = table.filter(table["on_image"]).sort_by("reading_id")
    records = np.zeros(len(table), FIXATION)
    for name in names:
        records[name] = table[name].to_numpy()
    counts = pc.value_counts(table["reading_id"])
    pieces = np.split(records, np.cumsum(counts.field("counts").to_numpy()))
    return dict(zip(counts.field("values").to_pylist(), pieces, strict=False))


def _masks(
    study: Path, images: Path, own: dict[Key, list[Reading]], labels: dict[Key, float], recipe: Recipe
) -> dict[Key, dict[str, Any]]:
    """The mean gaze mask of each case that has one. A normal image's is empty."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = {row["reading_id"]: row["mask_path"] for rows in own.values() for row in rows}
        if None in paths.values():
            study = _replay_with_masks(study, images, Path(scratch))
            rows = layout.read_table(study, "readings", ["reading_id", "mask_path"]).to_pylist()
            paths = {row["reading_id"]: row["mask_path"] for row in rows}
        columns = {}
        for key in track(own, "Reading gaze masks"):
            names = [paths.get(row["reading_id"]) for row in own[key] if row["reader_label"] != 0]
            files = [study / name for name in names if name and (study / name).exists()]
            masks = (shrink(open_image(file).pixels(), recipe.size) for file in files)
            if labels[key] == 0:
                columns[key] = {"mask": np.zeros((recipe.size, recipe.size, 1), np.uint8)}
            elif files:
                columns[key] = {"mask": np.mean(list(masks), 0).astype(np.uint8)[..., None]}
    return columns


def _replay_with_masks(study: Path, images: Path, scratch: Path) -> Path:
    """Rows never change, so the masks of a study that had them off are made in a copy."""
    layout.create(scratch)
    layout.images_folder(scratch, images)
    importer = Importer(scratch, None, None, None, {}, say, lambda _: None)
    for journal in track(importer.sessions_of(study), "Making the gaze masks"):
        importer.add(journal)
    return scratch


def _mask_folder(masks: Path) -> ImageFolder:
    if not masks.is_dir():
        raise UserError(f"The folder {masks} does not exist. Give the expert masks' folder with --masks.")
    return ImageFolder(masks)


def _experts(masks: Iterable[Bools | None], size_px: int) -> dict[str, NDArray[Any]]:
    small, shares = [], []
    for mask in masks:
        small.append(shrink(np.zeros((1, 1), np.uint8) if mask is None else mask * np.uint8(255), size_px))
        shares.append(np.nan if mask is None else mask.mean())
    if not np.nansum(shares):
        raise UserError("--masks holds no lesion for any image. Name each mask as its image, such as ID.png.")
    return {"expert": np.stack(small)[..., None], "lesion_share": np.array(shares)}
