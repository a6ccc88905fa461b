"""The signals that ask a run to stop, on whichever of them this system has."""

import signal
from collections.abc import Callable
from types import FrameType


def on_stop(handler: Callable[[int, FrameType | None], None] | signal.Handlers) -> None:
    for name in "SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK":
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), handler)
