"""The trials of an EyeLink recording and what each showed, from the messages that the experiment sent.

Experiment Builder and PsychoPy mark trials with `TRIALID`, and OpenSesame with `start_trial`. In a file that has
neither, each stretch of recording from START to END, which is called a block, is a trial.
"""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from engine.files.asc_images import TOGETHER_MS, Drawing, Timeline, drawn_in, loaded_in_all
from engine.files.recording import Request
from engine.files.shown import IMAGE_ENDING, Shown, file_name, naming_variable, unnamed

MARGIN_MS = 1000  # a trial that has a block to itself also gets this much before and after its marks
_OPENERS = [re.compile(pattern, re.IGNORECASE) for pattern in (r"TRIALID\b", r"(start_?trial|trial_?start)\b")]
_CLOSER = re.compile(r"(TRIAL_RESULT|(stop|end)_?trial|trial_?(end|stop))\b", re.IGNORECASE)
_DRAWING = re.compile(r"!V\s+(IMGLOAD|CLEAR)\b", re.IGNORECASE)
_VARIABLE = re.compile(r"(?:!V\s+TRIAL_VAR|var)\s+(\S+)\s+(.*)", re.IGNORECASE)
_IMAGE_FILE = re.compile(rf"[^\s=:,;'\"\[(]{{1,512}}{IMAGE_ENDING}\b", re.IGNORECASE)
_HAS_IMAGE = re.compile(rf"{IMAGE_ENDING}\b", re.IGNORECASE)
_IS_FILE = re.compile(rf".*{IMAGE_ENDING}[\"']?", re.IGNORECASE)  # whose name may hold spaces
_OFFSET = re.compile(r"off|end|stop|load|prepar", re.IGNORECASE)  # which a message that shows an image lacks
_DRAWN = "!V"  # in place of a variable's name


class Sent(NamedTuple):
    """A message, or a line that is just START or END."""

    t_ms: float
    text: str
    is_message: bool = True


@dataclass(eq=False)
class _Trial:
    said: defaultdict[str, list[Sent]] = field(default_factory=lambda: defaultdict(list))  # by variable
    start_ms: float = math.inf  # of its recording
    end_ms: float = -math.inf


@dataclass
class _Block:
    start_ms: float
    spans: list[tuple[float, _Trial | None]]  # the trial that is open from each time on
    end_ms: float = math.inf


def matters(request: Request, text: str) -> bool:
    if found := _VARIABLE.match(text):
        return found[1].lower() in _chosen(request) or bool(_HAS_IMAGE.search(found[2]))
    return any(kind.match(text) for kind in (*_OPENERS, _CLOSER, _DRAWING)) or bool(_HAS_IMAGE.search(text))


def _chosen(request: Request) -> list[str]:
    """Variables that name the image whatever they hold."""
    return [request.columns["image_id"].lower()] if "image_id" in request.columns else ["image_id", "image"]


def timelines(request: Request, screen_px: tuple[int, int], sent: list[Sent]) -> list[Timeline]:
    """For each block, what was shown from each time on."""
    blocks, trials = _cut(sent)
    variable = _naming_variable(request, trials)
    constant = loaded_in_all([_drawings(trial) for trial in trials])
    shows: dict[_Trial | None, Timeline] = {None: [(-math.inf, Shown(idle=True))]}
    for number, trial in enumerate(trials, 1):
        named = _named(request, trial.said.get(variable or "", []), variable or "")
        extent_ms = trial.start_ms, trial.end_ms
        own = drawn_in(request, screen_px, _drawings(trial), extent_ms, [name for _, name in named], constant)
        own = own or [(t_ms, Shown(name)) for t_ms, name in named]
        if not own and len(trials) > 1:
            request.note("Trials that name no image are named after the file and their number.")
            own = [(-math.inf, Shown(unnamed(request, str(number)), rect_px=(0, 0, *screen_px)))]
        shows[trial] = [(-math.inf, Shown()), *((t_ms, shown._replace(trial=number)) for t_ms, shown in own)]
    return [_timeline(block, shows) for block in blocks]


def _timeline(block: _Block, shows: dict[_Trial | None, Timeline]) -> Timeline:
    marks: Timeline = []
    for (start_ms, trial), (end_ms, _) in zip(block.spans, [*block.spans[1:], (math.inf, None)], strict=True):
        marks += [(max(t_ms, start_ms), shown) for t_ms, shown in shows[trial] if t_ms < end_ms]
    return sorted(marks, key=lambda mark: mark[0])


