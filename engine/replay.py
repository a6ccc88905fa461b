"""Runs recorded input through a graph's nodes in a plain loop."""

import math
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from engine import journal, session
from engine.errors import UserError
from engine.flow import Flow, Tell, describe_crash, links_between, run_of
from engine.messages import Gaze, Message, Tick, joined
from engine.node import Node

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
) -> dict[str, Node]:
    """Returns the nodes, finished."""

    def crashed(name: str, error: BaseException) -> None:
        if isinstance(error, NodeError):  # from a node further down
            raise error
        raise NodeError(describe_crash(name, error)) from error

    graph = header.graph
    nodes = {name: graph.build(name) for name in session.analysis_nodes(graph)}
    flow = kind(nodes, links_between(graph, nodes), crashed)
    for name, node in nodes.items():
        flow.call(name, node.start, run_of(header, name, study, images, notify, notify))
    [entry] = graph.using("journal")
    for message in in_large_chunks(messages):
        flow.emit(entry, message)
    for name, node in nodes.items():
        flow.call(name, node.finish)
    return nodes


def in_large_chunks(messages: Iterable[Message]) -> Iterator[Message]:
    """A live journal alternates a little gaze and a tick, and each message costs more than its samples do.

    While every tick's promise is kept, the last of them says all that they do, so the gaze before it can be joined.
    """
    gaze: list[Gaze] = []
    ticks: list[Tick] = []  # at most the last one
    before = rows = 0  # the gaze messages before that tick, and the samples in all

    def release() -> list[Message]:
        nonlocal gaze, ticks, before, rows
        held: list[Message] = [*_joined(gaze[:before]), *ticks, *_joined(gaze[before:])]
        gaze, ticks, before, rows = [], [], 0, 0
        return held

    for message in messages:
        promised_s = ticks[0].t_s if ticks else -math.inf
        if isinstance(message, Tick) and not message.stalled and message.t_s >= promised_s:
            ticks, before = [message], len(gaze)
            continue
        if isinstance(message, Gaze) and len(message.t_s) and promised_s <= message.t_s[0] < math.inf:
            if rows >= CHUNK_ROWS or (gaze and gaze[0].eyes_px.shape[1] != message.eyes_px.shape[1]):
                yield from release()
            gaze.append(message)
            rows += len(message.t_s)
        else:
            yield from release()
            yield message
    yield from release()


def _joined(gaze: list[Gaze]) -> list[Gaze]:
    return list(joined(gaze)) if len(gaze) > 1 else gaze  # one needs no copy
