"""The LSL streams that our viewer, or the follower, offers to a session."""

import math
import threading
from collections.abc import Callable

import pylsl

from engine.node import Wiring
from nodes.sources.mouse import pointer_id
from nodes.sources.network import private_outlet

POINTER_HZ, POINTER_LATE_S = 120, 0.2


def events_id(session_id: str) -> str:
    return f"engine-view-{session_id}"


def events_outlet(graph: Wiring, session_id: str) -> pylsl.StreamOutlet:
    """Under the name that the graph's source listens for."""
    [source] = (spec.inputs[0] for spec in graph.nodes.values() if spec.role == "journal")
    name = graph.nodes[source].settings.get("events") or "ReadingEvents"
    return private_outlet(pylsl.StreamInfo(name, "Markers", 1, 0, "string", events_id(session_id)))


def send_pointer(session_id: str, pointer_px: Callable[[], tuple[float, float]], closing: threading.Event) -> None:
    """On an even grid, so that a busy machine does not look like a tracker that loses samples."""
    info = pylsl.StreamInfo("Mouse", "Pointer", 2, POINTER_HZ, "double64", pointer_id(session_id))
    info.set_channel_labels(["x_px", "y_px"])
    outlet, due_s = private_outlet(info), -math.inf
    while not closing.wait(1 / POINTER_HZ):
        now_s = pylsl.local_clock()
        due_s = max(due_s, now_s - POINTER_LATE_S)
        while due_s < now_s:
            outlet.push_sample(pointer_px(), due_s)
            due_s += 1 / POINTER_HZ
