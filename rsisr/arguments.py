"""What callers pass from Python, where no command line has parsed it."""

import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import wraps
from numbers import Integral, Real
from types import UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from rsisr.errors import UsageError

Source = str | os.PathLike[str]  # a path or, where GDAL reads it, a URL
OnProgress = Callable[[int, int], None]  # told how much is done, and of how much

_P = ParamSpec("_P")
_R = TypeVar("_R")

# numpy's numbers serve as Python's do, and a path as its name.
_ACCEPTED: dict[Any, Any] = {int: Integral, float: Real, str: str | os.PathLike, Literal: str}


def no_progress(done: int, total: int) -> None:
    pass


def band_list(bands: Sequence[str | int] | None) -> Sequence[str | int] | None:
    """A list as it is, or the one that text such as "2,3,4,5" spells."""
    if not isinstance(bands, str):
        return bands
    return [int(part) if part.isdecimal() else part for part in map(str.strip, bands.split(","))]


def check_types(values: Mapping[str, Any], hints: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if not _fits(value, hints[name]):
            shown = " ".join(repr(value).split())
            wanted = inspect.formatannotation(hints[name]).replace("collections.abc.", "")
            raise UsageError(f"{name}={shown:.60}", "has the wrong type", f"give {wanted}")


def type_checked(function: Callable[_P, _R]) -> Callable[_P, _R]:
    @wraps(function)
    def checked(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            given = inspect.signature(function).bind(*args, **kwargs).arguments
        except TypeError as error:
            raise UsageError(f"rsisr.{function.__name__}", str(error)) from None
        check_types(given, function.__annotations__)
        return function(*args, **kwargs)

    return checked


def _fits(value: Any, hint: Any) -> bool:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if kind is Sequence:
        is_list = isinstance(value, Collection) and not isinstance(value, str | bytes)
        return is_list and all(_fits(item, parts[0]) for item in value)
    return kind is Any or isinstance(value, _ACCEPTED.get(kind, kind))
