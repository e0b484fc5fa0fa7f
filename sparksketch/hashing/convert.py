"""Conversion of Python, NumPy and pandas values to Arrow, and back."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from sparksketch.arrow.buffers import Array, decoded, fixed_view, from_numpy, valid_mask, whole
from sparksketch.errors import SketchError
from sparksketch.hashing import murmur
from sparksketch.hashing.arrays import is_list, list_parts
from sparksketch.hashing.objects import MixedValues, Purpose, by_shape, python_array
from sparksketch.hashing.values import Values, positional
from sparksketch.naming import matching

BATCH_ROWS = 65_536
Run = tuple[Values, Array]  # some values, and their positions in the input


def is_columnar(values: Any) -> bool:
    """Say whether these are Arrow, pandas or typed NumPy values, and not Python objects."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(values, pandas.DataFrame | pandas.Series | pandas.Index):
        return True
    if isinstance(values, np.ndarray):
        return values.dtype != object
    return isinstance(values, pa.Array | pa.ChunkedArray | pa.Table | pa.RecordBatch)


def runs(values: Iterable[Any], purpose: Purpose) -> Iterator[Run]:
    """Cut any input into bounded runs of one type each."""
    if isinstance(values, str | bytes) or not isinstance(
        values, Iterable | pa.RecordBatch | pa.Table
    ):
        raise SketchError(f"expected many values, not one {type(values).__name__}; use add()")
    if is_columnar(values):
        yield from _columnar_runs(values, purpose)
        return
    rest, start = iter(values), 0
    for first in rest:
        if is_columnar(first):  # an iterator of batches, as mapInArrow and mapInPandas give
            for run, positions in _columnar_runs(first, purpose):
                yield run, positions + start
            start += len(first)
        else:
            chunk = [first, *islice(rest, BATCH_ROWS - 1)]
            for run, positions in _python_runs(chunk, purpose):
                yield run, positions + start
            start += len(chunk)


def one_value(value: Any, purpose: Purpose) -> Values:
    """Convert one Python value to `Values`. mmh3 hashes common types, to spare a kernel call."""
    if type(value) in (str, bytes, float) or (type(value) is int and abs(value) < 2**63):
        values = Values(_one_atom(value))
    else:
        values, _ = next(_runs_of_one_class([value], purpose))
    if type(value) is int and values.type == pa.int64():
        values.hashes = murmur.hash_bytes(value.to_bytes(8, "little", signed=True))[None]
    elif type(value) in (str, bytes):
        values.hashes = murmur.hash_bytes(value.encode() if type(value) is str else value)[None]
    return values


def _one_atom(value: Any) -> pa.Array:
    try:
        return pa.array([value])
    except UnicodeError as error:
        raise SketchError(f"cannot sketch this str value: {error}") from None


def _columnar_runs(values: Any, purpose: Purpose) -> Iterator[Run]:
    columns, names = _columns_of(values)
    for start in range(0, len(values), BATCH_ROWS):
        parts = [column[start : start + BATCH_ROWS] for column in columns]
        for run, positions in _uniform_runs(parts, names, purpose):
            yield run, positions + start


def _columns_of(values: Any) -> tuple[list[Any], list[str] | None]:
    """Split columnar data into Arrow columns or lists, and return a table's names with them."""
    if isinstance(values, pa.Table | pa.RecordBatch):
        return values.columns, values.schema.names
    if hasattr(values, "iloc") and values.ndim == 2:
        return [_column(part) for _, part in values.items()], list(map(str, values.columns))
    return [_column(values)], None


def _column(values: Any) -> Any:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if not isinstance(values, np.ndarray):
        entries = getattr(values.dtype, "categories", values)
        pandas = sys.modules["pandas"]
        text = ("string", "bytes")
        if entries.dtype == object and pandas.api.types.infer_dtype(entries) not in text:
            objects = values.to_numpy(object, copy=True)
            objects[pandas.isna(objects)] = None
            return objects.tolist()
    elif values.dtype.kind in "SU":  # Arrow would end each at its first zero byte
        values = values.astype(object)
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError) as error:
        raise SketchError(f"these values do not form a column: {error}") from None


