"""Python, NumPy and pandas values to Arrow, and back."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from sparksketch.errors import SketchError
from sparksketch.hashing import murmur
from sparksketch.hashing.arrays import is_list, list_parts
from sparksketch.hashing.values import Values, positional
from sparksketch.naming import matching
from sparksketch.native import Array, fixed_view, valid_mask, whole

BATCH_ROWS = 65_536
Run = tuple[Values, Array]  # some values, and their positions in the input


def is_columnar(values: Any) -> bool:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(values, pandas.DataFrame | pandas.Series | pandas.Index):
        return True
    if isinstance(values, np.ndarray):
        return values.dtype != object
    return isinstance(values, pa.Array | pa.ChunkedArray | pa.Table | pa.RecordBatch)


def runs(values: Iterable[Any]) -> Iterator[Run]:
    """Cut any input into bounded runs of one type each."""
    if isinstance(values, str | bytes) or not isinstance(
        values, Iterable | pa.RecordBatch | pa.Table
    ):
        raise SketchError(f"expected many values, not one {type(values).__name__}; use add()")
    if is_columnar(values):
        yield from _columnar_runs(values)
        return
    rest, start = iter(values), 0
    for first in rest:
        if is_columnar(first):  # an iterator of batches, as mapInArrow and mapInPandas give
            for run, positions in _columnar_runs(first):
                yield run, positions + start
            start += len(first)
        else:
            chunk = [first, *islice(rest, BATCH_ROWS - 1)]
            for run, positions in _python_runs(chunk):
                yield run, positions + start
            start += len(chunk)


def one_value(value: Any) -> Values:
    """A run of one. Common types are hashed by mmh3, which spares a kernel call."""
    values = _python_values([value])
    if type(value) is int and values.array.type == pa.int64():
        values.hashes = murmur.hash_bytes(value.to_bytes(8, "little", signed=True))[None]
    elif type(value) in (str, bytes):
        values.hashes = murmur.hash_bytes(value.encode() if type(value) is str else value)[None]
    return values


def _columnar_runs(values: Any) -> Iterator[Run]:
    try:
        if hasattr(values, "iloc") and values.ndim == 2:
            values = pa.Table.from_pandas(values, preserve_index=False)
        elif not isinstance(values, pa.Array | pa.ChunkedArray | pa.Table | pa.RecordBatch):
            values = pa.array(values)
    except (pa.ArrowException, OverflowError) as error:
        raise SketchError(f"these values do not form a column: {error}") from None
    for start in range(0, len(values), BATCH_ROWS):
        part = values.slice(start, BATCH_ROWS)
        if isinstance(part, pa.Table | pa.RecordBatch):
            run = Values.of_columns([Values(whole(c)) for c in part.columns], part.schema.names)
        else:
            run = Values(whole(part))
        yield run, np.arange(start, start + len(part))


def _python_runs(chunk: list[Any]) -> Iterator[Run]:
    # Arrow would coerce mixed types to the first one's: a datetime after a date loses its time.
    kinds = list(map(type, chunk))
    distinct = [kind for kind in dict.fromkeys(kinds) if kind is not type(None)]
    if len(distinct) <= 1 and not (distinct and issubclass(distinct[0], tuple) and None in chunk):
        yield _python_values(chunk), np.arange(len(chunk))
        return
    for wanted in dict.fromkeys(kinds):
        positions = [i for i, kind in enumerate(kinds) if kind is wanted]
        yield _python_values([chunk[i] for i in positions]), np.array(positions)


def _python_values(chunk: list[Any]) -> Values:
    first = chunk[0]
    if isinstance(first, tuple):
        if not first or len(set(map(len, chunk))) > 1:
            raise SketchError("rows must all have the same number of columns, and at least one")
        columns = [Values(python_array(list(column))) for column in zip(*chunk, strict=True)]
        names = getattr(first, "__fields__", None) or getattr(first, "_fields", None)
        return Values.of_columns(columns, names)
    return Values(python_array(chunk))


def python_columns(values: Any, names: Sequence[str]) -> list[list[Any]]:
    """As lists: single values, tuples with one for each name, or a table's columns."""
    width = len(names)
    if hasattr(values, "iloc"):
        table = values.ndim == 2
        values = pa.Table.from_pandas(values, preserve_index=False) if table else pa.array(values)
    if isinstance(values, pa.Table | pa.RecordBatch):
        return [values.column(i).to_pylist() for i in matching(values.schema.names, names)]
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise SketchError(f"expected a list of values, not {values!r}")
    rows = values.to_pylist() if hasattr(values, "to_pylist") else list(values)
    if width == 1:
        return [[row[0] if isinstance(row, tuple) and len(row) == 1 else row for row in rows]]
    for row in rows:
        if not isinstance(row, tuple | list) or len(row) != width:
            raise SketchError(
                f"with {width} columns each value must be a tuple of {width}: {row!r}"
            )
    return [[row[i] for row in rows] for i in range(width)]


