"""What a training leaves behind: the model, its figures, and a page with curves and examples."""

import base64
import html
import io
import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

import engine
from engine.arrays import Floats, Ints
from engine.study import write_whole
from models.train.cases import Cases
from models.train.console import say
from models.train.export import Whole, export
from models.train.loop import Trainer
from models.train.networks import Network
from models.train.recipe import Recipe, Task
from nodes.predict import Card

CLASSES = {"classifier": ("normal", "abnormal"), "segmenter": ("normal", "lesion")}
STYLE = """body{font:15px/1.5 system-ui,sans-serif;max-width:72em;margin:2em auto;padding:0 1em}img{max-width:100%}
table{border-collapse:collapse}td,th{padding:.3em .8em;border-bottom:1px solid #ccc;text-align:left}"""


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
    cases: Cases,
    trainer: Trainer,
    recipe: Recipe,
    seed: int,
    pixels: bool = False,
) -> None:
    """The page shows the patients' images only with `pixels`."""
    results = trained.results
    provenance = {
        "method": trained.method,
        "seed": seed,
        "recipe": msgspec.to_builtins(recipe),
        **cases.facts,
        "judged_by": results["judged_by"],
        "test": {name: each["seeds"][0] for name, each in results["methods"][trained.method].items() if each["seeds"]},
        "data_sha256": trainer.data_sha256,
        "versions": {"engine": engine.__version__, "torch": str(torch.__version__)},
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    for title, rows in _tables(results).items():
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        say("\n".join(["", title, *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]))
    say(f"{_equivalence(results)}{_warning(task, trained)}\nExporting, and checking the export against PyTorch.")
    card = Card(task, recipe.size, CLASSES[task], trained.threshold, provenance)
    checked = cases.arrays["image"][np.unique(np.linspace(0, len(cases.keys) - 1, 5).astype(int))]
    error = export(Whole(trained.network, trainer.transformer), card, checked, out / "model.onnx")

    scores = dict(zip(trained.test.tolist(), trained.scores.tolist(), strict=True))
    name = "probability" if task == "classifier" else "dice"
    images = [
        {"image_id": image_id, "slice": slice_, "part": str(cases.part[row]), name: scores.get(row)}
        for row, (image_id, slice_) in enumerate(cases.keys)
    ]
    summary = {"task": task, "threshold": trained.threshold, "export_error": error, "provenance": provenance}
    write_whole(out / "images.json", json.dumps(images, indent=1).encode())
    write_whole(out / "results.json", json.dumps(summary | results, indent=1).encode())
    write_whole(out / "report.html", _page(task, trained, cases, summary, pixels).encode())
    say(f"Wrote {out / 'model.onnx'} ({trained.method}, threshold {trained.threshold:.2f}) and {out / 'report.html'}")


def cell(figure: dict[str, Any]) -> str:
    if figure["mean"] is None:
        return "-"
    return f"{figure['mean']:.3f}" + ("" if figure["ci95"] is None else f" ± {figure['ci95']:.3f}")


def _tables(results: dict[str, Any]) -> dict[str, list[list[str]]]:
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


def _equivalence(results: dict[str, Any]) -> str:
    test = results.get("equivalence")
    if not test or test["p"] is None:
        return ""
    return (
        f"Dice of gaze-trained less expert-trained: {test['difference']:+.3f} ± {test['ci90']:.3f} (90% interval). "
        f"Equivalence within ±{test['bound']} is {'shown' if test['p'] < 0.05 else 'not shown'} "
        f"(TOST, p = {test['p']:.2g}).\n"
    )


def _warning(task: Task, trained: Trained) -> str:
    name, least = ("auroc", 0.6) if task == "classifier" else ("dice", 0.2)
    found = trained.results["methods"][trained.method][name]["seeds"]
    if not found:
        return "Warning: the test images are all of one class, so nothing shows that this model works.\n"
    return "Warning: this model has learned little. Give it more images or --epochs.\n" if found[0] < least else ""


def _page(task: Task, trained: Trained, cases: Cases, summary: dict[str, Any], pixels: bool) -> str:
    def table(rows: list[list[str]]) -> str:
        cells = ("".join(f"<t{'d' if i else 'h'}>{html.escape(text)}" for text in row) for i, row in enumerate(rows))
        return f"<table>{''.join(f'<tr>{each}' for each in cells)}</table>"

    results, counts = trained.results, ", ".join(f"{n} {part}" for part, n in cases.facts["images"].items())
    legend = "Red is evidence for the abnormal class." if task == "classifier" else "Red: model. Blue: gaze mask."
    body = [
        f"<h1>{task.title()}: {trained.method}</h1>",
        f"<p>Origin of the gaze: <b>{html.escape(', '.join(cases.facts['origins']))}</b>. Images: {counts}. "
        "Figures are means over seeds, with 95% intervals if there are several. For research only.",
        *(f"<h2>{html.escape(title)}</h2>{table(rows)}" for title, rows in _tables(results).items()),
        f"<p>{_equivalence(results)}<b>{_warning(task, trained)}</b>",
        f"<h2>Curves</h2>{_picture(_curves(task, results), 'Curves')}",
        f"<h2>Test images, from the lowest score to the highest</h2><p>{legend}",
        " Green: expert mask." if "expert" in cases.arrays else "",
        " <b>It shows the images: handle it as patient data.</b>" if pixels else " --pixels adds the images.",
        f"<p>{_picture(_examples(trained.examples, cases, pixels), 'Example predictions')}",
        f"<h2>Provenance</h2><pre>{html.escape(json.dumps(summary, indent=2))}</pre>",
    ]
    head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>Training report</title><style>{STYLE}</style>'
    return head + "\n".join(body)


def _picture(figure: Figure, description: str) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=100)
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}">'


