"""A second core for work that lets go of the interpreter, as kernels and Arrow do."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
AHEAD = 3


def mapped(function: Callable[[T], R], items: Iterable[T], threads: int = 1) -> Iterator[R]:
    """`map`, a few items ahead of its consumer. With one thread, the calls also run in order."""
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > max(AHEAD, threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:  # the garbage collector may get here in any thread, even the pool's own
        pool.shutdown(wait=False, cancel_futures=True)
