"""A study as training examples: one for each image or slice, decoded once and split by patient."""

import hashlib
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import psutil
import pyarrow.compute as pc
from numpy.typing import NDArray

from engine.arrays import Bools, Ints, Records
from engine.corrections import counted_readings, kind_of
from engine.errors import UserError
from engine.images import Image, ImageFolder, open_image
from engine.images.image import Pixels
from engine.images.names import Names, check_matches
from engine.images.opening import stem_of
from engine.messages import FIXATION
from engine.runtime.access import read_table
from engine.runtime.importing import Importer
from engine.study.paths import MASK_FOLDER, create_study, session_of
from engine.study.private import images_folder
from engine.threads import mapped
from models.experts import Experts
from models.train.console import say, track
from models.train.patients import PARTS, TEST, TRAIN, VALIDATION, split, together
from models.train.recipe import Recipe, Task
from nodes.dwell import PRESETS, dwell_grid
from nodes.features import features
from nodes.labels.combine import NEEDED, combine_readers
from nodes.labels.model import logit, sigmoid
from nodes.predict import prepare, shrink

GRID = 30  # cells a side of an example's "dwell"
MEMORY_SHARE = 0.75  # of the machine's, that the examples may take
_COLUMNS = [*NEEDED, "reading_id", "reader_label", "flags", "origin", "mask_path", "glimpsed", "session_id"]

Key = tuple[str, int | None]  # image id and slice
Row = dict[str, Any]  # of `readings`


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
class Dataset:
    keys: list[Key]
    part: NDArray[np.str_]
    arrays: dict[str, NDArray[Any]]  # one row per example; see `models.train.methods` and `load`
    expert: Callable[[int], Bools | None]  # an example's expert mask, at its image's size
    facts: dict[str, Any]  # counts and origins; nothing that identifies an image

    def rows(self, part: str, known: str | None = None) -> Ints:
        """The examples of a part; with `known`, those for which that array has a value."""
        usable = np.isfinite(self.arrays[known]) if known else True
        return np.flatnonzero((self.part == part) & usable)


def load(sources: Sources, task: Task, recipe: Recipe) -> Dataset:
    """Arrays: "image" (n, S, S, 3) and "label"; and the gaze for a classifier, "mask" for a segmenter.

    With expert masks also "expert" (n, S, S, 1) and "lesion_share", which is NaN where there is none.
    """
    study = sources.study
    own, left_out = _readings(study)
    folder, n_readings = ImageFolder.of(study, sources.images), sum(map(len, own.values()))
    read, names = Counter(image_id for image_id, _ in own), Names(study, folder)
    test_labels, unread = names.match_labels(sources.test_labels, "--test-labels")
    test_labels |= {name: sources.test_labels[name] for name in unread}
    own |= {(image_id, None): [] for image_id in test_labels if image_id not in read}
    given, unknown = names.match_labels(sources.labels, "--labels")
    check_matches(given, unknown, "--labels", say)
    listed = _listed_patients(sources.patients, names, {image_id for image_id, _ in own})
    _check_memory(len(own), task, recipe)

    given |= test_labels
    labels = {key: _label(given.get(key[0]), rows, read[key[0]] > 1) for key, rows in own.items()}
    pixels, patients = decode(folder, own, recipe.size)
    columns = _gaze(study, own, recipe) if task == "classifier" else _masks(study, sources.images, own, labels, recipe)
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

    experts = sources.masks and Experts(sources.masks, names)

    def expert(index: int) -> Bools | None:
        image_id, slice = key = keys[index]
        found = experts and experts.path(image_id)
        mask = experts.mask(image_id, _open(folder, image_id, own[key]), slice) if experts and found else None
        return np.zeros((recipe.size,) * 2, bool) if mask is None and not labels[keys[index]] else mask

    if experts:
        arrays |= _experts(map(expert, track(range(len(keys)), "Reading expert masks")), recipe.size)
    groups, split_by = _groups(keys, listed or patients, arrays["image"])
    strata = np.where(np.isnan(arrays["label"]), arrays.get("weak_label", 0) - 2, arrays["label"])
    held_out = np.array([image_id in test_labels for image_id, _ in keys])
    part = split(groups, np.nan_to_num(strata, nan=-3), recipe, held_out)
    if shared := int(((part == TEST) & ~held_out).sum() if held_out.any() else 0):
        left_out["images of the test set's patients, or copies of its images"] = shared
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
    return Dataset(keys, part, arrays, expert, facts | {"left_out": dict(left_out)})


