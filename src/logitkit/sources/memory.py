"""Parts in memory, worked on by threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, ClassVar, TypeVar

from logitkit import progress
from logitkit.blocks.source import Part, Result, Source

Item = TypeVar("Item")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _OneBlasThread:
    """Holds BLAS to one thread while any fit runs, and restores it when the last one ends.

    Our threads then do not compete with its threads, and its sums keep one order.
    """

    lock = threading.Lock()
    users: ClassVar[list[Any]] = []

    @classmethod
    @contextmanager
    def held(cls) -> Iterator[None]:
        with cls.lock:
            cls.users.append(cls.users[0] if cls.users else _blas().limit(limits=1))
        try:
            yield
        finally:
            with cls.lock:
                limiter = cls.users.pop()
                if not cls.users:
                    limiter.restore_original_limits()


class Threads:
    """Runs a function over items, a few at a time, and gives the results in order."""

    def __init__(self, pool: ThreadPoolExecutor | None = None, ahead: int = 0) -> None:
        self.pool, self.ahead = pool, ahead

    def run(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        if self.pool is None or (isinstance(items, list) and len(items) == 1):
            yield from map(function, items)
            return
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self.pool.submit(function, item))
            if len(pending) > self.ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def threads(count: int | None) -> Iterator[Threads]:
    count = count or cores()
    pool = ThreadPoolExecutor(count, "logitkit") if count > 1 else None
    try:
        with _OneBlasThread.held():
            yield Threads(pool, count + 1)
    finally:
        if pool:
            pool.shutdown(cancel_futures=True)


class Memory(Source[Part]):
    in_memory = True

    def __init__(self, parts: Iterable[Part], runner: Threads | None = None) -> None:
        self.pending, self.runner = parts, runner or Threads()

    @cached_property
    def parts(self) -> list[Part]:
        return list(self.pending)

    def each(self, function: Callable[[Part], Result]) -> Iterator[Result]:
        progress.report()
        return self.runner.run(function, self.parts)

    def map(self, function: Callable[[Part], Result]) -> "Memory[Result]":
        return Memory(list(self.each(function)), self.runner)
