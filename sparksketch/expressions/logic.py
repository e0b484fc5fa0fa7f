"""Comparisons, null tests, and AND, OR and NOT."""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from sparksketch.arrow.buffers import from_numpy, true_mask
from sparksketch.arrow.slices import Slices
from sparksketch.expressions.record import Function, Range

_NEVER = Range(False, False)  # the range of a condition that no row passes


def _comparable(first: pa.DataType, *_: pa.DataType, result: pa.DataType) -> bool:
    return not types.is_nested(first) and not types.is_null(first)


def equal(left: Any, right: Any) -> pa.Array:
    """Compare values as SQL's `=` does, under which NaN equals NaN."""
    result = pc.equal(left, right)
    if types.is_floating(left.type) and not (
        _is_number(left) or _is_number(right)
    ):  # NaN equals itself
        return pc.or_(result, pc.and_(pc.is_nan(left), pc.is_nan(right)))
    return result


def _is_number(value: Any) -> bool:
    """Say whether a floating-point argument is a constant other than NaN."""
    return isinstance(value, pa.Scalar) and value.is_valid and not math.isnan(value.as_py())


def _less(left: Any, right: Any) -> pa.Array:
    """Compare values as SQL's `<` does, under which NaN is above everything else."""
    if not types.is_floating(left.type) or _is_number(right):
        return pc.less(left, right)
    is_below = pc.invert(pc.greater_equal(left, right))  # or else one of them is NaN
    return is_below if _is_number(left) else pc.and_not(is_below, pc.is_nan(left))


def _null_safe_equal(left: Any, right: Any) -> pa.Array:
    return pc.coalesce(equal(left, right), pc.and_(pc.is_null(left), pc.is_null(right)))


def _among(values: pa.Array, choices: pa.Array) -> pa.Array:
    if types.is_floating(values.type):  # adding zero turns -0.0 into 0.0
        zero = pa.scalar(0, values.type)
        found = pc.is_in(pc.add(values, zero), pc.add(choices, zero))
        if pc.any(pc.is_nan(choices)).as_py():
            found = pc.or_(found, pc.is_nan(values))
    else:
        found = pc.is_in(values, choices)
    known = pc.and_(values.is_valid(), found) if choices.null_count else values.is_valid()
    return pc.if_else(known, found, pa.scalar(None, pa.bool_()))


def _prune_equal(left: Range | None, right: Range | None) -> Range | None:
    apart = left and right and (left.greatest < right.least or right.greatest < left.least)
    return _NEVER if apart else None


def _prune_among(values: Range | None, choices: pa.Array) -> Range | None:
    apart = values and all(_prune_equal(values, Range.of(choice)) for choice in choices.drop_null())
    return _NEVER if apart else None


def _ordering(catalyst: str, *, strict: bool, mirrored: bool) -> Function:
    """Define the function `<` or `<=`, or with its two sides swapped, `>` or `>=`."""

    def kernel(left: Any, right: Any) -> pa.Array:
        low, high = (right, left) if mirrored else (left, right)
        return _less(low, high) if strict else pc.invert(_less(high, low))

    def prune(left: Range | None, right: Range | None) -> Range | None:
        low, high = (right, left) if mirrored else (left, right)
        holds = operator.lt if strict else operator.le
        return _NEVER if low and high and not holds(low.least, high.greatest) else None

    return Function((catalyst,), kernel, _comparable, prune=prune)


def _is_present(values: pa.Array | Slices) -> pa.Array:
    if not isinstance(values, Slices):
        return values.is_valid()
    return from_numpy(np.ones(len(values), bool) if values.valid is None else values.valid)


FUNCTIONS = {
    "and": Function(
        ("And",),
        lambda *parts: reduce(pc.and_kleene, parts),
        prune=lambda *parts: _NEVER if _NEVER in parts else None,
        needs_next=lambda *earlier: (
            ~np.logical_or.reduce([true_mask(pc.invert(p)) for p in earlier])
        ),
    ),
    "or": Function(
        ("Or",),
        lambda *parts: reduce(pc.or_kleene, parts),
        prune=lambda *parts: _NEVER if set(parts) == {_NEVER} else None,
        needs_next=lambda *earlier: ~np.logical_or.reduce([true_mask(p) for p in earlier]),
    ),
    "not": Function(("Not",), pc.invert),
    "is null": Function(("IsNull",), pc.is_null),
    "is not null": Function(("IsNotNull",), _is_present, takes_slices=True),
    "is nan": Function(("IsNaN",), lambda values: pc.is_nan(values).fill_null(False)),
    "=": Function(("EqualTo",), equal, _comparable, prune=_prune_equal),
    "<=>": Function(("EqualNullSafe",), _null_safe_equal, _comparable),
    "<": _ordering("LessThan", strict=True, mirrored=False),
    "<=": _ordering("LessThanOrEqual", strict=False, mirrored=False),
    ">": _ordering("GreaterThan", strict=True, mirrored=True),
    ">=": _ordering("GreaterThanOrEqual", strict=False, mirrored=True),
    "in": Function(
        ("In", "InSet"), _among, _comparable, ("choices",), children=(0,), prune=_prune_among
    ),
}
