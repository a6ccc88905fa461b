"""Masks from gaze against expert masks. bench/masks.py prints the figures."""

import hashlib
from pathlib import Path

import numpy as np

from engine.files import open_recording
from engine.images import ImageFolder
from engine.messages import FIXATION, TRAIL, Reading
from models.experts import lesion_of
from models.masks import Outlined, fit
from nodes.masks.hull import hull_mask
from nodes.masks.natural import natural_mask

DRAWS = 5


def fixations_of(x, y, duration_s):
    rows = np.zeros(len(x), FIXATION)
    rows["fixation_id"], rows["image_px_per_deg"] = np.arange(len(x)), np.nan
    rows["x"], rows["y"], rows["duration_s"] = x, y, duration_s
    rows["on_image"] = (np.minimum(x, y) >= 0) & (np.maximum(x, y) <= 1)
    return rows


def load(folder, image_id):
    return tuple(ImageFolder(folder / part).open(image_id).pixels() for part in ("images", "masks"))


def viewings(folder, time_unit=None):
    for look in open_recording(folder / "fixations.csv", time_unit=time_unit).messages:
        yield look.image_id, fixations_of(look.x, look.y, look.duration_s)


def from_gaze(fixations, size_px):
    return {
        "convex hull": [hull_mask(Reading({}, fixations, np.empty(0, TRAIL), np.empty(0)), size_px)],
        "gaze alone": [natural_mask(fixations, size_px, None)],
    }


def kvasir(folder):
    """The constants were set on the images whose hash is even. Models are fitted on those too."""
    halves = [], []
    for name, fixations in viewings(folder):
        halves[hashlib.sha1(Path(name).stem.encode()).digest()[0] % 2].append((name, fixations))
    return halves


def against_masks(folder, train, test, sizes):
    examples = []
    for name, fixations in train:
        image, expert = load(folder, name)
        examples.append(Outlined.of(name, fixations, image, lesion_of(expert)))
    rng = np.random.default_rng(0)
    models = {
        n: [fit([examples[i] for i in rng.choice(len(examples), n, replace=False)]) for _ in range(DRAWS)]
        for n in sizes
    }
    for name, fixations in test:
        image, expert = load(folder, name)
        size_px = image.shape[1::-1]
        masks = from_gaze(fixations, size_px) | {"default": [natural_mask(fixations, size_px, image)]}
        for n, drawn in models.items():
            masks[f"fitted on {n}"] = [natural_mask(fixations, size_px, image, model) for model in drawn]
        yield lesion_of(expert), masks