def _curves(task: Task, results: dict[str, Any]) -> Figure:
    learning = results.get("learning_curve", {})
    figure = Figure((15 if learning else 12, 3.8), layout="constrained")
    loss, error, roc, *more = figure.subplots(1, 4 if learning else 3)
    for i, (method, histories) in enumerate(results["history"].items()):
        mean = np.mean(histories, 0)
        for column, axes in enumerate((loss, error)):
            axes.plot(np.arange(len(mean)) + 1, mean[:, column], ".-", color=f"C{i}", label=method)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        roc.plot(*results["roc"][method] or ([], []), color=f"C{i}")
        if points := [each for each in learning.get(method, []) if each["mean"] is not None]:
            x, y, half = np.array([[each["images"], each["mean"], each["ci95"] or 0] for each in points]).T
            more[0].plot(x, y, ".-", color=f"C{i}")
            more[0].fill_between(x, *np.clip([y - half, y + half], 0, 1), color=f"C{i}", alpha=0.15, linewidth=0)
            more[0].set(title="Learning curve", xlabel="Training images", ylabel="Test AUROC")
    loss.set(title="Training loss", xlabel="Epoch")
    loss.legend()
    roc.plot([0, 1], [0, 1], ":", color="grey")
    if task == "classifier":
        error.set(title="Validation Brier score, on own labels", xlabel="Epoch")
        roc.set(title="Test ROC, first seed", xlabel="False positive rate", ylabel="Recall")
    else:
        error.set(title="Validation 1 − Dice, on own masks", xlabel="Epoch")
        roc.set(title="Cluster-size ROC, first seed", xlabel="Images with a false cluster", ylabel="Lesions found")
    return figure


def _examples(examples: list[Example], cases: Cases, pixels: bool) -> Figure:
    figure = Figure((12, 3.2 * -(-len(examples) // 4)), layout="constrained")
    for number, (row, caption, overlay) in enumerate(examples, 1):
        axes = figure.add_subplot(-(-len(examples) // 4), 4, number, title=caption, xticks=[], yticks=[])
        image = cases.arrays["image"][row]
        axes.imshow(image if pixels else np.full_like(image, 40))
        outlines = {"red": overlay} if overlay.dtype == bool else {}
        if not outlines:
            axes.imshow(np.stack([np.ones_like(overlay), 0 * overlay, 0 * overlay, 0.5 * overlay], 2))
        for name, colour in ("mask", "deepskyblue"), ("expert", "lime"):
            if name in cases.arrays:
                outlines[colour] = cases.arrays[name][row, :, :, 0] > 127
        for colour, mask in outlines.items():
            if mask.any() and not mask.all():
                axes.contour(mask, [0.5], colors=colour, linewidths=1.2)
    return figure
