"""What a training leaves behind: the model and its figures."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray

from engine.arrays import Floats, Ints
from engine.study.paths import write_whole
from engine.version import VERSION
from models.train.console import say
from models.train.dataset import Dataset
from models.train.device import describe
from models.train.export import Whole, export
from models.train.loop import Trainer
from models.train.networks import Network
from models.train.recipe import Recipe, Task
from nodes.predict import ModelCard

CLASSES = {"classifier": ("normal", "abnormal"), "segmenter": ("normal", "lesion")}


class Example(NamedTuple):
    row: int
    caption: str
    overlay: NDArray[Any]  # a mask, or evidence in 0-1


class Trained(NamedTuple):
    method: str
    network: Network
    threshold: float
    results: dict[str, Any]
    test: Ints
    scores: Floats  # of each test case: its probability, or its Dice
    examples: list[Example]


def write(
    out: Path,
    task: Task,
    trained: Trained,
    dataset: Dataset,
    trainer: Trainer,
    recipe: Recipe,
    seed: int,
) -> dict[str, Any]:
    """Returns a summary for the report."""
    results = trained.results
    provenance = {
        "method": trained.method,
        "seed": seed,
        "recipe": msgspec.to_builtins(recipe),
        **dataset.facts,
        "judged_by": results["judged_by"],
        "test": {name: each["seeds"][0] for name, each in results["methods"][trained.method].items() if each["seeds"]},
        "device": describe(trainer.device),
        "data_sha256": trainer.data_sha256,
        "versions": {"engine": VERSION, "torch": str(torch.__version__)},
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    for title, rows in tables(results).items():
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        say("\n".join(["", title, *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]))
    say(f"{equivalence(results)}{warning(task, trained)}\nExporting, and checking the export against PyTorch.")
    card = ModelCard(task, recipe.size, CLASSES[task], trained.threshold, provenance)
    checked = dataset.arrays["image"][np.unique(np.linspace(0, len(dataset.keys) - 1, 5).astype(int))]
    error = export(Whole(trained.network, trainer.transformer), card, checked, out / "model.onnx")

    scores = dict(zip(trained.test.tolist(), trained.scores.tolist(), strict=True))
    name = "probability" if task == "classifier" else "dice"
    images = [
        {"image_id": image_id, "slice": slice_, "part": str(dataset.part[row]), name: scores.get(row)}
        for row, (image_id, slice_) in enumerate(dataset.keys)
    ]
    summary = {"task": task, "threshold": trained.threshold, "export_error": error, "provenance": provenance}
    write_whole(out / "images.json", json.dumps(images, indent=1).encode())
    write_whole(out / "results.json", json.dumps(summary | results, indent=1).encode())
    return summary


def cell(figure: dict[str, Any]) -> str:
    if figure["mean"] is None:
        return "-"
    return f"{figure['mean']:.3f}" + ("" if figure["ci95"] is None else f" ± {figure['ci95']:.3f}")


def tables(results: dict[str, Any]) -> dict[str, list[list[str]]]:
    recall = f"; precision and F1 at recall {results['recall']}" if "recall" in results else ""
    tables = {f"Test images, against {results['judged_by']}{recall}": results["methods"]}
    if "transfer" in results:
        tables["Helper tasks: learned alone, transferred to the label, and their gain in AUROC"] = results["transfer"]
    if "learning_curve" in results:
        tables["AUROC by the number of training images"] = {
            f"{method}, {point['images']}": {"auroc": point}
            for method, points in results["learning_curve"].items()
            for point in points
        }
    return {
        title: [["", *next(iter(rows.values()))], *([name, *map(cell, row.values())] for name, row in rows.items())]
        for title, rows in tables.items()
    }


def equivalence(results: dict[str, Any]) -> str:
    test = results.get("equivalence")
    if not test or test["p"] is None:
        return ""
    return (
        f"Dice of gaze-trained less expert-trained: {test['difference']:+.3f} ± {test['ci90']:.3f} (90% interval). "
        f"Equivalence within ±{test['bound']} is {'shown' if test['p'] < 0.05 else 'not shown'} "
        f"(TOST, p = {test['p']:.2g}).\n"
    )


def warning(task: Task, trained: Trained) -> str:
    name, least = ("auroc", 0.6) if task == "classifier" else ("dice", 0.2)
    found = trained.results["methods"][trained.method][name]["seeds"]
    if not found:
        return "Warning: the test images are all of one class, so nothing shows that this model works.\n"
    return "Warning: this model has learned little. Give it more images or --epochs.\n" if found[0] < least else ""
