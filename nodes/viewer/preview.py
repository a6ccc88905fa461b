"""The mask of a reading that is still open, for the reader to accept: the engine's own nodes on the journal."""

import copy
from collections.abc import Iterable

import cv2
import msgspec
import numpy as np

from engine.arrays import Floats
from engine.graph import Spec
from engine.images import Image
from engine.journal import Header
from engine.messages import Input, Reading, Scanpath
from engine.node import Node, Run
from engine.replay import replay
from nodes.masks.hull import hull_mask
from nodes.viewer.link import Link


class Keep(Node):
    takes = (Scanpath,)

    def start(self, run: Run) -> None:
        self.scanpaths: list[Scanpath] = []

    def process(self, message: Scanpath) -> tuple[()]:
        self.scanpaths.append(message)
        return ()


def outlines(link: Link, messages: Iterable[Input], image: Image, number: int | None) -> list[Floats]:
    """The borders of what has been traced on one slice, each of shape (n, 2), in 0-1 of the image."""
    from nodes.masks.tracing import trace_mask  # slow to import, and many studies trace nothing

    keep = replay(_up_to_readings(link.header), messages, link.study, None, lambda _: None)["(keep)"]
    assert isinstance(keep, Keep)
    own = [s for s in keep.scanpaths if (s.row["image_id"], s.row["slice"]) == (image.name, number)]
    if not own or not own[-1].trail["trace"].any():
        return []
    reading, graph = Reading(own[-1].row, own[-1].fixations, own[-1].trail, np.empty((0, 0))), link.header.graph
    if any(graph.nodes[name].settings.get("method") == "hull" for name in graph.using("mask")):
        mask = hull_mask(reading, image.size_px)
    else:
        mask = trace_mask(reading, image.size_px, image.pixels(number))
    borders, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_TC89_L1)
    return [(border[:, 0].astype(np.float64) + 0.5) / image.size_px for border in borders]


def _up_to_readings(header: Header) -> Header:
    graph = copy.deepcopy(header.graph)
    readings = graph.using("readings")[:1]
    needed = list(readings)
    for name in needed:
        needed += graph.nodes[name].inputs
    graph.nodes = {name: spec for name, spec in graph.nodes.items() if name in needed or spec.use == "journal"}
    graph.nodes["(keep)"] = Spec(f"{__name__}:Keep", readings, "main", {})
    return msgspec.structs.replace(header, graph=graph)
