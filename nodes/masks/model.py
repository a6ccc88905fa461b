"""The file that `engine fit masks` writes."""

from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec

from engine.errors import UserError

MAX_BYTES = 65_536

Cue = Literal[
    "gaze_distance",
    "gaze_spread",
    "default_score",
    "default_distance",
    "lightness",
    "redness",
    "yellowness",
    "lightness_slope",
    "redness_slope",
    "darkness",
    "side_x",
    "side_y",
]
CUES: tuple[Cue, ...] = get_args(Cue)
Weight = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]


class MaskModel(msgspec.Struct, forbid_unknown_fields=True):
    """A logistic regression from the cues at a pixel (see `natural.Evidence.cues`) to its being lesion."""

    format: Literal["gaze-engine mask model 1"]
    weights: Annotated[dict[Cue, Weight], msgspec.Meta(min_length=len(CUES))]
    bias: Weight


def read_model(path: Path) -> MaskModel:
    try:
        with path.open("rb") as file:
            return msgspec.json.decode(file.read(MAX_BYTES).decode("utf-8-sig"), type=MaskModel)
    except OSError as error:
        raise UserError(f"The mask model {path} cannot be read ({error.strerror}). Check the path.") from None
    except ValueError as error:
        raise UserError(f"{path} is not a mask model ({error}). Make one with `engine fit masks`.") from None
