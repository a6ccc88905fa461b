"""What each folder may import, directly or through other modules."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in ("engine", "nodes", "models")
    for path in (ROOT / folder).rglob("*.py")
}


def imports(node, in_functions):
    """Names as `import` statements give them, with the packages above each."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        assert not getattr(node, "level", 0), "relative imports would escape this check"
        for alias in node.names:
            parts = [*(node.module.split(".") if isinstance(node, ast.ImportFrom) else ()), *alias.name.split(".")]
            yield from (".".join(parts[:end]) for end in range(1, len(parts) + 1))
    elif isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    elif in_functions or not isinstance(node, ast.FunctionDef):
        for child in ast.iter_child_nodes(node):
            yield from imports(child, in_functions)


@pytest.mark.parametrize(
    ("layer", "forbidden", "in_functions"),
    [("engine", {"nodes", "models"}, False), ("nodes", {"models", "torch"}, True), ("models", {"pylsl", "zmq"}, True)],
)
def test_no_layer_reaches_the_wrong_way(layer, forbidden, in_functions):
    """Beyond the layer itself, only what is imported at import time counts."""
    ways = [[name] for name in FILES if name.partition(".")[0] == layer]
    seen, wrong = {way[0] for way in ways}, []
    for way in ways:  # grows
        for name in set(imports(ast.parse(FILES[way[-1]].read_bytes()), in_functions and len(way) == 1)):
            if name in forbidden:
                wrong.append(" > ".join([*way, name]))
            elif name in FILES and name not in seen and name.partition(".")[0] not in forbidden:
                seen.add(name)
                ways.append([*way, name])
    assert wrong == []
