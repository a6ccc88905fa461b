"""Small studies to train on. An abnormal image has a bright square, which the made-up reader stares at."""

from types import SimpleNamespace

import cv2
import numpy as np

from engine import study as layout
from engine.importing import Importer

TINY = {"backbone": "test_resnet", "pretrained": False, "size": 32, "epochs": 2, "lr": 1e-2}


def squares(root, count=40, with_masks=True, first=0):
    made = SimpleNamespace(study=root / "study", images=root / "images", masks=root / "masks", labels={})
    rng, lines = np.random.default_rng(first), ["image_id,x,y,duration_s"]
    for number in range(first, first + count):
        image_id, abnormal, mask = f"case{number}", number % 2, np.zeros((48, 64), np.uint8)
        left, top = rng.integers(2, 12), rng.integers(4, 28)
        mask[top : top + 16, left : left + 18] = 255 * abnormal
        for folder, pixels in (made.images, rng.integers(0, 80, mask.shape, np.uint8) | mask), (made.masks, mask):
            folder.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / f"{image_id}.png"), pixels)
        points = rng.random((16, 2)) * ((18, 16) if abnormal else (64, 48)) + abnormal * np.array([left, top])
        lines += [f"{image_id},{x / 64},{y / 48},0.3" for x, y in points]
        made.labels[image_id] = abnormal
    (root / "fixations.csv").write_text("\n".join(lines))
    layout.create(made.study)
    layout.images_folder(made.study, made.images if with_masks else None)
    Importer(made.study, None, None, None, {}, print, lambda _: None).add(root / "fixations.csv")
    return made
