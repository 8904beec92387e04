"""What long work is doing now, reported through the logger `logitkit` at level INFO."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger("logitkit")
_stages: ContextVar[tuple[str, ...]] = ContextVar("stages", default=())


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Name the work inside, which may have stages of its own."""
    token = _stages.set((*_stages.get(), name))
    report()
    try:
        yield
    finally:
        _stages.reset(token)


def report(*details: str) -> None:
    if log.isEnabledFor(logging.INFO):
        log.info(": ".join([*_stages.get(), *details]))
