"""Text files, read in blocks of whole lines so that memory stays bounded."""

import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from engine.errors import UserError

BLOCK_CHARS = 1 << 21
MAX_LINE_CHARS = 1 << 20
MAX_TEXT_CHARS = 100 * 10**9  # a day of a 1200 Hz Pro Lab export is about half of this


class Text:
    """A UTF-8 file, gzipped if its name says so. Line ends arrive as \\n, and bad bytes as U+FFFD."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._share_read = 0.0

    def progress(self) -> float:
        return self._share_read

    def error(self, problem: str, line: int | None = None) -> UserError:
        return UserError(f"{self.path}{f', line {line}' if line else ''}: {problem}")

    def blocks(self, skip_lines: int = 0, chars: int | None = None) -> Iterator[tuple[int, str]]:
        """(number of the first line, text) for each block."""
        size, line, total = max(self.path.stat().st_size, 1), skip_lines + 1, 0
        with self.path.open("rb") as raw:
            binary = gzip.GzipFile(fileobj=raw) if self.path.suffix.lower() == ".gz" else raw
            with io.TextIOWrapper(binary, encoding="utf-8-sig", errors="replace") as file:
                try:
                    for _ in range(skip_lines):
                        file.readline(MAX_LINE_CHARS)
                    while block := file.read(chars or BLOCK_CHARS):
                        rest = file.readline(MAX_LINE_CHARS)
                        if len(rest) == MAX_LINE_CHARS:
                            raise self.error("a line has over a million characters. Is this a text file?")
                        block += rest
                        if (total := total + len(block)) > MAX_TEXT_CHARS:
                            raise self.error("it holds over 100 GB of text. Split it by recording.")
                        self._share_read = min(raw.tell() / size, 1.0)
                        yield line, block
                        line += block.count("\n")
                except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                    raise self.error(f"it cannot be unzipped ({error}). Copy the file again.") from None

    def head(self) -> list[str]:
        """The first lines: enough to hold any title, the header and a row."""
        return next(self.blocks(chars=1 << 16), (1, ""))[1].split("\n")[:200]
