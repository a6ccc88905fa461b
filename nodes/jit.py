"""How every hot loop is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile with numba and cache on disk. Division by zero gives inf or NaN, as in numpy."""
    return cast(F, numba.njit(cache=True, error_model="numpy")(function))
