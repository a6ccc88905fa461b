"""The mask node. It is in every default graph, so what it needs is imported only once masks are on."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Literal

import msgspec

from engine.images import ImageFolder
from engine.messages import Fixations, Reading, Row
from engine.node import Columns, Node, Run
from nodes.masks.model import MaskModel, read_model

Method = Literal["natural", "tracing", "hull"]


class Mask(Node):
    """Writes each reading's mask as a PNG. `Fixations` only tell it which image to load ahead of time."""

    role = "mask"
    takes = (Fixations, Reading)
    emits = (Row,)
    tables: ClassVar[dict[str, Columns]] = {
        "mask": {
            "reading_id": str,
            "image_id": str,
            "slice": int,
            "mask_path": str,  # None if no mask could be made
            "method": str,
            "area_px": int,
            "problem": str,
        }
    }

    method: Method = "natural"  # with `natural`, a reading that has a `trace_on` counts as traced
    model: str | None = None  # a file from `engine fit masks`, for natural viewing

    def gather(self, run: Run) -> object:
        if run.images is not None:
            ImageFolder(run.images)  # which must exist
        if self.model is None:
            return None
        model = read_model(Path(self.model))
        if run.images is None:
            run.notify("The mask model is not used, because masks are off. Turn them on with --images.")
        return msgspec.to_builtins(model)

    def start(self, run: Run) -> None:
        self._writer = None
        if run.images is not None:
            from nodes.masks.writer import Writer

            self._writer = Writer(run, run.images, self.method, msgspec.convert(run.gathered, MaskModel | None))

    def process(self, message: Fixations | Reading) -> Iterator[Row]:
        if self._writer is None:
            return
        if isinstance(message, Fixations):
            self._writer.preload(message)
        elif message.row["mask_path"] is None:
            self._writer.bind(message.row["reading_id"], message.row["image_id"])
        else:
            yield Row("mask", self._writer.write(message))