def python_array(chunk: list[Any]) -> pa.Array:
    sample = next((value for value in chunk if value is not None), None)
    if hasattr(sample, "asDict"):  # a struct inside a Spark Row
        chunk = [None if row is None else row.asDict(recursive=True) for row in chunk]
    try:
        try:
            return whole(pa.array(chunk))
        except OverflowError:  # integers past 64 bits
            return pa.array([None if value is None else Decimal(value) for value in chunk])
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise SketchError(f"cannot sketch this {type(sample).__name__} value: {error}") from None


def to_weights(array: pa.Array) -> Array:
    """int64 or float64. Null weighs nothing, as in SUM."""
    if types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    integral = types.is_integer(kind) or types.is_null(kind) or types.is_boolean(kind)
    if integral or (types.is_decimal(kind) and kind.scale <= 0):
        try:
            weights = fixed_view(array.cast(pa.int64()), np.int64)
        except pa.ArrowInvalid:
            raise SketchError("a weight overflows a 64-bit counter") from None
    elif types.is_floating(kind) or types.is_decimal(kind):
        weights = fixed_view(array.cast(pa.float64()), np.float64)
    else:
        raise SketchError(f"weights must be numbers, not {kind}")
    weights = np.where(valid_mask(array), weights, 0) if array.null_count else weights.copy()
    if len(weights) and not (weights.min() >= 0 and weights.max() < np.inf):
        bad = weights[~((weights >= 0) & (weights < np.inf))][0]
        raise SketchError(f"weights must be finite and not negative; found {bad}")
    return weights


def weights_from(weights: Any) -> Array:
    """Weights given as Arrow, NumPy, pandas or a list. NaN is an error, in pandas too."""
    if not isinstance(weights, pa.Array | pa.ChunkedArray):
        plain = isinstance(getattr(weights, "dtype", None), np.dtype)
        try:
            weights = pa.array(np.asarray(weights) if plain else weights)
        except (pa.ArrowException, OverflowError, TypeError) as error:
            raise SketchError(f"weights must be numbers that fit 64 bits: {error}") from None
    return to_weights(whole(weights))


def to_python(array: pa.Array) -> list[Any]:
    """As `to_pylist`, but rows of several columns are tuples, and invalid UTF-8 is replaced."""
    kind = array.type
    if types.is_struct(kind) and kind.num_fields:
        names = [field.name for field in kind]
        rows: Iterable[Any] = zip(*map(to_python, array.flatten()), strict=True)
        if names != positional(len(names)):
            rows = (dict(zip(names, row, strict=True)) for row in rows)
        return [row if valid else None for row, valid in zip(rows, valid_mask(array), strict=True)]
    if kind in (pa.string(), pa.large_string()):
        raw = array.cast(pa.large_binary()).to_pylist()
        return [None if value is None else value.decode(errors="replace") for value in raw]
    try:
        return array.to_pylist()
    except (ValueError, OverflowError, KeyError, pa.ArrowException) as error:
        raise SketchError(f"a {kind} value has no Python form: {error}") from None


def to_text(array: pa.Array) -> list[str | None]:
    """Values for people to read: bytes in hexadecimal, instants in UTC, nested values as JSON."""
    kind = array.type
    if types.is_temporal(kind) and not types.is_duration(kind):
        texts = array.cast(pa.string()).to_pylist()
        return [text and re.sub(r"\.0+(?=Z?$)", "", text) for text in texts]
    if types.is_floating(kind) or types.is_boolean(kind):
        return array.cast(pa.string()).to_pylist()
    if types.is_struct(kind):
        names = [field.name for field in kind]
        rows = zip(*map(to_text, array.flatten()), strict=True)
        parts: Iterable[Any] = (dict(zip(names, row, strict=True)) for row in rows)
    elif is_list(kind):
        starts, elements = list_parts(array)
        texts = to_text(elements)
        parts = (texts[start:end] for start, end in pairwise(starts))
    else:
        values = to_python(array)
        return [v if v is None else v.hex() if isinstance(v, bytes) else str(v) for v in values]
    pairs = zip(parts, valid_mask(array), strict=True)
    return [json.dumps(part, ensure_ascii=False) if valid else None for part, valid in pairs]
