"""Give a function the keywords that the option dataclasses declare.

A function is written with `**options`. Its public signature is that of a dataclass which inherits
the groups of options that it takes, and adds the other arguments. The dataclass is never
instantiated. Type checkers and editors read its fields through a ParamSpec; `help()` reads them
through `__signature__`. A field with `init=False` is no keyword.
"""

import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from logitkit.options.spelling import spell_errors

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def take_arguments(
    declaration: Callable[Arguments, object],
) -> Callable[[Callable[..., Result]], Callable[Arguments, Result]]:
    """Return a decorator that gives a function the arguments of the dataclass `declaration`."""
    return lambda function: _set_signature(function, declaration, [])


def take_method_arguments(
    declaration: Callable[Arguments, object],
) -> Callable[[Callable[..., Result]], Callable[Concatenate[Any, Arguments], Result]]:
    """Return a decorator like that of `take_arguments`, which keeps `self` first."""
    instance = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return lambda method: _set_signature(method, declaration, [instance])


def _set_signature(
    function: Callable[..., Result],
    declaration: Callable[..., object],
    leading: list[inspect.Parameter],
) -> Callable[..., Result]:
    declared = inspect.signature(declaration).parameters
    public: Any = spell_errors(function, known_keywords=frozenset(declared))
    public.__signature__ = inspect.signature(function).replace(
        parameters=[*leading, *declared.values()]
    )
    public.__annotations__ = {name: each.annotation for name, each in declared.items()} | {
        "return": public.__signature__.return_annotation
    }
    return public  # type: ignore[no-any-return]
