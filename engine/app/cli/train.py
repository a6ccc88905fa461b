"""`engine train classifier` and `engine train segmenter`."""

import contextlib
import importlib.util
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from engine.app.cli import app
from engine.app.cli.options import ImagesElsewhere
from engine.errors import UserError

if TYPE_CHECKING:
    from models.train.recipe import Task
    from models.train.results import Trained

train = typer.Typer(help="Train a network on a study.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(train, name="train")

Study = Annotated[Path, typer.Argument(help="A study folder.")]
Out = Annotated[Path, Option(metavar="DIR", help="For model.onnx, the report and the checkpoints.")]
Labels = Annotated[Path | None, Option(metavar="CSV", help="image_id,label. They overrule the readers' answers.")]
Masks = Annotated[Path | None, Option(metavar="DIR", help="Expert masks to judge by, named by image_id.")]
Patients = Annotated[Path | None, Option(metavar="CSV", help="image_id,patient. Default: DICOM's PatientID.")]
Preset = Annotated[str, Option(metavar="default|paper", help="The recipe to start from.")]
Backbone = Annotated[str | None, Option(metavar="NAME", help="A timm model, or dinov2. Default: the preset's.")]
Pretrained = Annotated[bool, Option(help="Start from downloaded weights.")]
Epochs = Annotated[int | None, Option(metavar="N", help="Default: the preset's.")]
Size = Annotated[int | None, Option(metavar="PX", help="Side of the network's input. Default: the preset's.")]
Seed = Annotated[int, Option(metavar="N", min=0, max=2**31, help="The first seed.")]
Seeds = Annotated[int, Option(metavar="N", min=1, max=100, help="Train N times, for 95% intervals.")]
Pixels = Annotated[bool, Option("--pixels", help="Show the images behind the report's example predictions.")]
Cpu = Annotated[bool, Option("--cpu", help="Train on the CPU even if there is a GPU.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any setting, such as lr=1e-4.")]


@train.command()
def classifier(
    context: typer.Context,
    study: Study,
    out: Out,
    images: ImagesElsewhere = None,
    method: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="gaze-ws, gaze-mtl, image-only, hm-reg, cam-reg, template, zeroshot or all. Repeat it to "
            "compare; the first is exported. Default: gaze-mtl with labels, gaze-ws without.",
        ),
    ] = None,
    labels: Labels = None,
    test_labels: Annotated[
        Path | None, Option(metavar="CSV", help="image_id,label of a test set, which needs no readings.")
    ] = None,
    masks: Masks = None,
    patients: Patients = None,
    preset: Preset = "default",
    backbone: Backbone = None,
    pretrained: Pretrained = True,
    epochs: Epochs = None,
    size: Size = None,
    settings: Settings = None,
    seed: Seed = 0,
    seeds: Seeds = 1,
    pixels: Pixels = False,
    cpu: Cpu = False,
    recall: Annotated[float, Option(min=0.01, max=1, help="At which to give precision and F1.")] = 0.55,
    learning_curve: Annotated[bool, Option("--learning-curve", help="Also train on fewer images.")] = False,
    transfer: Annotated[bool, Option("--transfer", help="Also measure each helper task's transfer.")] = False,
) -> None:
    """Train a normal/abnormal classifier from gaze, labels or both, and write DIR/model.onnx."""

    def fit(*shared: Any) -> "Trained":
        from models.train.classifier import Classifiers

        classifiers = Classifiers(*shared, recall=recall)  # type: ignore[misc]
        return classifiers.train(classifiers.choose(method or [], transfer), learning_curve, transfer)

    _train("classifier", fit, **context.params)


@train.command()
def segmenter(
    context: typer.Context,
    study: Study,
    out: Out,
    images: ImagesElsewhere = None,
    labels: Labels = None,
    masks: Masks = None,
    patients: Patients = None,
    preset: Preset = "default",
    backbone: Backbone = None,
    pretrained: Pretrained = True,
    epochs: Epochs = None,
    size: Size = None,
    settings: Settings = None,
    seed: Seed = 0,
    seeds: Seeds = 1,
    pixels: Pixels = False,
    cpu: Cpu = False,
) -> None:
    """Train a segmenter from gaze masks, and write DIR/model.onnx. Images need a label, a mark or a trace."""

    def fit(*shared: Any) -> "Trained":
        from models.train.segmenter import Segmenters

        return Segmenters(*shared).train()

    _train("segmenter", fit, **context.params)


