"""Runs recorded input through a graph's nodes in a plain loop: journals, files and arrays alike."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from engine import journal
from engine.errors import UserError
from engine.messages import Gaze, Message, Tick, join_gaze
from engine.node import Node
from engine.runtime.flow import Flow, Link, Tell, describe_crash, links_between, path_of, run_of
from engine.threads import mapped

CHUNK_ROWS = 8192


class NodeError(UserError):
    pass


def warn(text: str) -> None:
    print(text, file=sys.stderr)


def replay(
    header: journal.Header,
    messages: Iterable[Message],
    study: Path,
    images: Path | None,
    notify: Tell,
    kind: type[Flow] = Flow,
    images_given: bool = True,
    tap: tuple[str, type[Message], Callable[[Message], None]] | None = None,
    ahead: Sequence[str] = (),
) -> dict[str, Node]:
    """Returns the nodes, finished. A `tap` names a node, a kind of message from it, and who else gets those.

    `ahead` are the first few nodes of a chain. They run in a second thread, which pays if the messages are large.
    """

    def crashed(name: str, error: BaseException) -> None:
        if isinstance(error, NodeError):  # from a node further down
            raise error
        raise NodeError(describe_crash(name, error)) from error

    graph = header.graph
    nodes = {name: graph.build(name) for name in graph.analysis_classes()}
    links = links_between(graph, nodes) + ([Link(tap[0], path_of(tap[1]), ("(tap)",))] if tap else [])
    flow = kind(nodes, links, crashed, tap and (lambda _link, message: tap[2](message)))
    for name, node in nodes.items():
        flow.call(name, node.start, run_of(header, name, study, images, notify, notify, images_given))
    [entry] = graph.with_role("journal")
    if ahead:
        for sender, message in _run_ahead({name: nodes[name] for name in ahead}, links, crashed, entry, messages):
            flow.emit(sender, message)
    else:
        for message in in_large_chunks(messages):
            flow.emit(entry, message)
    for name, node in nodes.items():
        if name not in ahead:
            flow.call(name, node.finish)
    return nodes


def _run_ahead(
    nodes: dict[str, Node],
    links: list[Link],
    crashed: Callable[[str, BaseException], None],
    entry: str,
    messages: Iterable[Message],
) -> Iterator[tuple[str, Message]]:
    """What these nodes send to the others, with its sender."""
    sent: list[tuple[str, Message]] = []
    flow = Flow(nodes, links, crashed, lambda link, message: sent.append((links[link].sender, message)))

    def outcome(message: Message) -> list[tuple[str, Message]]:
        sent.clear()
        flow.emit(entry, message)
        return sent.copy()

    for made in mapped(outcome, in_large_chunks(messages)):
        yield from made
    sent.clear()
    for name, node in nodes.items():
        flow.call(name, node.finish)
    yield from sent


def in_large_chunks(messages: Iterable[Message]) -> Iterator[Message]:
    """A live journal alternates a little gaze and a tick, and each message costs more than its samples do.

    While every tick's promise is kept, the last of them says all that they do, so the gaze before it can be joined.
    """
    gaze: list[Gaze] = []
    ticks: list[Tick] = []  # at most the last one
    before = rows = 0  # the gaze messages before that tick, and the samples in all

    def release() -> list[Message]:
        nonlocal gaze, ticks, before, rows
        held: list[Message] = [*join_gaze(gaze[:before]), *ticks, *join_gaze(gaze[before:])]
        gaze, ticks, before, rows = [], [], 0, 0
        return held

    for message in messages:
        promised_s = ticks[0].t_s if ticks else -math.inf
        if isinstance(message, Tick) and not message.stalled and message.t_s >= promised_s:
            ticks, before = [message], len(gaze)
            continue
        if isinstance(message, Gaze) and len(message.t_s) and promised_s <= message.t_s[0] < math.inf:
            if rows >= CHUNK_ROWS:
                yield from release()
            gaze.append(message)
            rows += len(message.t_s)
        else:
            yield from release()
            yield message
    yield from release()
