"""A person who is reading must not learn the labels. The terminal, its summary and the monitor all ask here."""

import os
from pathlib import Path


class Blinding:
    """Revealing leaves a file among the session's locks, so that every process sees it."""

    def __init__(self, study: Path, session_id: str, origin: str) -> None:
        self._mark = study / "open" / session_id / "revealed"
        self._lifted = origin in ("simulated", "file")  # nobody is reading

    def holds(self) -> bool:
        self._lifted = self._lifted or os.path.exists(self._mark)  # noqa: PTH110 (a disk that fails must not raise)
        return not self._lifted

    def lift(self) -> None:
        self._mark.touch()
