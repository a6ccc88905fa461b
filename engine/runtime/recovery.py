"""Completes the sessions that crashed, each in a process of its own.

The node that ended a session may well hang or crash again, and must not take with it whoever opens the study.
"""

import contextlib
import faulthandler
import functools
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from engine import journal
from engine.errors import UserError
from engine.runtime import session
from engine.runtime.flow import Flow, Tell
from engine.runtime.replay import replay, warn
from engine.study import spare
from engine.study.paths import is_study, journal_path
from engine.study.private import images_folder

HANG_S = 60.0  # over one message; the first run after installing compiles for a third of this
ABANDONED_S = 60.0  # a session that began less long ago may just not have its lock yet
STILL_S = 2.0  # a journal that does not grow for this long has ended
_TAKEN = 3  # the exit code if another command is at it, or was


def open_study(study: Path) -> None:
    """Every command that reads a study starts here, so that sessions which crashed are completed first."""
    if not is_study(study):
        raise UserError(
            f"{study} is not a study: it has no readings folder. `engine run` and `engine process` make one."
        )
    recover(study)


def recover(study: Path, notify: Tell = warn, failed: set[str] | None = None) -> None:
    """Replay each session that was left open. A caller that polls passes the same `failed` every time."""
    failed = set() if failed is None else failed
    for folder in sorted(study.glob("open/*/")):
        if folder.name in failed:
            continue
        try:
            if not os.access(study / "open", os.W_OK):
                _note_read_only(folder, notify)
            elif _restore(study, folder, notify):
                notify(f"Session {folder.name} had not ended cleanly. Its readings were restored from the journal.")
        except (UserError, OSError) as error:
            failed.add(folder.name)
            notify(
                f"Session {folder.name} is incomplete, and its raw input is kept. {error}\nMend that, or rebuild "
                "its readings with `engine process STUDY --out NEW_STUDY --graph GRAPH`."
            )


@functools.cache  # a command opens its study many times
def _note_read_only(folder: Path, notify: Tell) -> None:
    notify(
        f"Session {folder.name} has not ended cleanly, and the study is read-only, so its last readings may be "
        "missing. `engine process STUDY --out NEW_STUDY` rebuilds them all."
    )


def is_recording(study: Path, session_id: str) -> bool:
    if not (study / "open" / session_id).exists():
        return False
    if os.access(study / "open", os.W_OK):
        with session.claim(study, session_id) as ended:
            return not ended
    # No lock can be taken in a read-only study. But a session adds to its journal many times a second.
    size = journal_path(study, session_id).stat().st_size
    time.sleep(STILL_S)
    return journal_path(study, session_id).stat().st_size > size


def _restore(study: Path, folder: Path, notify: Tell) -> bool:
    began, hung = journal_path(study, folder.name).exists(), folder / "hung.txt"
    try:
        if time.time() < folder.stat().st_mtime + ABANDONED_S and not began:
            return False
        if not began and any(path.suffix != ".lock" for path in folder.iterdir()):
            return False  # the user's own, in a folder that then became a study
    except FileNotFoundError:  # it has ended since, and a claim would open it again
        return False
    with session.claim(study, folder.name) as ours:
        if (began := journal_path(study, folder.name).exists()) and ours:
            spare.take_up(study, folder.name)
    if ours and not began:
        session.mark_complete(study, folder.name)
    if not (ours and began):
        return False
    if not _has_text(hung):
        command = [sys.executable, "-P", "-m", __name__, str(study.resolve()), folder.name, str(HANG_S)]
        utf8 = os.environ | {"PYTHONIOENCODING": "utf-8:replace"}  # a pipe on Windows cannot spell every image id
        done = subprocess.run(command, input="", capture_output=True, encoding="utf-8", errors="replace", env=utf8)
        for line in done.stdout.splitlines():
            notify(line)
        if done.returncode == _TAKEN or not folder.exists():
            return done.returncode == 0
        if not _has_text(hung):
            raise UserError(done.stderr.strip()[:1500] or f"Its replay ended early, with code {done.returncode}.")
    raise UserError(f"A node hung in its replay: {hung} says where. Delete that file to try again.")


def _has_text(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _replay(study: Path, session_id: str, hang_s: float) -> None:
    """The store skips the rows that it already has."""
    folder = study / "open" / session_id
    with contextlib.ExitStack() as held:
        if not folder.exists() or not held.enter_context(session.claim(study, session_id)):
            sys.exit(_TAKEN)
        header, messages = journal.read(journal_path(study, session_id))
        hung, armed_s = held.enter_context((folder / "hung.txt").open("w")), 0.0

        class Watched(Flow):
            def call(self, *arguments: Any, **keys: Any) -> None:
                nonlocal armed_s
                if time.monotonic() > armed_s + hang_s / 10:  # faulthandler's timer needs no GIL
                    armed_s = time.monotonic()
                    faulthandler.dump_traceback_later(hang_s, exit=True, file=hung)
                super().call(*arguments, **keys)

        flow = Watched if any(map(header.graph.is_foreign, header.graph.analysis_classes())) else Flow
        replay(header, messages, study, images_folder(study), print, flow, images_given=False)
        faulthandler.cancel_dump_traceback_later()
    session.mark_complete(study, session_id)


if __name__ == "__main__":
    faulthandler.enable(all_threads=False)
    try:
        _replay(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]))
    except (UserError, OSError) as error:
        sys.exit(str(error))
