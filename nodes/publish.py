"""Publishes gaze and rows on a ZeroMQ PUB socket, as two frames: topic, then JSON."""

import re
import time
from collections import defaultdict

import msgspec
import zmq

from engine.errors import UserError
from engine.messages import FIXATION, Case, Fixations, Gaze, Reading, Remark, Row, Sample
from engine.node import Node, Run
from engine.screen import PIXELS
from nodes import keys

QUEUE = 100_000  # messages kept for a slow subscriber, which then skips; `engine.subscribe` never does
PROBE_S = 3.0  # a subscriber has stalled if a message waits this long for it. Under 1% of 60 Hz gaze is followed
SEND_BUFFER_BYTES = 1 << 16  # left to itself, the system's buffer would hide a stall for many minutes
_LOCAL = re.compile(r"tcp://127\.0\.0\.1:(\d{1,5}|\*)|ipc://.+")
_ANY_TCP = re.compile(r"tcp://[\w.*-]+:(\d{1,5}|\*)")
_to_json = msgspec.json.Encoder(enc_hook=lambda array: array.tolist()).encode  # NaN becomes null
_MORE = int(zmq.SNDMORE)


class Publish(Node):
    role = "publish"
    takes = (Sample, Gaze, Fixations, Reading, Case, Remark, Row)
    live_only = True
    urgent = True

    address: str = "tcp://127.0.0.1:*"
    key: str | None = None  # the path of this machine's secret key. Only the path is journalled
    subscribers: list[str] = []  # the paths of their public keys

    def __post_init__(self) -> None:
        self.address = self.address.replace("tcp://localhost:", "tcp://127.0.0.1:")

    def gather(self, run: Run) -> None:
        local = _LOCAL.fullmatch(self.address)
        if not local and not _ANY_TCP.fullmatch(self.address):
            raise UserError(f"Setting 'address' is '{self.address}'. Give one such as tcp://127.0.0.1:5555.")
        if self.key or self.subscribers:
            keys.load(self.key or "", self.subscribers, run.study)
        elif not local:
            raise UserError(
                f"Setting 'address' is '{self.address}', but without keys rows are published only on this machine. "
                "Use tcp://127.0.0.1:PORT, or run `engine keys NAME` here and on each subscriber, and set "
                "'key' to this machine's NAME.key_secret and 'subscribers' to a list of their NAME.key files."
            )

    def start(self, run: Run) -> None:
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.PUB)
        self._socket.sndhwm, self._socket.linger, self._socket.sndbuf = QUEUE, 1000, SEND_BUFFER_BYTES
        self._gate = keys.Gate(self._socket, *keys.load(self.key, self.subscribers, run.study)) if self.key else None
        try:
            self._socket.bind(self.address)
        except zmq.ZMQError as error:
            raise UserError(f"Cannot publish on {self.address} ({error.strerror}). Check its host and port.") from error
        run.announce(f"Publishing on {self._socket.getsockopt_string(zmq.LAST_ENDPOINT)}")
        self._published: set[str] = set()
        self._early: defaultdict[str, list[Row | Remark]] = defaultdict(list)
        self._notify, self._refused = run.notify, set[str]()
        self._send = self._send_plainly
        self._units, self._to_px = PIXELS, PIXELS.scale_and_offset()
        self._probe, self._probe_s = zmq.Frame(b"", copy=False, track=True).tracker, 0.0

    def process(self, message: Sample | Gaze | Fixations | Reading | Case | Remark | Row) -> tuple[()]:
        if isinstance(message, Sample):
            if message.units is not self._units:
                self._units, self._to_px = message.units, message.units.scale_and_offset()
            (x, y), ((across, down), (left, top)) = _mean(message.eyes), self._to_px
            self._send(b"gaze", {"t_s": [message.t_s], "x_px": [x * across + left], "y_px": [y * down + top]})
        elif isinstance(message, Gaze):
            self._send(b"gaze", mean_gaze(message))
        elif isinstance(message, Fixations):
            ids = {"reading_id": message.reading_id, "image_id": message.image_id, "slice": message.slice}
            ids |= {"case_id": message.case_id, "reader_id": message.reader_id}
            for values in message.rows.tolist():
                self._send(b"fixation", ids | dict(zip(FIXATION.names or (), values, strict=True)))
        elif isinstance(message, Reading):
            self._send(b"reading", message.row)
            self._published.add(message.row["reading_id"])
            for row in self._early.pop(message.row["reading_id"], ()):
                self.process(row)
        elif isinstance(message, Case):
            self._send(b"case", message.row)
        elif (reading_id := message.values.get("reading_id")) and reading_id not in self._published:
            self._early[reading_id].append(message)  # a row follows its reading
        else:
            self._send(message.topic.encode(), message.values)
        return ()

    def idle(self) -> None:
        for address in self._gate.serve() if self._gate else ():
            if address not in self._refused:
                self._refused.add(address)
                self._notify(f"A subscriber at {address} was refused: its key is not among the 'subscribers'.")
        if time.monotonic() > self._probe_s + PROBE_S:
            if self._probe and not self._probe.done:
                self.alarm_text = (
                    f"Stalled subscriber: it will skip messages once {QUEUE:,} wait for it. "
                    "The recording and other subscribers are not affected."
                )
            else:
                self._send = self._send_probe
        elif self._probe and self._probe.done:
            self.alarm_text = ""

    def finish(self) -> tuple[()]:
        for rows in self._early.values():
            for row in rows:
                self._send(row.topic.encode(), row.values)
        self._context.destroy()
        return ()

    def _send_plainly(self, topic: bytes, content: object) -> None:
        data = _to_json(content)
        self._socket.send(topic, _MORE)
        self._socket.send(data)

    def _send_probe(self, topic: bytes, content: object) -> None:
        """ZeroMQ does not tell how long its queues are, but it does tell when a message has left them all."""
        frame = zmq.Frame(_to_json(content), copy=False, track=True)
        self._socket.send(topic, _MORE)
        self._socket.send(frame, copy=False)
        self._probe, self._probe_s, self._send = frame.tracker, time.monotonic(), self._send_plainly


def mean_gaze(gaze: Gaze) -> dict[str, list[float]]:
    x_px, y_px = zip(*map(_mean, gaze.eyes_px.reshape(len(gaze.t_s), -1).tolist()), strict=True)
    return {"t_s": gaze.t_s.tolist(), "x_px": list(x_px), "y_px": list(y_px)}


def _mean(eyes: list[float]) -> tuple[float, float]:
    """Of the valid eyes."""
    x, y, other_x, other_y = eyes[0], eyes[1], eyes[-2], eyes[-1]
    if x != x:
        return other_x, other_y
    return ((x + other_x) / 2, (y + other_y) / 2) if other_x == other_x else (x, y)
