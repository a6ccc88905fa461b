"""Progress for the user. Under torchrun only the first process speaks."""

import os
from collections.abc import Iterable
from typing import TypeVar

import rich.progress
from rich.console import Console

T = TypeVar("T")
RANK = int(os.environ.get("RANK", 0))


def say(text: str) -> None:
    if RANK == 0:
        print(text, flush=True)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """With a progress bar, if there is a terminal."""
    console = Console()
    hidden = RANK > 0 or not console.is_terminal
    return rich.progress.track(items, description, total, console=console, transient=True, disable=hidden)
