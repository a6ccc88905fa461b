"""Users' nodes that go wrong at their `at`th reading, every time."""

import ctypes
import os
import re
import sys
import time

from engine import Node, Reading
from engine.runtime.live import patience

patience.HUNG_CHECKS = 6  # the launcher imports this module too
if os.environ.get("LITTLE_MEMORY"):
    patience.FAR_BEHIND_S, patience.MEMORY_SHARE = 2.5, 0.0

ENDS = {
    "raises": lambda: 1 / 0,
    "exits": sys.exit,
    "vanishes": lambda: os._exit(0),
    "segfaults": lambda: ctypes.memset(0, 0, 1),
    "hangs": lambda: time.sleep(1e6),
    "spins": lambda: re.match("(a+)+b", "a" * 100),  # and holds the GIL
}
RUBBISH = {
    "text": lambda reading: "text",
    "shapeless": lambda reading: Reading("row", 1, 2, 3),
    "empty": lambda reading: Reading({}, reading.fixations, reading.trail, reading.dwell_s),
    "arrayless": lambda reading: Reading(reading.row, None, None, None),
    "mistyped": lambda reading: reading.with_columns(flags=7, time_spent_s="long"),
    "unsendable": lambda reading: reading.with_columns(flags=object()),
}


class Step(Node):
    takes = emits = (Reading,)

    how: str
    at: int

    def process(self, reading):
        if not reading.row["reading_id"].endswith(f"{self.at:06d}"):
            yield reading
        else:
            yield RUBBISH[self.how](reading) if self.how in RUBBISH else ENDS[self.how]()


class Sink(Step):
    emits = ()

    def process(self, reading):
        list(super().process(reading))
        return ()