def _train(task: "Task", fit: Callable[..., "Trained"], **options: Any) -> None:
    needed = "torch", "timm", "onnx", "onnxscript", "onnxruntime", "safetensors"
    if missing := [name for name in needed if not importlib.util.find_spec(name)]:
        raise UserError(
            f"Training needs the `train` extra ({missing[0]} is missing). In the project's folder, run: "
            'pip install ".[train]"'
        )
    from engine.export.outputs import keep_private
    from engine.files.labels import read_labels
    from models.train.dataset import Sources, load
    from models.train.patients import read_patients
    from models.train.recipe import make_recipe, parse_settings

    paths = {name: Path(value) for name, value in options.items() if isinstance(value, str | Path)}
    changes = {name: options[name] for name in ("backbone", "epochs", "size")}
    changes |= {"pretrained": None if options["pretrained"] else False} | parse_settings(options["settings"] or [])
    recipe = make_recipe(task, options["preset"], **changes)
    sources = Sources(
        paths["study"],
        paths.get("images"),
        paths.get("masks"),
        read_labels(paths["labels"]) if "labels" in paths else {},
        read_labels(paths["test_labels"]) if "test_labels" in paths else {},
        read_patients(paths["patients"]) if "patients" in paths else {},
    )
    _check_out(paths["out"], task)
    dataset = load(sources, task, recipe, options["seed"])
    _check_same_images(paths["out"], {image_id for image_id, _ in dataset.keys})
    keep_private()
    paths["out"].mkdir(parents=True, exist_ok=True)

    # PyTorch takes seconds to import, so it comes after all that can be wrong with the input.
    from engine.app.report.training import write_training_report
    from models.train import results
    from models.train.console import RANK
    from models.train.device import devices
    from models.train.loop import Trainer

    seeds = range(options["seed"], options["seed"] + options["seeds"])
    with devices(options["cpu"]) as device:
        trainer = Trainer(dataset.arrays, recipe, paths["out"] / "runs", device)
        trained = fit(dataset, trainer, recipe, seeds)
    if RANK == 0:
        out = paths["out"]
        summary = results.write(out, task, trained, dataset, trainer, recipe, seeds[0])
        write_training_report(out / "report.html", task, trained, dataset, summary, options["pixels"])
        model = f"{out / 'model.onnx'} ({trained.method}, threshold {trained.threshold:.2f})"
        print(f"Wrote {model} and {out / 'report.html'}")


def _check_out(out: Path, task: "Task") -> None:
    """A training replaces the files of an earlier one of its kind, and no others."""
    from engine.export.outputs import check_replaceable
    from nodes.predict import Predictor

    if out.is_file():
        raise UserError(f"{out} is a file, and a training writes a folder. Choose another --out.")
    check_replaceable(out / "results.json", f"a {task}'s results", rb'\A\{\s*"task": "%s",' % task.encode())
    check_replaceable(out / "images.json", "a training's list of images", rb'\A\[\s*\{\s*"image_id": .*\s*"slice"')
    check_replaceable(out / "report.html", "a training report", rb"<title>Training report</title>")
    if (model := out / "model.onnx").exists():
        with contextlib.suppress(UserError):
            if Predictor(model).card.task == task:
                return
        raise UserError(f"{model} is not a {task} from this command, so it is not overwritten. Choose another --out.")


def _check_same_images(out: Path, image_ids: set[str]) -> None:
    if (listed := out / "images.json").exists():
        earlier = {each["image_id"] for each in json.loads(listed.read_bytes() or "[]")}
        if earlier and not earlier & image_ids:
            raise UserError(f"{out} holds a model of other images, which is not overwritten. Choose another --out.")
