"""A cached property that several threads can compute at once, on different instances."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class once(Generic[Value]):
    """A `cached_property` without a lock.

    Python 3.11's holds one lock for all instances, so threads would wait for each other.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute = compute

    def __get__(self, instance: Any, owner: type) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = self.compute(instance)
        # With no __set__ here, the instance's own attribute is found first from now on.
        vars(instance)[self.compute.__name__] = value
        return value
