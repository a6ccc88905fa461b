"""A real-time gaze engine for medical image reading.

The public names below load on first use, so that importing this package is instant.
"""

import pkgutil
from typing import TYPE_CHECKING

from engine.version import VERSION

if TYPE_CHECKING:
    from engine.errors import UserError as UserError
    from engine.messages import Event as Event
    from engine.messages import Reading as Reading
    from engine.node import Node as Node
    from engine.runtime.access import read_table as read_table
    from engine.runtime.access import subscribe as subscribe
    from engine.runtime.analysis import analyze as analyze
    from engine.screen import Screen as Screen

__version__ = VERSION

_MODULES = {
    "analyze": "runtime.analysis",
    "subscribe": "runtime.access",
    "read_table": "runtime.access",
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
