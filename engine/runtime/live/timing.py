"""How long each node of a live run takes over a message."""

import statistics
from collections import deque
from collections.abc import Callable, Iterable
from time import perf_counter

from engine.messages import Message
from engine.runtime.flow import Flow

KEPT = 100
WORK_S = 0.001  # a call without a message counts if it takes longer: the store writes while idle


class TimedFlow(Flow):
    """A node's time leaves out that of the nodes behind it, which run within its call."""

    _took_s: dict[str, deque[float]] | None = None
    _behind_s = 0.0

    def begin_timing(self) -> None:
        self._took_s = {name: deque(maxlen=KEPT) for name in self.nodes}

    def call(self, name: str, method: Callable[..., Iterable[Message] | None], *arguments: object) -> None:
        outer_s, self._behind_s, began_s = self._behind_s, 0.0, perf_counter()
        super().call(name, method, *arguments)
        whole_s = perf_counter() - began_s
        own_s, self._behind_s = whole_s - self._behind_s, outer_s + whole_s
        if self._took_s and (arguments or own_s > WORK_S):
            self._took_s[name].append(own_s)

    def latency_s(self) -> dict[str, tuple[float, float]]:
        """Each node's median and longest time, over its latest calls."""
        latest = {name: took_s.copy() for name, took_s in (self._took_s or {}).items() if took_s}
        return {name: (statistics.median(took_s), max(took_s)) for name, took_s in latest.items()}
