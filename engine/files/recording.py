"""What every reader is given and what it returns."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from engine.errors import UserError
from engine.messages import Input
from engine.screen import Origin, Screen

TimeUnit = Literal["s", "ms", "us"]
Placement = Literal["fill", "fit", "centre"]  # stretched over the screen, as large as fits, or at its own size
PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6}
UNIT_SUFFIX = "(?:_(s|ms|us))?"  # for patterns of column names
_OPTIONS = {
    "size_px": "--screen-px 1920x1080",
    "size_mm": "--screen-mm 528x297",
    "distance_mm": "--distance-mm 650",
}


@dataclass(frozen=True)
class Recording:
    """An opened file. A fault further down in it raises `UserError` from `messages`."""

    format: str
    screen: Screen | None  # None for fixation tables
    notes: list[str]  # what the user should know about how it was read; complete once `messages` is spent
    messages: Iterator[Input]
    progress: Callable[[], float]  # 0-1
    origin: str = "file"
    origins: Sequence[str] = ()  # of each message, where the readings of a fixation table differ in it


def origin_of(*stated: str) -> str:
    """Exported data that no eye produced stays marked as such."""
    return next((origin for origin in ("simulated", "mouse") if origin in stated), "file")


@dataclass(frozen=True)
class Request:
    """One file, what the user said about it, and the notes that its reader collects."""

    path: Path
    screen: Screen | None = None
    time_unit: TimeUnit | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # by role, the name of a column or a trial variable
    origin: Origin = "top_left"  # of positions in plain or mapped samples
    placement: Placement | None = None  # of images whose place the file does not give
    size_of: Callable[[str], tuple[int, int] | None] = lambda image_id: None  # in the image folder
    notes: list[str] = field(default_factory=list)

    @property
    def stem(self) -> str:
        return Path(self.path.name.removesuffix(".gz")).stem

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.path}: {problem}")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def compare_ids(self, ids: Iterable[str]) -> None:
        """Ids stay verbatim, so one that was typed in two ways makes two readers or images."""
        distinct = set(ids)
        if len({unicodedata.normalize("NFKC", i).casefold().rstrip(".") for i in distinct}) < len(distinct):
            self.note("Some ids differ only in letter case, a full stop or Unicode form. They are kept apart.")

    def per_second(self, column: str) -> float:
        """Ticks in a second, for a time column whose format implies no unit."""
        named = re.search(r"_(s|ms|us)$", column)
        if unit := named[1] if named else self.time_unit:
            return PER_SECOND[unit]
        raise self.error(
            f"the time column `{column}` names no unit. Add --time-unit s, ms or us, "
            f"or rename it to `{column}_s`, `{column}_ms` or `{column}_us`."
        )

    def screen_px(self, in_file: tuple[float, ...] | None = None) -> tuple[int, int]:
        """For fixations, which need no degrees."""
        if in_file and min(in_file) >= 1:
            return round(in_file[0]), round(in_file[1])
        return self.geometry().size_px

    def geometry(self, **in_file: object) -> Screen:
        """The screen, with each field that the file gives (not None) in place of the user's."""
        fields = msgspec.structs.asdict(self.screen) if self.screen else {}
        for name, value in in_file.items():
            if value is not None:
                if fields.get(name, value) != value:
                    shown = "x".join(f"{v:g}" for v in (value if isinstance(value, tuple) else (value,)))
                    self.note(f"The file's own geometry is used: {_OPTIONS[name].split()[0]} {shown}.")
                fields[name] = value
        if missing := [option.split()[0] for name, option in _OPTIONS.items() if name not in fields]:
            raise self.error(
                f"the file does not give the screen's geometry ({', '.join(missing)}). "
                f"Describe the screen it was recorded on, as in: {' '.join(_OPTIONS.values())}"
            )
        try:
            return msgspec.convert(fields, Screen, strict=False)
        except msgspec.ValidationError as error:
            raise self.error(f"its screen geometry is not plausible ({error}). Correct the file.") from None
