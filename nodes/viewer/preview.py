"""The mask of a reading that is still open, for the reader to accept: the engine's own nodes on the journal."""

import importlib
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from msgspec.structs import replace

from engine.arrays import Floats
from engine.images import Image, Window
from engine.journal import Header
from engine.messages import Input, Reading, Scanpath
from engine.runtime.replay import replay
from nodes.masks.drawing import draw
from nodes.viewer.link import EngineLink


def outlines(link: EngineLink, messages: Iterable[Input], image: Image, number: int | None) -> list[Floats]:
    """The borders of what has been traced on one slice, each of shape (n, 2), in 0-1 of the image."""
    importlib.import_module("nodes.masks.tracing")  # slow, so the viewer calls this once as a trace begins
    graph, scanpaths = link.header.graph, list[Any]()
    tap = graph.with_role("readings")[0], Scanpath, scanpaths.append
    replay(_up_to(tap[0], link.header), messages, link.study, None, lambda _: None, tap=tap)
    own = [s for s in scanpaths if (s.row["image_id"], s.row["slice"]) == (image.name, number)]
    if not own or not own[-1].trail["trace"].any():
        return []
    reading = Reading(own[-1].row, own[-1].fixations, own[-1].trail, np.empty((0, 0)))
    method = next((graph.nodes[name].settings["method"] for name in graph.with_role("mask")), "tracing")
    _, mask = draw(reading, image.size_px, image.square_px, image.pixels(number, Window.of(reading.row)), method, None)
    borders, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_TC89_L1)
    return [(border[:, 0].astype(np.float64) + 0.5) / image.size_px for border in borders]


def _up_to(last: str, header: Header) -> Header:
    needed = [last]
    for name in needed:  # which grows
        needed += header.graph.nodes[name].inputs
    nodes = {name: spec for name, spec in header.graph.nodes.items() if name in needed}
    return replace(header, graph=replace(header.graph, nodes=nodes))
