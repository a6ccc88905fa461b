"""Feeds a downstream program every reading of a study, exactly once."""

import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from engine import study as layout

POLL_S = 0.05


def subscribe(study: Path | str, timeout_s: float | None = None) -> Iterator[dict[str, Any]]:
    """Yield each row of the `readings` table: first those on disk, then new ones as they are stored.

    It follows the files, not a socket, so it may start early or late and be as slow as it likes. It waits
    for further sessions for ever, or until nothing new has come for `timeout_s` (0: only what is there).
    """
    study, patience_s = Path(study), math.inf if timeout_s is None else timeout_s
    seen: dict[Path, tuple[tuple[int, int], int]] = {}  # file -> its version, and the rows yielded from it
    if timeout_s == 0 or layout.is_study(study):
        layout.require(study)
    deadline = time.monotonic() + patience_s
    while True:
        expired = time.monotonic() >= deadline
        for path, version in _versions(study):
            old_version, done = seen.get(path, (None, 0))
            if version == old_version:
                continue
            try:
                with pq.ParquetFile(path) as file:
                    new = file.read().slice(done)  # a file only ever gains rows at its end
            except FileNotFoundError:  # the empty file of a session that did not start
                continue
            seen[path] = version, done + len(new)
            for batch in new.to_batches(256):
                yield from batch.to_pylist()
                deadline, expired = time.monotonic() + patience_s, False
        if expired:
            return
        time.sleep(POLL_S)


def _versions(study: Path) -> Iterator[tuple[Path, tuple[int, int]]]:
    for path in sorted(study.glob("readings/*.parquet")):
        try:
            status = path.stat()
        except FileNotFoundError:
            continue
        yield path, (status.st_mtime_ns, status.st_size)
