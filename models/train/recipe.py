"""Every setting of a training run, and the presets."""

from typing import Annotated, Any, Literal

import msgspec
import yaml
from msgspec import Meta

from engine.errors import UserError
from nodes.predict import MAX_SIZE_PX

Task = Literal["classifier", "segmenter"]
Helper = Literal["salient_region", "time", "diffusivity", "weak_label", "heatmap"]
Weight = Annotated[float, Meta(ge=0, le=1000)]
Share = Annotated[float, Meta(gt=0, lt=0.5)]

DINOV2 = "vit_small_patch14_dinov2.lvd142m"
UNET = "unet"  # the network of Stember et al. 2019, which has no pretrained weights


class Recipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    backbone: str = "resnet50"  # a timm name, "dinov2" or "unet"
    pretrained: bool = True
    frozen_stages: Annotated[int, Meta(ge=0, le=3)] = 2  # of a pretrained ResNet, together with its stem
    size: Annotated[int, Meta(ge=32, le=MAX_SIZE_PX)] = 224
    epochs: Annotated[int, Meta(ge=1, le=10_000)] = 15
    batch: Annotated[int, Meta(ge=2, le=4096)] = 32
    min_steps: Annotated[int, Meta(ge=1)] = 8  # in an epoch; a small study's batch shrinks for it, down to 4
    lr: Annotated[float, Meta(gt=0, le=1)] = 3e-3
    weight_decay: Weight = 0.0
    schedule: Literal["warm-cosine", "cosine", "constant"] = "warm-cosine"
    augment: bool = True
    test_share: Share = 0.2
    validation_share: Share = 0.1
    redraw_validation: bool = False  # for each seed, as that share of what the test set leaves
    # Classifier:
    choose_by: Literal["brier", "accuracy"] = "brier"  # the epoch, on the validation images
    soft_labels: bool = True  # Gaze-WS learns from p_abnormal, not from weak_label
    helpers: dict[Helper, Weight] = msgspec.field(default_factory=lambda: {"heatmap": 2.0, "weak_label": 1.0})
    # Segmenter:
    cross_entropy: Weight = 1.0  # on normal images, added to the Dice loss


PRESETS: dict[tuple[Task, str], dict[str, Any]] = {
    ("classifier", "default"): {},
    ("classifier", "paper"): {
        "backbone": "resnet50.tv_in1k",  # torchvision's first weights; timm's newer ones barely move at this rate
        "frozen_stages": 0,
        "lr": 1e-4,
        "weight_decay": 1e-4,
        "schedule": "cosine",
        "min_steps": 1,
        "augment": False,
        "validation_share": 0.2,
        "redraw_validation": True,
        "choose_by": "accuracy",
        "soft_labels": False,
        "helpers": {"salient_region": 0.5},
    },
    ("segmenter", "default"): {"backbone": "dinov2", "epochs": 10, "batch": 16, "lr": 6e-3},
    ("segmenter", "paper"): {
        "backbone": UNET,
        "pretrained": False,
        "size": 256,
        "epochs": 600,
        "batch": 16,
        "lr": 1e-5,
        "schedule": "constant",
        "min_steps": 1,
        "augment": False,
        "test_share": 0.14,
        "validation_share": 0.17,
        "cross_entropy": 0.0,
    },
}


def parse_settings(texts: list[str]) -> dict[str, Any]:
    """From NAME=VALUE, where the value is YAML."""
    try:
        return {name: yaml.safe_load(value) for name, value in (text.split("=", 1) for text in texts)}
    except (ValueError, yaml.YAMLError):
        raise UserError("Write --set as NAME=VALUE, such as lr=1e-4 or 'helpers={time: 0.5}'.") from None


def make_recipe(task: Task, preset: str = "default", /, **changes: Any) -> Recipe:
    """A preset with `changes`, of which those that are None are ignored."""
    if (task, preset) not in PRESETS:
        raise UserError(f"There is no preset '{preset}'. Choose default or paper.")
    changes = {name: value for name, value in changes.items() if value is not None}
    settings = PRESETS[task, preset] | changes
    if settings.get("backbone") == "dinov2":
        # It stays frozen, which makes no sense with random weights. Its features are computed once,
        # and moving those about did not help.
        frozen = {"backbone": DINOV2, "augment": False, "lr": 6e-3}
        settings |= frozen if settings.get("pretrained", True) else {"backbone": "resnet18", "lr": 2e-3}
        settings |= {name: value for name, value in changes.items() if name != "backbone"}
    try:
        recipe = msgspec.convert(settings, Recipe, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"Bad setting: {error}. The settings are {', '.join(Recipe.__struct_fields__)}.") from None
    return msgspec.structs.replace(recipe, pretrained=recipe.pretrained and recipe.backbone != UNET)
