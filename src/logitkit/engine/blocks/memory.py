"""Parts in memory, worked on by threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, ClassVar, TypeVar

from logitkit import progress
from logitkit.engine.blocks.source import Part, Result, Source, Split, gather_pieces

Item = TypeVar("Item")

# `Threads.share` deals out this many items for each thread at a time, which bounds the number of
# results that wait in memory.
_ITEMS_PER_THREAD = 8


def count_cores() -> int:
    """Return the number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _find_blas() -> Any:
    """Return threadpoolctl's controller of the BLAS libraries that are loaded."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _OneBlasThread:
    """Holds BLAS to one thread while any fit runs, and restores it when the last one ends.

    Our threads then do not compete with its threads, and its sums keep one order.
    """

    lock = threading.Lock()
    # An entry for each running fit. All are the first fit's limiter, which knows the old limits.
    limiters: ClassVar[list[Any]] = []

    @classmethod
    @contextmanager
    def limit(cls) -> Iterator[int | None]:
        """Limit BLAS to one thread, and yield the number that it was allowed before."""
        with cls.lock:
            limiter = cls.limiters[0] if cls.limiters else _find_blas().limit(limits=1)
            cls.limiters.append(limiter)
        try:
            yield limiter.get_original_num_threads().get("blas")
        finally:
            with cls.lock:
                cls.limiters.pop()
                if not cls.limiters:
                    limiter.restore_original_limits()


class Threads:
    """Runs a function over items, a few at a time, and gives the results in order."""

    def __init__(self, pool: ThreadPoolExecutor | None = None, count: int = 1) -> None:
        self.pool = pool
        self.count = count

    def run(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield the results for items that take work to make. This thread makes the items while the
        pool uses them."""
        if self.pool is None:
            yield from map(function, items)
            return
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self.pool.submit(function, item))
            if len(pending) > self.count + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def share(self, function: Callable[[Item], Result], items: list[Item]) -> Iterator[Result]:
        """Yield the results for items that exist already. This thread works too, so that it need
        not be woken for every result."""
        if self.pool is None or len(items) == 1:
            yield from map(function, items)
            return
        batch_size = _ITEMS_PER_THREAD * self.count
        for start in range(0, len(items), batch_size):
            queue = deque(enumerate(items[start : start + batch_size]))
            results: list[Any] = [None] * len(queue)
            helpers = [
                self.pool.submit(_drain, function, queue, results) for _ in range(self.count - 1)
            ]
            try:
                _drain(function, queue, results)
            finally:
                queue.clear()  # so that the other threads stop if this one is interrupted
            wait(helpers)
            for result in results:
                if isinstance(result, Exception):
                    raise result  # the first in the items' order, whichever thread was quickest
                yield result


def _drain(
    function: Callable[[Item], Any], queue: deque[tuple[int, Item]], results: list[Any]
) -> None:
    """Take items from a shared queue until it is empty. Store each one's result, or the exception
    that it raised, at the item's index."""
    with suppress(IndexError):  # from popping an empty queue
        while True:
            k, item = queue.popleft()
            try:
                results[k] = function(item)
            except Exception as error:
                results[k] = error


@contextmanager
def start_threads(count: int | None) -> Iterator[Threads]:
    """Yield a pool of `count` threads: by default one for each core, or as few as
    `threadpool_limits` or OMP_NUM_THREADS allow."""
    with _OneBlasThread.limit() as blas_threads:
        count = count or _choose_thread_count(blas_threads)
        pool = ThreadPoolExecutor(count, "logitkit") if count > 1 else None
        try:
            yield Threads(pool, count)
        finally:
            if pool:
                pool.shutdown(cancel_futures=True)


def _choose_thread_count(blas_threads: int | None) -> int:
    """Return the least of the cores, BLAS's threads and OMP_NUM_THREADS, where those are set."""
    caps = [count_cores()]
    if blas_threads:
        caps.append(blas_threads)
    # The variable may list a count for each level of nesting, of which the first is the outermost.
    setting = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if setting.isdecimal() and int(setting) > 0:
        caps.append(int(setting))
    return min(caps)


class Memory(Source[Part]):
    """A list of parts. `map` computes its results at once, and keeps them."""

    in_memory = True

    def __init__(self, parts: list[Part], runner: Threads | None = None) -> None:
        self.parts = parts
        self.runner = runner or Threads()

    def each(self, function: Callable[[Part], Result]) -> Iterator[Result]:
        progress.beat()
        return self.runner.share(function, self.parts)

    def share(self, function: Callable[[Any], Result], items: list[Any]) -> Iterator[Result]:
        return self.runner.share(function, items)

    def map(self, function: Callable[[Part], Result]) -> "Memory[Result]":
        return Memory(list(self.each(function)), self.runner)

    def shuffled(self, split: Split[Part], join: Callable[[list[Any]], Result]) -> "Memory[Result]":
        return Memory(gather_pieces(self.each(split)), self.runner).map(join)
