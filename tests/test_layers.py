"""Which part may import which. Every import counts: also those in functions, and those for types only."""

import ast
import graphlib
from collections import Counter, defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_bytes())
    for folder in ("engine", "nodes", "models", "tests", "bench")
    for path in (ROOT / folder).rglob("*.py")
}
SOURCE = [name for name in FILES if not name.startswith(("tests", "bench"))]


def imports(module):
    for node in ast.walk(FILES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "relative imports would escape this check"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in names)


def within(name, *parts):
    return any(name == part or name.startswith(f"{part}.") for part in parts)


@pytest.mark.parametrize(
    ("part", "but", "forbidden"),
    [
        ("engine", ["engine.app", "engine.__main__"], ["nodes", "models", "engine.app"]),
        ("engine.study", [], ["engine.runtime", "engine.images", "subprocess"]),
        ("nodes", [], ["models", "engine.app", "torch"]),
        ("models", [], ["engine.app", "pylsl", "zmq"]),
        ("tests", [], ["bench"]),
    ],
)
def test_no_part_reaches_the_wrong_way(part, but, forbidden):
    modules = [module for module in FILES if within(module, part) and not within(module, *but)]
    assert [(module, name) for module in modules for name in imports(module) if within(name, *forbidden)] == []


@pytest.mark.parametrize("depth", [2, 9], ids=["rooms", "modules"])
def test_there_is_no_cycle(depth):
    needs = defaultdict(set)
    for module in SOURCE:
        own, *others = (".".join(name.split(".")[:depth]) for name in (module, *imports(module)))
        needs[own] |= set(others) - {own}
    graphlib.TopologicalSorter(needs).prepare()  # whose error names the cycle


def test_no_two_classes_share_a_name():
    names = Counter(node.name for module in SOURCE for node in FILES[module].body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