def _check_memory(n_examples: int, task: Task, recipe: Recipe) -> None:
    """Each process holds the images, their masks and a transformer's features."""
    bytes_per_pixel = (4 if task == "classifier" else 7) + 8 * ("vit" in recipe.backbone)
    needed = n_examples * recipe.size**2 * bytes_per_pixel * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if needed > (limit := MEMORY_SHARE * psutil.virtual_memory().total):
        raise UserError(
            f"{n_examples:,} images need {needed / 1e9:.1f} GB of memory at this size, and this machine can spare "
            f"{limit / 1e9:.1f}. Lower --size."
        )


def _readings(study: Path) -> tuple[dict[Key, list[Row]], Counter[str]]:
    """The usable readings of each example, and why others are not."""
    rows = [dict.fromkeys(_COLUMNS) | row for row in counted_readings(study, _COLUMNS).to_pylist()]
    any_real = any(kind_of(row["origin"]) == "real" for row in rows)
    own, left_out = defaultdict(list), Counter[str]()
    for row in sorted(rows, key=lambda row: (row["image_id"], row["slice"] or 0)):
        if row["glimpsed"]:  # a slice that was only scrolled past
            continue
        if row["flags"]:
            left_out["flagged readings"] += 1
        elif any_real and kind_of(row["origin"]) != "real":
            left_out[f"{row['origin']} readings"] += 1
        else:
            own[row["image_id"], row["slice"]].append(row)
    return own, left_out


def _counted(left_out: Counter[str]) -> str:
    return "Left out: " + ", ".join(f"{n} {what}" for what, n in ({"flagged readings": 0} | left_out).items()) + "."


def _label(given: int | None, readings: list[Row], is_stack: bool) -> float:
    """0, 1 or NaN. The label of a positive stack does not say which slices show the finding."""
    if given is not None and not (given and is_stack):
        return float(given)
    answers = [row["reader_label"] for row in readings if row["reader_label"] is not None]
    return float(round(fmean(answers))) if answers and fmean(answers) != 0.5 else np.nan


def _listed_patients(patients: dict[str, str], names: Names, images: set[str]) -> dict[str, str]:
    """With some images left out of the list, one patient could be on both sides of the split."""
    listed, unknown = names.match(patients, "--patients")
    unread = {stem_of(name): patients[name] for name in unknown}  # such as the images of a test set
    listed |= {name: unread[stem_of(name)] for name in images - listed.keys() if stem_of(name) in unread}
    used = set(map(stem_of, listed))
    check_matches(listed, [name for name in unknown if stem_of(name) not in used], "--patients", say)
    if patients and (missing := sorted(images - listed.keys())):
        raise UserError(
            f"--patients gives no patient for {len(missing):,} of the {len(images):,} images, such as "
            f"'{missing[0]}'. List every image; `engine images STUDY --out FILE.csv` has their names."
        )
    return listed


def _groups(keys: list[Key], patients: dict[str, str], pixels: Pixels) -> tuple[list[str], str]:
    """What stays on one side of the split: a patient's images, and images that show the same, however it is saved."""
    known = {patients[image_id] for image_id, _ in keys if image_id in patients}
    if len(known) == 1 and len(patients) > 1:
        say("All patient ids are the same, as after anonymising. If patients recur, give --patients CSV.")
        known, patients = set(), {}
    groups = [patients.get(image_id, image_id) for image_id, _ in keys]
    blank = (slice is not None and not np.ptp(image) for (_, slice), image in zip(keys, pixels, strict=True))
    contents = [None if empty else hashlib.sha256(image).digest() for empty, image in zip(blank, pixels, strict=True)]
    return together(groups, contents), "patient" if known else "image"


