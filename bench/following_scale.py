"""The follower's index and search among many slices, on made-up screens: python -m bench.following_scale DATA WORK

The slices are real MRI slices and chest X-rays, each bent in many ways so that no two are the same.
"""

import argparse
import shutil
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import psutil

from bench.following_inputs import write_dicom
from engine.images import ImageFolder, Window
from engine.study.catalogue import Catalogue
from engine.study.paths import create_study
from nodes.follow.library import Library
from nodes.follow.recogniser import Recogniser, warm_up
from tests.nodes.follow.screens import Shown, error_px, screen_of


def bent(pixels, rng):
    shifts = [cv2.resize(rng.normal(0, 9, (5, 5)).astype(np.float32), (512, 512), None, 0, 0, 2) for _ in "xy"]
    x, y = np.meshgrid(*[np.arange(512, dtype=np.float32)] * 2)
    return cv2.remap(cv2.resize(pixels, (512, 512)), x + shifts[0], y + shifts[1], cv2.INTER_CUBIC).astype(np.uint16)


def write_series(data, folder, count, rng):
    paths = sorted((data / "meningioma/images").iterdir()) + sorted((data / "chest/images").iterdir())
    for number in range(count):
        chosen = (paths[(100 * number + slice) % len(paths)] for slice in range(100))
        write_dicom(folder / f"s{number}", [bent(cv2.imread(path, cv2.IMREAD_GRAYSCALE), rng) for path in chosen])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--series", type=int, default=100, help="of 100 slices")
    parser.add_argument("--screens", type=int, default=100)
    parser.add_argument("--keep-index", action="store_true")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    images, study = options.work / "images", options.work / "study"
    if not images.exists():
        write_series(options.data, images, options.series, rng)
    if not options.keep_index:
        shutil.rmtree(study, ignore_errors=True)
    create_study(study)
    cv2.setNumThreads(1)
    warm_up()
    began_s, library = time.process_time(), Library(study, images, lambda _: None)
    library.refresh()
    print(f"{library}: {1000 * (time.process_time() - began_s) / len(library.owners):.1f} ms of CPU a slice to index.")

    paths, outcomes, times_s, errors_px = Catalogue(study).pseudonyms, Counter(), [], []
    for _ in range(options.screens):
        image = ImageFolder(images).open(f"s{rng.integers(options.series)}")
        height_px, window = 980 * rng.uniform(0.6, 2), Window(rng.uniform(90, 140), rng.uniform(180, 300))
        shown = Shown(image, (1060, 560) + rng.uniform(-0.15, 0.15, 2) * height_px, height_px, window=window)
        shown.slice, shown.turn, shown.inverted, shown.smooth = (int(rng.integers(n)) for n in (100, 8, 2, 2))
        screen, began_s = screen_of(shown), time.process_time()
        found = Recogniser(library).look(screen)
        times_s.append(time.process_time() - began_s)
        right = [(paths[each.image.image_id][0].path, each.slice) for each in found] == [(image.name, shown.slice)]
        outcomes["right" if right else "wrong" if found else "not recognised"] += 1
        errors_px += [error_px(shown, each.to_image, each.region.viewport) for each in found if right]
    p50, p95 = 1000 * np.percentile(times_s, [50, 95])
    print(f"{dict(outcomes)}; CPU of a search: p50 {p50:.0f} ms, p95 {p95:.0f} ms.")
    print(f"Error in the worst corner, p95: {np.percentile(errors_px, 95):.2f} px.")
    print(f"Memory: {psutil.Process().memory_info().rss / 1e6:.0f} MB; at its peak: {_peak_mb():.0f} MB.")


def _peak_mb():
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


if __name__ == "__main__":
    main()
