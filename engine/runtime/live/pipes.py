"""Standard input and output, used so that they cannot hold up or end a run."""

import contextlib
import io
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TextIO

from engine.runtime.live.signals import on_stop

STALLED_S = 3.0
MAX_WAITING = 10_000  # lines for a terminal that takes none. Beyond that, the oldest are dropped


def take_stdin() -> io.FileIO:
    """Standard input under another descriptor, for a thread to wait on. Call it before anything is read.

    On Windows, a library that is loading asks what standard input is, and gets no answer while a thread reads it.
    """
    taken = io.FileIO(os.dup(0))
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    return taken


class Forgiving:
    """A text stream that drops what cannot be written: its reader has gone, or its disk is full."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with contextlib.suppress(OSError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with contextlib.suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def forgive_output() -> None:
    sys.stdout, sys.stderr = (stream and Forgiving(stream) for stream in (sys.stdout, sys.stderr))


class Scribe:
    """Writes in a thread, since Ctrl-S, a click in a Windows console or a full pipe stops whoever writes."""

    def __init__(self) -> None:
        self._jobs: deque[Callable[[], object] | None] = deque(maxlen=MAX_WAITING)
        self._news = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def add(self, job: Callable[[], object] | None) -> None:
        self._jobs.append(job)
        self._news.set()

    @property
    def behind(self) -> bool:
        return bool(self._jobs)

    def close(self) -> None:
        """Wait until all is written. If that takes long, Ctrl-C ends the program again."""
        self.add(None)
        self._thread.join(STALLED_S)
        if self._thread.is_alive():
            on_stop(signal.SIG_DFL)
        self._thread.join()

    def _work(self) -> None:
        while self._news.wait():
            self._news.clear()
            while self._jobs:
                if (job := self._jobs.popleft()) is None:
                    return
                with contextlib.suppress(OSError):
                    job()
