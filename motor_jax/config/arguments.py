"""What every function of the public interface checks first."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from types import UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin

from motor_jax.messages import MotorError

P = ParamSpec("P")
T = TypeVar("T")


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Refuses a list for a parameter whose annotation allows only one value."""
    signature = inspect.signature(function)

    @wraps(function)
    def checked(*arguments: P.args, **named: P.kwargs) -> T:
        for name, value in signature.bind(*arguments, **named).arguments.items():
            if isinstance(value, list | tuple | set) and not _takes_several(
                signature.parameters[name].annotation
            ):
                raise MotorError(
                    f"{function.__name__}: {name} takes one value, not a {type(value).__name__}. Call it once for each."
                )
        return function(*arguments, **named)

    return checked


def _takes_several(annotation: Any) -> bool:
    if get_origin(annotation) in (Union, UnionType):
        return any(map(_takes_several, get_args(annotation)))
    return annotation is Any or get_origin(annotation) in (Sequence, Iterable, list, tuple)
