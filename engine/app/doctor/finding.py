"""What a check reports."""

from typing import Literal, NamedTuple

from engine.errors import UserError


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "problem"]  # a note is worth knowing, but does not stop a session
    text: str
    fix: str = ""

    @classmethod
    def of(cls, error: UserError) -> "Finding":
        """An error's last sentence says what to do."""
        text, stop, fix = str(error).rpartition(". ")
        return cls("problem", text + stop.strip(), fix) if text else cls("problem", fix)

    def harmless(self) -> "Finding":
        """The same, about something that the session does not depend on."""
        return self._replace(verdict="note") if self.verdict == "problem" else self
