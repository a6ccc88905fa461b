"""Appends raw input to the session's journal, and only then passes it on."""

import math
import os
import threading
from collections.abc import Iterator

from engine import events, journal
from engine.messages import Event, Fault, Gaze, Look, Message, Sample, Tick, join_gaze, kept_channels
from engine.node import Node, Run
from engine.study.paths import journal_path

HURRY_S = 0.15
SYNC_S = 0.5


class Journal(Node):
    """Gaze is batched from one tick to the next, which spares the nodes behind most of their calls.

    Around the end of a reading each sample goes on at once, so that the label does not wait.
    """

    role = "journal"
    emits = (Gaze, Event, Tick, Fault, Look)
    takes = (Sample, *emits)
    live_only = True

    def start(self, run: Run) -> None:
        self._notify, self._channels = run.notify, kept_channels(run.graph.keep)
        self._file = journal_path(run.study, run.session_id).open("ab", buffering=0)
        self._batch: list[Gaze | Sample] = []
        self._unwritten, self._waiting = bytearray(), list[Message]()
        self._hurry_until_s = -math.inf
        self._closing = threading.Event()
        self._syncer = threading.Thread(target=self._sync, daemon=True)
        self._syncer.start()

    def process(self, message: Sample | Gaze | Event | Tick | Fault | Look) -> list[Message]:
        if isinstance(message, (Sample, Gaze)):
            self._batch.append(message)
            if (message.t_s if isinstance(message, Sample) else message.t_s[0]) > self._hurry_until_s:
                return []
            self._end_batch()
        else:
            if isinstance(message, Event) and isinstance(events.parse_or_none(message.text), events.MayEndCase):
                self._hurry_until_s = message.t_s + HURRY_S
            self._end_batch()
            self._add(message)
        return self._write()

    def finish(self) -> Iterator[Message]:
        self._end_batch()
        yield from self._write()
        self._closing.set()
        self._syncer.join()
        with self._file:
            os.fsync(self._file.fileno())
        if self._unwritten:
            raise OSError(f"the last {len(self._unwritten):,} bytes of input could not be written to the disk")

    def _end_batch(self) -> None:
        for gaze in join_gaze(self._batch):
            self._add(gaze.keeping(self._channels))
        self._batch.clear()

    def _add(self, message: Message) -> None:
        self._unwritten += journal.record(message)
        self._waiting.append(message)

    def _write(self) -> list[Message]:
        """The messages that are now written. While the disk is full they wait in memory."""
        try:
            while self._unwritten:
                del self._unwritten[: self._file.write(self._unwritten)]
        except OSError as error:
            self.alarm_text = f"The journal cannot be written ({error.strerror}). Free disk space now: input waits."
            return []
        written, self._waiting, self.alarm_text = self._waiting, [], ""
        return written

    def _sync(self) -> None:
        """In a thread, because a disk can take long enough over this to delay gaze."""
        while not self._closing.wait(SYNC_S):
            try:
                os.fsync(self._file.fileno())
            except OSError as error:
                self._notify(f"The journal may not have reached the disk ({error.strerror}). Check the disk.")
