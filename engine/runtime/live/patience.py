"""When to give up on a process. Its queue never drops, so waiting for ever would cost the run's end, or its memory."""

from collections import Counter
from collections.abc import Iterator

from engine.messages import Health
from engine.runtime.live.protocol import Beat

HUNG_CHECKS = 60  # half a second each. Counted, not timed, so that a pause of the whole machine is no hang
FAR_BEHIND_S, MEMORY_SHARE = 10.0, 1 / 3
BEHIND_CHECKS = 3  # in a row, since after a pause every process seems far behind once


class Patience:
    """The process that records is never given up. What any other would have made can be rebuilt."""

    def __init__(self, recording: set[str]) -> None:
        self._recording = recording
        self._checks: Counter[tuple[str, float]] = Counter()  # by process, and when it took its message
        self._behind_checks = 0

    def lost(
        self, health: list[Health], beats: dict[str, tuple[float, Beat]], stopping: bool
    ) -> Iterator[tuple[str, str]]:
        """Each process to end now, with the reason."""
        others = [one for one in health if one.process not in self._recording]
        for one in others if stopping else ():
            self._checks[key := (one.process, beats[one.process][1].taken_s)] += 1
            if self._checks[key] == HUNG_CHECKS:
                yield one.process, f"hangs at node '{one.busy}'" if one.busy else "hangs"
        last = max(others, key=lambda one: one.lag_s, default=None)
        self._behind_checks = self._behind_checks + 1 if last and last.lag_s > FAR_BEHIND_S else 0
        if last and self._behind_checks >= BEHIND_CHECKS and _memory_share() > MEMORY_SHARE:
            self._behind_checks = 0
            yield last.process, f"is {last.lag_s:.0f} s behind, and the run's memory is running out"


def _memory_share() -> float:
    import psutil

    try:  # on Windows, a virtual environment's python.exe starts the real one as its child
        return sum(child.memory_percent() for child in psutil.Process().children(recursive=True)) / 100
    except psutil.Error:  # one has just ended
        return 0.0
