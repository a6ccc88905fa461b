"""Runs recorded input through a graph's nodes in a plain loop, and completes sessions that crashed."""

import sys
from collections.abc import Iterable
from pathlib import Path

from engine import journal, session
from engine import study as layout
from engine.errors import UserError
from engine.flow import Flow, Tell, describe_crash, links_between, run_of
from engine.messages import Message
from engine.node import Node


class NodeError(UserError):
    pass


def warn(text: str) -> None:
    print(text, file=sys.stderr)


def replay(
    header: journal.Header, messages: Iterable[Message], study: Path, images: Path | None, notify: Tell
) -> dict[str, Node]:
    """Returns the nodes, finished."""

    def crashed(name: str, error: Exception) -> None:
        if isinstance(error, NodeError):  # from a node further down
            raise error
        raise NodeError(describe_crash(name, error)) from error

    graph = header.graph
    nodes = {name: graph.build(name) for name in session.analysis_nodes(graph)}
    flow = Flow(nodes, links_between(graph, nodes), crashed)
    for name, node in nodes.items():
        flow.call(name, node.start, run_of(header, name, study, images, notify, notify))
    [entry] = graph.using("journal")
    for message in messages:
        flow.emit(entry, message)
    for name, node in nodes.items():
        flow.call(name, node.finish)
    return nodes


def recover(study: Path, notify: Tell = warn) -> None:
    """Replay each session that was left open. The store skips the rows that it already has."""
    for folder in sorted(study.glob("open/*")):
        path = layout.journal_path(study, folder.name)
        try:
            if not path.exists():
                continue
            with session.claim(study, folder.name) as ours:
                if not ours:
                    continue
                replay(*journal.read(path), study, layout.images_folder(study), notify)
            session.mark_complete(study, folder.name)
            notify(f"Session {folder.name} had not ended cleanly. Its readings were restored from the journal.")
        except (UserError, OSError) as error:
            notify(
                f"Session {folder.name} is incomplete, and its raw input is kept. {error}\nMend that, or rebuild "
                "its readings with `engine process STUDY --out NEW_STUDY --graph GRAPH`."
            )
