"""Hands messages from node to node in a plain loop. Live, each process runs one flow over its own nodes."""

import traceback
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from engine.errors import UserError
from engine.graph import Graph
from engine.journal import Header
from engine.messages import WITH_READINGS, Message
from engine.node import Node, Run

Tell = Callable[[str], None]


class Link(msgspec.Struct, frozen=True):
    """One kind of message from one node, and the nodes that take it."""

    sender: str
    kind: str  # import path of the message class
    takers: tuple[str, ...]


def path_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def links_between(graph: Graph, takers: Iterable[str]) -> list[Link]:
    found: dict[tuple[str, str], list[str]] = {}
    for name in sorted(takers, key=lambda name: not graph.node_class(name).urgent):
        for sender, kind in graph.links(name):
            found.setdefault((sender, path_of(kind)), []).append(name)
    return [Link(sender, kind, tuple(names)) for (sender, kind), names in found.items()]


def run_of(
    header: Header, name: str, study: Path, images: Path | None, notify: Tell, announce: Tell, given: bool = True
) -> Run:
    gathered = header.gathered.get(name)
    return Run(name, header.graph, header.session_id, header.origin, study, images, gathered, notify, announce, given)


def describe_crash(name: str, error: BaseException) -> str:
    if isinstance(error, UserError):
        return str(error) if f"'{name}'" in str(error) else f"Node '{name}': {error}"
    frames = "".join(traceback.format_tb(error.__traceback__)[1:][-4:])
    return f"Node '{name}' crashed: {type(error).__name__}: {error}\n{frames}".rstrip()


class Flow:
    """`send` gets what is meant for nodes that are not in this flow, and `crashed` what a node raised."""

    def __init__(
        self,
        nodes: dict[str, Node],
        links: list[Link],
        crashed: Callable[[str, BaseException], None],
        send: Callable[[int, Message], None] | None = None,
    ) -> None:
        self.nodes, self._crashed, self._send = nodes, crashed, send
        self._links = {(link.sender, link.kind): (index, link.takers) for index, link in enumerate(links)}
        self._routes: dict[tuple[str, type], tuple[list[str], int | None]] = {}
        self.busy: str | None = None  # the node at work

    def emit(self, sender: str, message: Message) -> None:
        takers, link = self._routes.get((sender, type(message))) or self._route(sender, type(message))
        if link is not None and self._send:
            self._send(link, message)
        for name in takers:
            self.deliver(name, message)

    def deliver(self, name: str, message: Message) -> None:
        if node := self.nodes.get(name):
            if type(message) in WITH_READINGS and type(message) not in node.takes:
                self.emit(name, message)
            else:
                self.call(name, node.process, message)

    def call(self, name: str, method: Callable[..., Iterable[Message] | None], *arguments: object) -> None:
        """Run one method of a node, and pass on what it gives."""
        outer, self.busy = self.busy, name
        try:
            for message in method(*arguments) or ():
                self.emit(name, message)
        except (Exception, SystemExit) as error:
            self._crashed(name, error)
        finally:
            self.busy = outer

    def _route(self, sender: str, kind: type) -> tuple[list[str], int | None]:
        if sender in self.nodes and kind not in (*self.nodes[sender].emits, *WITH_READINGS):
            raise UserError(f"Node '{sender}' emitted a {kind.__name__}. Add that to its `emits`.")
        index, takers = self._links.get((sender, path_of(kind)), (None, ()))
        here = [name for name in takers if name in self.nodes]
        self._routes[sender, kind] = route = here, index if len(here) < len(takers) else None
        return route
