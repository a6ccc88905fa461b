"""A real-time gaze engine for medical image reading.

The public names below load on first use, so that importing this package is instant.
"""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from engine.analysis import analyze as analyze
    from engine.errors import UserError as UserError
    from engine.messages import Event as Event
    from engine.messages import Reading as Reading
    from engine.node import Node as Node
    from engine.screen import Screen as Screen
    from engine.study import read_table as read_table
    from engine.subscription import subscribe as subscribe

__version__ = "0.1.0"

_MODULES = {
    "analyze": "analysis",
    "subscribe": "subscription",
    "read_table": "study",
    "Screen": "screen",
    "Event": "messages",
    "Reading": "messages",
    "Node": "node",
    "UserError": "errors",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'engine' has no attribute '{name}'")
    return pkgutil.resolve_name(f"engine.{_MODULES[name]}:{name}")
