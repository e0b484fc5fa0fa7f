"""What the scan knows of a function, and helpers that the kernels share.

A kernel gives exactly Spark's value. Where it is unsure, or where Spark would raise an error, it
raises Unscannable, and Spark computes the whole question.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from sparksketch.arrow.buffers import Array, from_numpy, is_text, valid_mask
from sparksketch.arrow.indexing import taken


class Range(NamedTuple):
    """Bounds on some values, as Parquet's statistics hold them: integers, or bytes for text."""

    least: Any
    greatest: Any

    @staticmethod
    def of(value: pa.Scalar) -> Range | None:
        """Return the range of one value, or None for null or a type that is never pruned."""
        kind = value.type
        if not value.is_valid:
            return None
        if types.is_string(kind):
            return Range(*[value.as_buffer().to_pybytes()] * 2)
        if types.is_integer(kind):
            return Range(value.as_py(), value.as_py())
        return Range(value.value, value.value) if types.is_temporal(kind) else None


def _any_types(*_: pa.DataType, result: pa.DataType) -> bool:
    """Accept any types that Catalyst has accepted."""
    return True


@dataclass(frozen=True)
class Function:
    """One function that the scan computes."""

    catalyst: tuple[str, ...]  # the classes of Catalyst's expressions that it may stand for
    kernel: Callable[..., pa.Array]  # takes the arguments, then the options by name
    accepts: Callable[..., bool] = _any_types  # takes the arguments' types, and `result`
    options: tuple[str, ...] = ()  # what the kernel needs of Catalyst: see catalyst/options.py
    children: tuple[int, ...] | None = None  # which of Catalyst's are arguments; by default, all
    can_fail: bool = False  # whether some values make the kernel raise
    takes_slices: bool = False  # whether the kernel accepts `Slices` in place of an array of text
    prune: Callable[..., Range | None] | None = None  # as the kernel, on ranges that may be None
    # Where Spark skips an argument for some rows: maps the earlier ones to the rows that need it.
    needs_next: Callable[..., Array] | None = None


def arrays(*arguments: Any) -> list[pa.Array]:
    """Repeat a kernel's constant arguments into arrays. At least one must be an array already."""
    rows = next(len(value) for value in arguments if isinstance(value, pa.Array))
    return [v if isinstance(v, pa.Array) else pa.repeat(v, rows) for v in arguments]


def presence(*arguments: pa.Array) -> Array | None:
    """Return a mask of the rows in which no argument is null, or None if that is all of them."""
    masks = [valid_mask(values) for values in arguments if values.null_count]
    return np.logical_and.reduce(masks) if masks else None


def encoded(values: pa.Array) -> pa.Array:
    """Dictionary-encode values of a type that is often grouped by, so each is hashed only once."""
    kind = values.type
    suits = (
        is_text(kind) or types.is_integer(kind) or kind == pa.date32() or types.is_timestamp(kind)
    )
    return values.dictionary_encode() if suits else values


def picked(entries: pa.Array, codes: Array, valid: Array | None = None) -> pa.Array:
    """Build an array whose row i is entries[codes[i]], or null where it is not valid."""
    if valid is not None:
        return encoded(entries).take(from_numpy(codes, valid))
    return taken(encoded(entries), codes)
