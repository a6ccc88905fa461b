"""The order of a study's sessions: that in which they were recorded, or else imported."""

from collections.abc import Iterable
from pathlib import Path

from engine import journal
from engine.errors import UserError
from engine.study.paths import journal_path


def oldest_first(study: Path, session_ids: Iterable[str]) -> list[str]:
    """Each once. Their names do not tell the order, since an import's is a hash."""

    def created(session_id: str) -> str:
        try:
            return journal.header(journal_path(study, session_id)).created
        except (OSError, UserError):  # tables are often passed on without the journals
            return ""

    return sorted(sorted(set(session_ids)), key=created)
