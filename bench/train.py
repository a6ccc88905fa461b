"""The trainer's accuracy: python -m bench.train DATA WORK segmenter|classifier kvasir|meningioma

Finished runs are kept in WORK, so a benchmark that was stopped goes on where it was.
"""

import argparse
import dataclasses
import hashlib
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from bench import train_studies as studies
from models.labels.study import fit_study
from models.train import metrics, report
from models.train.cases import Sources, load
from models.train.classifier import Classifiers
from models.train.loop import Trainer, devices
from models.train.methods import METHODS
from models.train.patients import TRAIN
from models.train.recipe import make_recipe, parse_settings
from models.train.segmenter import Segmenters

FEW = 16  # labels of each class: all that the weak labels are fitted on, and all that "few labels" has


def segmenter_cases(data, work, name, recipe):
    if name == "meningioma":
        study = studies.traced(data, work)
        return load(Sources(study, masks=work / "masks", patients=studies.blocks(work)), "segmenter", recipe)
    table, images = data / "kvasir/fixations.csv", data / "kvasir/images"
    cases = load(
        Sources(studies.process(work / "study", table, images), None, data / "kvasir/masks"), "segmenter", recipe
    )
    hulls = load(Sources(studies.process(work / "hull", table, images, mask={"method": "hull"})), "segmenter", recipe)
    assert hulls.keys == cases.keys
    cases.arrays["hull"] = hulls.arrays["mask"]
    return cases


def classifier_cases(data, work, name, recipe):
    """The cases, and which of them have the few labels."""
    if name == "kvasir":
        folder, table, patients = data / "kvasir", data / "kvasir/fixations.csv", {}
        areas = studies.areas(folder / "masks")
        labels = {path.name: int(area > np.median(list(areas.values()))) for path, area in areas.items()}
    else:
        folder, table, patients = work, studies.searched(data, work), studies.blocks(work)
        labels = {path.stem: int(area > 0) for path, area in studies.areas(work / "masks").items()}
    plain = studies.process(work / "study", table, dwell={"preset": "mets"})
    sources = Sources(plain, folder / "images", folder / "masks", labels, patients=patients)
    cases = load(dataclasses.replace(sources, masks=None), "classifier", recipe)
    ids = sorted(
        (cases.keys[row][0] for row in cases.rows(TRAIN)), key=lambda each: hashlib.sha256(each.encode()).digest()
    )
    few = {each: label for label in (0, 1) for each in [each for each in ids if labels[each] == label][:FEW]}
    if not (work / "labels.json").exists():
        fit_study(plain, few, work / "labels.json", gaze_ws=name == "kvasir")  # the default looks for a lesion
    sources.study = studies.process(work / "weak", table, None, work / "labels.json", dwell={"preset": "mets"})
    cases = load(sources, "classifier", recipe)
    return cases, np.array([image_id in few for image_id, _ in cases.keys])


def few_labels(classifiers, few):
    """Validation and test keep their labels. Every run takes the same number of steps."""
    cases, recipe = classifiers.cases, classifiers.recipe
    label = np.where((cases.part == TRAIN) & ~few, np.nan, cases.arrays["label"])
    cases.arrays["label"] = label
    classifiers.trainer.data["label"].copy_(classifiers.trainer.data["label"].new_tensor(label))
    classifiers.trainer.data_sha256 += " with few labels"
    rows, size = np.flatnonzero(few), 10 * few.sum()
    arms = {
        "image-only": ("image-only", recipe, rows),
        "gaze-mtl, paper's helper": ("gaze-mtl", replace(recipe, helpers={"salient_region": 0.5}), rows),
        "gaze-mtl": ("gaze-mtl", recipe, rows),
        "gaze-mtl, gaze on all images": ("gaze-mtl", recipe, cases.rows(TRAIN)),
    }
    print(f"\nWith {few.sum()} labels: AUROC, and its paired difference from image-only")
    baseline = None
    for arm, (method, own, train) in arms.items():
        runs = [
            classifiers.run(method, seed, recipe=own)._replace(train=train, epoch_size=int(size))
            for seed in classifiers.seeds
        ]
        auroc = classifiers.figures([classifiers.outcome(method, run) for run in runs])["auroc"]
        baseline = baseline or auroc["seeds"]
        print("RESULT", arm, report.cell(auroc), report.cell(metrics.interval(np.subtract(auroc["seeds"], baseline))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("task", choices=["segmenter", "classifier"])
    parser.add_argument("name", choices=["kvasir", "meningioma"])
    parser.add_argument("settings", nargs="*", metavar="NAME=VALUE")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    parser.add_argument("--analyses", nargs="*", default=[], choices=["few", "curve", "transfer"])
    given = parser.parse_args()
    data, work = given.data.resolve(), given.work.resolve() / f"{given.name}-{given.task}"
    work.mkdir(parents=True, exist_ok=True)
    recipe, seeds = make_recipe(given.task, given.preset, **parse_settings(given.settings)), range(given.seeds)
    with devices() as device:
        if given.task == "segmenter":
            cases = segmenter_cases(data, work, given.name, recipe)
            trainer = Trainer(cases.arrays, recipe, work / "runs", device)
            trained = Segmenters(cases, trainer, recipe, seeds).train(
                {"hull": "hull"} if "hull" in cases.arrays else {}
            )
        else:
            cases, few = classifier_cases(data, work, given.name, recipe)
            trainer = Trainer(cases.arrays, recipe, work / "runs", device)
            classifiers = Classifiers(cases, trainer, recipe, seeds)
            trained = classifiers.train(given.methods, "curve" in given.analyses, "transfer" in given.analyses)
            if "few" in given.analyses:
                few_labels(classifiers, few)
    report.write(work, given.task, trained, cases, trainer, recipe, 0)


if __name__ == "__main__":
    main()