def _open(folder: ImageFolder, image_id: str, readings: list[Row]) -> Image:
    return folder.open(image_id, readings[0]["reading_id"] if readings else None)


def decode(folder: ImageFolder, own: dict[Key, list[Row]], size_px: int) -> tuple[Pixels, dict[str, str]]:
    """Prepared pixels, and the patients that are known. Every bad image is found before giving up."""
    keys, slices = list(own), defaultdict[str, list[int]](list)
    for row, (image_id, _) in enumerate(keys):
        slices[image_id].append(row)
    pixels, patients, problems = np.empty((len(keys), size_px, size_px, 3), np.uint8), {}, []

    def opened() -> Iterator[Image]:
        for image_id, rows in slices.items():
            try:
                image = _open(folder, image_id, own[keys[rows[0]]])
                if patient := image.patient:
                    patients[image_id] = patient
                yield image
            except UserError as error:
                problems.append(str(error))

    def read(image: Image) -> None:
        try:
            for row in slices[image.name]:
                pixels[row] = prepare(image.pixels(keys[row][1]), size_px)
        except UserError as error:
            problems.append(str(error))

    list(track(mapped(read, opened(), min(psutil.cpu_count() or 1, 8)), "Reading images", len(slices)))
    if problems:
        shown = "\n".join(sorted(problems)[:20])
        raise UserError(f"{len(problems)} of {len(slices)} images are missing or unreadable:\n{shown}")
    return pixels, patients


def _gaze(study: Path, own: dict[Key, list[Row]], recipe: Recipe) -> dict[Key, dict[str, Any]]:
    """Each example's gaze, averaged over its readings."""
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
    table = read_table(study, "fixations", ["reading_id", *names])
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
    study: Path, images: Path | None, own: dict[Key, list[Row]], labels: dict[Key, float], recipe: Recipe
) -> dict[Key, dict[str, Any]]:
    """The mean gaze mask of each example that has one. A normal image's is empty."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = {row["reading_id"]: row["mask_path"] for rows in own.values() for row in rows}
        sessions = {row["session_id"] for rows in own.values() for row in rows}
        if sessions - {session_of(path.stem) for path in study.glob(f"{MASK_FOLDER}/*.png")}:
            study = _replay_with_masks(study, images, Path(scratch))
            rows = read_table(study, "readings", ["reading_id", "mask_path"]).to_pylist()
            paths = {row["reading_id"]: row["mask_path"] for row in rows}
        columns = {}
        for key in track(own, "Reading gaze masks"):
            names = [paths.get(row["reading_id"]) for row in own[key] if row["reader_label"] != 0]
            files = [study / name for name in names if name]
            masks = (shrink(open_image(file).pixels(), recipe.size) for file in files)
            if labels[key] == 0:
                columns[key] = {"mask": np.zeros((recipe.size, recipe.size, 1), np.uint8)}
            elif files:
                columns[key] = {"mask": np.mean(list(masks), 0).astype(np.uint8)[..., None]}
    return columns


def _replay_with_masks(study: Path, images: Path | None, scratch: Path) -> Path:
    """Rows never change, so the masks of a study that had them off are made in a copy."""
    create_study(scratch)
    images_folder(scratch, images)
    importer = Importer(scratch, None, None, None, {}, say, lambda _: None, images is not None)
    for journal in track(importer.sessions_of(study), "Making the gaze masks"):
        importer.add(journal)
    return scratch


def _experts(masks: Iterable[Bools | None], size_px: int) -> dict[str, NDArray[Any]]:
    small, shares = [], []
    for mask in masks:
        small.append(shrink(np.zeros((1, 1), np.uint8) if mask is None else mask * np.uint8(255), size_px))
        shares.append(np.nan if mask is None else mask.mean())
    if not np.nansum(shares):
        raise UserError("--masks holds no lesion for any image. Name each mask as its image, such as ID.png.")
    return {"expert": np.stack(small)[..., None], "lesion_share": np.array(shares)}
