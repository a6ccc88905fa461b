"""A checked graph: which nodes there are, what feeds each, and the process in which each runs."""

import difflib
import pkgutil
import re
import reprlib
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from engine.errors import UserError
from engine.messages import Message
from engine.node import Node
from engine.screen import Screen


class Spec(msgspec.Struct):
    use: str  # a built-in name or an import path
    inputs: list[str]
    process: str
    settings: dict[str, Any]


class Graph(msgspec.Struct):
    nodes: dict[str, Spec]  # each after its inputs
    screen: Screen | None = None
    folder: str | None = None  # where relative paths start, and users' own nodes are found

    def node_class(self, name: str) -> type[Node]:
        from nodes import BUILT_IN

        use = self.nodes[name].use
        if use not in BUILT_IN and not re.search(r"[.:]", use):
            raise UserError(
                f"Node '{name}': 'use' is '{use}', which is no built-in node. {suggest(use, BUILT_IN)} "
                "For a node of your own, give its import path, such as my_nodes:MyNode."
            )
        if use not in BUILT_IN and self.folder and self.folder not in sys.path:
            sys.path.append(self.folder)
        try:
            found = pkgutil.resolve_name(BUILT_IN.get(use, use))
        except Exception as error:
            raise UserError(
                f"Node '{name}': 'use' is '{use}', which cannot be imported ({type(error).__name__}: {error}). "
                "Put its module beside the graph file, or install it."
            ) from error
        if not (isinstance(found, type) and issubclass(found, Node)):
            raise UserError(f"Node '{name}': 'use' is '{use}', which is no node. Derive it from engine.Node.")
        return found

    def build(self, name: str) -> Node:
        """A new node with its settings, not yet started."""
        node: Node = convert(self.nodes[name].settings, self.node_class(name), f"Node '{name}'")
        return node

    def using(self, use: str) -> list[str]:
        """The names of the nodes of one built-in kind."""
        return [name for name, spec in self.nodes.items() if spec.use == use]

    def is_foreign(self, name: str) -> bool:
        """Whether the node runs a user's code or model, which may hang or take its process with it."""
        from nodes import BUILT_IN

        return self.nodes[name].use not in BUILT_IN.keys() - {"predict"}

    def recording(self) -> list[str]:
        """The journal and its sources."""
        return [name for entry in self.using("journal") for name in (entry, *self.nodes[entry].inputs)]

    def shield_recording(self) -> list[str]:
        """Move foreign nodes out of the processes that record or show images, and give their names."""
        homes = {self.nodes[name].process for name in self.recording() + self.using("viewer")}
        moved = [name for name, spec in self.nodes.items() if spec.process in homes and self.is_foreign(name)]
        moved = [name for name in moved if name not in self.recording()]
        for name in moved:
            self.nodes[name].process = f"{name}.apart"  # no graph file can give this name
        return moved

    def configure(self, use: str, option: str, **settings: object) -> None:
        """Apply a command-line option to the nodes of one built-in kind."""
        if not self.using(use):
            raise UserError(f"{option} needs a '{use}' node, and the graph has none. Add one to the graph file.")
        for name in self.using(use):
            self.nodes[name].settings |= settings

    def use_models(self, models: dict[str, Path]) -> None:
        for use, path in models.items():
            self.configure(use, f"--{use}-model", model=str(path.resolve()))

    def links(self, name: str) -> Iterator[tuple[str, type[Message]]]:
        """Each input of a node with each kind of message that the node takes from it."""
        takes = self.node_class(name).takes
        for parent in self.nodes[name].inputs:
            yield from ((parent, kind) for kind in self.node_class(parent).emits if issubclass(kind, takes))


def convert(settings: object, kind: Any, where: str) -> Any:
    """`settings` as a `kind`, or an error that names the setting and what it may be."""
    try:
        return msgspec.convert(settings, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).replace("`", "'").partition(" - at '$.")
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    if not path and (unknown := re.search(r"unknown field '(.*)'", problem)):
        raise UserError(f"{where}: there is no setting '{unknown[1]}'. {suggest(unknown[1], fields)}")
    if not path and (missing := re.search(r"missing required field '(.*)'", problem)):
        raise UserError(f"{where}: the setting '{missing[1]}' is missing. Add it.")
    field = fields.get(re.split(r"\W", path)[0])
    if field is None or not isinstance(settings, dict):
        raise UserError(f"{where}: {problem}.")
    fix = (
        "Correct it"
        if field.required or field.default in (None, msgspec.NODEFAULT)
        else f"Correct it, or remove it to get the default ({field.default})"
    )
    if isinstance(info := msgspec.inspect.type_info(field.type), msgspec.inspect.LiteralType):
        fix = f"Choose from {', '.join(map(str, info.values))}"
    raise UserError(f"{where}: setting '{field.name}' is {reprlib.repr(settings[field.name])}. {problem}. {fix}.")


def suggest(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "Remove it."