def _python_runs(chunk: list[Any], purpose: Purpose) -> Iterator[Run]:
    kinds = list(map(type, chunk))
    distinct = [kind for kind in dict.fromkeys(kinds) if kind is not type(None)]
    if len(distinct) <= 1 and not (distinct and issubclass(distinct[0], tuple) and None in chunk):
        yield from _runs_of_one_class(chunk, purpose)
        return
    for wanted in dict.fromkeys(kinds):
        places = np.array([i for i, kind in enumerate(kinds) if kind is wanted])
        for run, positions in _runs_of_one_class([chunk[i] for i in places], purpose):
            yield run, places[positions]


def _runs_of_one_class(chunk: list[Any], purpose: Purpose) -> Iterator[Run]:
    first = chunk[0]
    if not isinstance(first, tuple):
        return _uniform_runs([chunk], None, purpose)
    if not first or len(set(map(len, chunk))) > 1:
        raise SketchError("rows must all have the same number of columns, and at least one")
    names = getattr(first, "__fields__", None) or getattr(first, "_fields", None)
    columns = [list(column) for column in zip(*chunk, strict=True)]
    return _uniform_runs(columns, names or positional(len(first)), purpose)


def _uniform_runs(
    columns: list[Any], names: Sequence[str] | None, purpose: Purpose
) -> Iterator[Run]:
    """Convert columns to runs of one type each, splitting the rows where a list mixes shapes."""

    def run_of(parts: list[Any], one_shape: bool) -> Values:
        arrays = [
            python_array(part, purpose, one_shape) if isinstance(part, list) else whole(part)
            for part in parts
        ]
        return Values.of_columns(list(map(Values, arrays)), names) if names else Values(arrays[0])

    if not columns:
        raise SketchError("a table must have at least one column")
    try:
        found = [(run_of(columns, False), np.arange(len(columns[0])))]
    except MixedValues:
        lists = [column for column in columns if isinstance(column, list)]
        found = [
            (run_of([_take(column, rows) for column in columns], True), np.array(rows))
            for rows in by_shape(zip(*lists, strict=True))
        ]
    return iter(found)


def _take(column: Any, rows: list[int]) -> Any:
    if isinstance(column, list):
        return [column[row] for row in rows]
    return column.take(from_numpy(np.array(rows)))


def item_columns(values: Any, names: Sequence[str]) -> list[list[tuple[pa.Array, Array]]]:
    """Convert a user's items, for each named column, to arrays of one type and their positions.

    `values` holds single items, or tuples with one for each name, or is a table.
    """
    width = len(names)
    columns, offered = _columns_of(values) if is_columnar(values) else ([], None)
    if offered is not None:
        columns = [columns[i] for i in matching(offered, names)]
    elif not columns or width > 1 or isinstance(columns[0], list):
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise SketchError(f"expected a list of values, not {values!r}")
        given = columns[0] if columns else values
        rows = given.to_pylist() if hasattr(given, "to_pylist") else given
        rows = [_item_row(row, width) for row in rows]
        columns = [[row[i] for row in rows] for i in range(width)]
    return [
        [(run.array, places) for run, places in _uniform_runs([column], None, Purpose.LOOK_UP)]
        for column in columns
    ]


def _item_row(row: Any, width: int) -> Sequence[Any]:
    if width == 1:
        return row if isinstance(row, tuple) and len(row) == 1 else (row,)
    if not isinstance(row, tuple | list) or len(row) != width:
        raise SketchError(f"with {width} columns each value must be a tuple of {width}: {row!r}")
    return row


def to_weights(array: pa.Array) -> Array:
    """Convert an array to checked int64 or float64 weights. Null weighs nothing, as in SUM."""
    array = decoded(array)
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
    """Convert Arrow, NumPy, pandas or list data to weights. NaN is an error, in pandas too."""
    if not isinstance(weights, pa.Array | pa.ChunkedArray):
        plain = isinstance(getattr(weights, "dtype", None), np.dtype)
        try:
            weights = pa.array(np.asarray(weights) if plain else weights)
        except (pa.ArrowException, OverflowError, TypeError) as error:
            raise SketchError(f"weights must be numbers that fit 64 bits: {error}") from None
    return to_weights(whole(weights))


def to_python(array: pa.Array) -> list[Any]:
    """Convert an array to a list, with tuples for unnamed columns and invalid UTF-8 replaced."""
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
    """Format values for people: bytes in hexadecimal, instants in UTC, nested values as JSON."""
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
