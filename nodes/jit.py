"""How every hot loop is compiled."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


class _Kernel:
    """Imports numba at the first call, which spares 0.3 s in a process that only reads a node's settings."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function, self._options = function, options

    @functools.cached_property
    def compiled(self) -> Any:
        import numba

        return numba.njit(cache=True, error_model="numpy", **self._options)(self._function)

    def __getattr__(self, name: str) -> Any:
        """Gives numba the `_numba_type_` that it asks for when another kernel calls this one."""
        return getattr(self.compiled, name)

    def __call__(self, *arguments: object) -> Any:
        return self.compiled(*arguments)


def kernel(function: F, **options: Any) -> F:
    """Compile with numba and cache on disk. Division by zero gives inf or NaN, as in numpy."""
    return cast(F, _Kernel(function, options))
