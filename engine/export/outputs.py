"""What a command's output may replace, and who may read it."""

import os
import re
from pathlib import Path

from engine.errors import UserError

HEAD_BYTES = 4096


def check_replaceable(path: Path, what: str, signature: bytes) -> None:
    """Only an earlier output of the same kind may be replaced. Its start matches the regular expression `signature`."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give the name of a file.")
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
        if head and not re.search(signature, head):
            raise UserError(
                f"{path} exists and is not {what}, so it is not overwritten. Choose another --out, or delete it."
            )


def keep_private() -> None:
    """From now on, what this process creates is open to its owner alone."""
    os.umask(0o077)
