"""Publishes gaze and rows on a ZeroMQ PUB socket, as two frames: topic, then JSON."""

import re
from collections import defaultdict

import msgspec
import zmq

from engine.errors import UserError
from engine.messages import FIXATION, Fixations, Gaze, Reading, Row
from engine.node import Node, Run

QUEUE = 100_000  # messages kept for a slow subscriber, which then skips; `engine.subscribe` never does
_LOCAL = re.compile(r"tcp://127\.0\.0\.1:(\d{1,5}|\*)|ipc://.+")
_to_json = msgspec.json.Encoder(enc_hook=lambda array: array.tolist()).encode  # NaN becomes null
_MORE = int(zmq.SNDMORE)


class Publish(Node):
    takes = (Gaze, Fixations, Reading, Row)
    live_only = True
    urgent = True

    address: str = "tcp://127.0.0.1:*"

    def __post_init__(self) -> None:
        self.address = self.address.replace("tcp://localhost:", "tcp://127.0.0.1:")

    def gather(self, run: Run) -> None:
        if not _LOCAL.fullmatch(self.address):
            raise UserError(
                f"Setting 'address' is '{self.address}', but rows are published only on this machine. "
                "Use tcp://127.0.0.1:PORT."
            )

    def start(self, run: Run) -> None:
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.PUB)
        self._socket.sndhwm, self._socket.linger = QUEUE, 1000
        try:
            self._socket.bind(self.address)
        except zmq.ZMQError as error:
            raise UserError(f"Cannot publish on {self.address} ({error.strerror}). Choose another port.") from error
        run.announce(f"Publishing on {self._socket.getsockopt_string(zmq.LAST_ENDPOINT)}")
        self._published: set[str] = set()
        self._early: defaultdict[str, list[Row]] = defaultdict(list)

    def process(self, message: Gaze | Fixations | Reading | Row) -> tuple[()]:
        if isinstance(message, Gaze):
            self._send(b"gaze", mean_gaze(message))
        elif isinstance(message, Fixations):
            keys = {"reading_id": message.reading_id, "image_id": message.image_id, "slice": message.slice}
            for values in message.rows.tolist():
                self._send(b"fixation", keys | dict(zip(FIXATION.names or (), values, strict=True)))
        elif isinstance(message, Reading):
            self._send(b"reading", message.row)
            self._published.add(message.row["reading_id"])
            for row in self._early.pop(message.row["reading_id"], ()):
                self.process(row)
        elif (reading_id := message.values.get("reading_id")) and reading_id not in self._published:
            self._early[reading_id].append(message)  # a row follows its reading
        else:
            self._send(message.topic.encode(), message.values)
        return ()

    def finish(self) -> tuple[()]:
        for rows in self._early.values():
            for row in rows:
                self._send(row.topic.encode(), row.values)
        self._context.destroy()
        return ()

    def _send(self, topic: bytes, content: object) -> None:
        data = _to_json(content)
        self._socket.send(topic, _MORE)
        self._socket.send(data)


def mean_gaze(gaze: Gaze) -> dict[str, list[float]]:
    """The mean of the valid eyes. In plain Python, which for the usual single sample beats numpy."""
    xs, ys = [], []
    for eyes in gaze.eyes_px.tolist():
        (x, y), (other_x, other_y) = eyes[0], eyes[-1]
        if x != x:
            x, y = other_x, other_y
        elif other_x == other_x:
            x, y = (x + other_x) / 2, (y + other_y) / 2
        xs.append(x)
        ys.append(y)
    return {"t_s": gaze.t_s.tolist(), "x_px": xs, "y_px": ys}
