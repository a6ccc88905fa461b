"""How every hot loop is compiled."""

import contextlib
import functools
import operator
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

        dispatcher = numba.njit(cache=True, nogil=True, error_model="numpy", **self._options)(self._function)
        with contextlib.suppress(AttributeError, ImportError):  # a numba that is built otherwise only starts slower
            _load_without_compiler(dispatcher._cache)
        return dispatcher

    def __getattr__(self, name: str) -> Any:
        """Gives numba the `_numba_type_` that it asks for when another kernel calls this one."""
        return getattr(self.compiled, name)

    __call__ = property(operator.attrgetter("compiled"))  # with no Python frame in between


def _load_without_compiler(cache: Any) -> None:
    """Before it reads its cache, numba imports its whole compiler and SciPy: 0.5 s. Our kernels need neither."""
    from numba.core.runtime import rtsys

    load, initialize = cache._load_overload, rtsys.initialize

    def load_overload(signature: object, context: object) -> object:
        initialize(context)
        with contextlib.suppress(OSError):  # on Windows, while another process writes the cache
            return load(signature, context)
        return None

    cache.load_overload = load_overload


def kernel(function: F, **options: Any) -> F:
    """Compile with numba and cache on disk. Other threads run meanwhile, and division by zero gives inf or NaN.

    Use loops or Python's `sum`: numba's versions of numpy's reductions import SciPy, which takes 0.2 s.
    A cached kernel holds the code of those that it calls. After editing one, touch the files of its callers.
    """
    return cast(F, _Kernel(function, options))
