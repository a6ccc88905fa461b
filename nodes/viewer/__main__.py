"""The viewer as the child of a graph's `viewer` node. It closes when its standard input does."""

import os
import sys
import threading
from pathlib import Path

import msgspec

from engine.errors import UserError
from engine.runtime.live.pipes import take_stdin
from nodes.viewer.node import OPENED, Viewer
from nodes.viewer.start import open_station, work


def say(text: str) -> None:
    os.write(sys.stdout.fileno(), f"{text}\n".encode())


def close_with_parent() -> None:
    parent.read(1)
    station.window.closed = True


parent = take_stdin()
try:
    station = open_station(msgspec.json.decode(sys.argv[2], type=Viewer), Path(sys.argv[1]), say)
    station.search()
    say(OPENED)
    threading.Thread(target=close_with_parent, daemon=True).start()
    work(station, None)
except UserError as error:
    sys.exit(f"Error: {error}")
os._exit(0)  # the session's end must not wait for an image that is still being loaded