def _cut(sent: list[Sent]) -> tuple[list[_Block], list[_Trial]]:
    """The blocks, and the trials that were recorded in them."""
    opener = _opener(sent)
    blocks: list[_Block] = []
    trials: list[_Trial] = []
    said: list[tuple[int, bool, str, Sent]] = []  # the latest trial, whether it is over, the variable and its value
    current, recording, over = None, False, True
    for each in sent:
        starts, ends = (not each.is_message and each.text == word for word in ("START", "END"))
        if opener.match(each.text) if opener else starts:
            trials.append(current := _Trial())
            over = False
        elif _CLOSER.match(each.text) if opener else ends:
            current = None
        over = over or current is None or ends
        if starts:
            blocks.append(_Block(each.t_ms, [(-math.inf, current)]))
        elif ends and blocks:
            blocks[-1].end_ms = each.t_ms
        elif recording and blocks[-1].spans[-1][1] is not current:
            blocks[-1].spans.append((each.t_ms, current))
        recording = starts or (recording and not ends)
        if each.is_message and (variable := _variable(each)):
            said.append((len(trials) - 1, over, *variable))
    for block in blocks:
        _settle(block)
    # What is said between two trials is about the earlier, unless the experiment says it ahead of each.
    first, last = ({name for at, over, name, _ in said if over and at == end} for end in (-1, len(trials) - 1))
    for number, over, name, value in said:
        if 0 <= (number := number + (over and name in first - last)) < len(trials):
            trials[number].said[name].append(value)
    return blocks, [trial for trial in trials if trial.start_ms < math.inf]


def _opener(sent: list[Sent]) -> re.Pattern[str] | None:
    """The message that starts each trial. Some scripts send it after each instead, where it starts nothing."""
    edges = [i for i, each in enumerate(sent) if not each.is_message]
    for kind in _OPENERS:
        marks = [i for i, each in enumerate(sent) if each.is_message and kind.match(each.text)]
        if marks and not (
            len(edges) > 1 and marks[0] > edges[1] and marks[-1] > edges[-1] and 2 * len(marks) == len(edges)
        ):
            return kind
    return None


def _settle(block: _Block) -> None:
    """Scripts mark a trial a moment after they start to record, and some never mark its end."""
    spans = block.spans
    if len(spans) > 1 and (earlier := spans[0][1]) and earlier.start_ms < math.inf and spans[1][1]:
        spans[0] = -math.inf, None
    if len(own := [i for i, (_, trial) in enumerate(spans) if trial]) == 1:
        if own[0] + 1 < len(spans) and block.end_ms - spans[-1][0] < MARGIN_MS:
            del spans[-1]
        if own[0] and spans[1][0] - block.start_ms < MARGIN_MS:
            spans[:2] = [(-math.inf, spans[1][1])]
    for (start_ms, trial), (end_ms, _) in zip(spans, [*spans[1:], (block.end_ms, None)], strict=True):
        if trial:
            trial.start_ms, trial.end_ms = min(trial.start_ms, max(start_ms, block.start_ms)), end_ms


def _variable(sent: Sent) -> tuple[str, Sent] | None:
    """Any other message that holds an image's file name counts as a variable, whose name ends in a space."""
    if _DRAWING.match(sent.text):
        return _DRAWN, sent
    if found := _VARIABLE.match(sent.text):
        file = None if _IS_FILE.fullmatch(found[2]) else _IMAGE_FILE.search(found[2])
        return found[1].lower(), sent._replace(text=file[0] if file else found[2])
    if found := _IMAGE_FILE.search(sent.text):
        words = re.findall("[a-z_]+", sent.text[: found.start()].lower())
        return f"{' '.join(words[:2]) or 'message'} ", sent._replace(text=found[0])
    return None


def _drawings(trial: _Trial) -> list[Drawing]:
    return [Drawing(each.t_ms, each.text) for each in trial.said.get(_DRAWN, [])]


def _naming_variable(request: Request, trials: list[_Trial]) -> str | None:
    values = defaultdict[str, set[str]](set)
    for trial in trials:
        for name in trial.said.keys() - {_DRAWN}:
            values[name].update(each.text for each in trial.said[name])
    files = {name: values[name] for name in sorted(values) if any(map(_HAS_IMAGE.search, values[name]))}
    files = {name: files[name] for name in files if not name.endswith(" ")} or files
    if "image_id" in request.columns:
        if found := [name for name in values if name.strip() in _chosen(request)]:
            return found[0]
        raise request.error(f"no trial has the variable {_chosen(request)[0]}. These name images: {', '.join(files)}.")
    usual = (name for name in _chosen(request) if name in files or (name in values and not files))
    return next(usual, None) or naming_variable(request, files)


def _named(request: Request, values: list[Sent], variable: str) -> list[tuple[float, str]]:
    """The images that a trial's variable names, and from when on each was shown."""
    named = [(each.t_ms, name) for each in values if (name := file_name(each.text)) not in ("", ".", "NA", "None")]
    if len({name for _, name in named}) < 2:
        return [(-math.inf, name) for _, name in named[:1]]
    in_turn = all(later[0] - earlier[0] > TOGETHER_MS for earlier, later in pairwise(named))
    if variable.endswith(" ") and in_turn and not _OFFSET.search(variable):
        return named
    request.note(f"Some trials have several images in `{variable.strip()}`, and do not say when each was shown.")
    return []
