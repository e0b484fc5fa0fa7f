"""The library's logger, its exceptions, and checks of parameters that raise the public one."""

from __future__ import annotations

import logging
from numbers import Integral, Real

log = logging.getLogger("sparksketch")


class SketchError(ValueError):
    """Bad input. The message names the cause and, where there is one, the way round."""


class RollupStopped(SketchError):
    """A rollup would lose rows or count them twice. Its arguments are the lines of its message."""

    def __str__(self) -> str:
        return "\n".join(self.args)


class UnknownColumn(SketchError):
    """A source has no column of some name."""


class ExpressionAsName(SketchError):
    """Text that looks like an expression was given where a column's name belongs."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name

    def __str__(self) -> str:
        return f"there is no column '{self.name}'; for an expression, pass F.expr({self.name!r})"


class OtherTypes(SketchError):
    """Some files of a folder do not have the types that Spark took from one of them."""


class Unscannable(Exception):
    """The scan might not see what Spark's reader would; the DataFrame route must run instead."""


class Unreachable(Unscannable):
    """A storage's server fails, or refuses our requests."""


class OutOfRoom(Exception):
    """A task was sent more than it may hold, so the work must be divided in another way."""


def whole_number(name: str, value: object, low: int, high: int) -> int:
    """Return a parameter as an int from `low` to `high`, or raise SketchError if it is not one."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise SketchError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")
    return int(value)


def proportion(name: str, value: object, *, allow_one: bool = False) -> float:
    """Return a parameter as a float between 0 and 1, or raise SketchError if it is not one."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if 0 < number < 1 or (allow_one and number == 1):
            return number
    top = "at most 1" if allow_one else "below 1"
    raise SketchError(f"{name} must be above 0 and {top}, not {value!r}")


def true_or_false(name: str, value: object) -> bool:
    """Return a parameter that is a bool, or raise SketchError if it is not one."""
    if not isinstance(value, bool):
        raise SketchError(f"{name} must be True or False, not {value!r}")
    return value
