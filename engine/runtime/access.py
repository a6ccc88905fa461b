"""How a program gets at a study's rows: a whole table, or every reading exactly once."""

import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from engine.errors import UserError
from engine.runtime.recovery import open_study, recover
from engine.study import queries
from engine.study.paths import file_versions, is_study, open_sessions
from engine.study.tables import table_parts

POLL_S = 0.05
THOROUGH_S = 1.0


def read_table(study: Path | str, table: str = "readings", columns: Sequence[str] | None = None) -> pa.Table:
    """All rows of a table, once crashed sessions are completed. A column that a session lacks is null in it."""
    open_study(Path(study))
    return queries.read(Path(study), table, columns)


def subscribe(study: Path | str, timeout_s: float | None = None) -> Iterator[dict[str, Any]]:
    """Yield each row of the `readings` table: first those on disk, then new ones as they are stored.

    It follows the files, not a socket, so it may start early or late and be as slow as it likes. It waits
    for further sessions for ever, or until nothing new has come for `timeout_s` (0: only what is there).
    """
    study, patience_s = Path(study).absolute(), math.inf if timeout_s is None else timeout_s
    seen: dict[str, tuple[tuple[int, int], int]] = {}  # file -> its version, and the rows yielded from it
    failed: set[str] = set()
    running: list[str] = []
    if timeout_s == 0 and not is_study(study):
        open_study(study)
    deadline, thorough_s = time.monotonic() + patience_s, -math.inf
    while True:
        expired = time.monotonic() >= deadline
        ran, running = running, open_sessions(study)
        if expired or time.monotonic() >= thorough_s:  # for crashes, copies, and sessions that were over at once
            recover(study, failed=failed)
            versions, thorough_s = file_versions(study), time.monotonic() + THOROUGH_S
        else:  # so that waiting costs the same in a study of any size
            versions = file_versions(study, {*ran, *running})
        for name, version in sorted(versions.items()):
            old_version, done = seen.get(name, (None, 0))
            if version == old_version:
                continue
            try:
                found = list(table_parts([study / "readings" / name]))
            except UserError:
                if expired:
                    raise
                continue  # it may be on its way from another workstation
            for rows in found:  # none if the file is gone
                seen[name] = version, max(done, len(rows))
                for batch in rows.slice(done).to_batches(256):  # a file only gains rows at its end
                    yield from batch.to_pylist()
                    deadline, expired = time.monotonic() + patience_s, False
        if expired:
            return
        time.sleep(POLL_S)
