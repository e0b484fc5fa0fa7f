"""Conversions, without a copy, between Arrow arrays and the NumPy arrays that kernels take."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray
from pyarrow import types

Array = NDArray[Any]
Columns = dict[str, pa.Array]  # of equal length, by name


def frozen(array: Array) -> Array:
    """Return a read-only view, since Numba recompiles for each mix of writable arguments."""
    result = np.ascontiguousarray(array).view()
    result.setflags(write=False)
    return result


def _buffer(buffer: pa.Buffer | None, dtype: DTypeLike, start: int, count: int) -> Array:
    if buffer is None or count == 0:
        return frozen(np.zeros(count, dtype))
    return frozen(np.frombuffer(buffer, dtype, count, start * np.dtype(dtype).itemsize))


def fixed_view(array: pa.Array, dtype: DTypeLike) -> Array:
    """View a fixed-width array's data in NumPy. The values at nulls are arbitrary."""
    width = array.type.bit_width // 8
    return _buffer(array.buffers()[1], np.uint8, array.offset * width, len(array) * width).view(
        dtype
    )


def binary_view(array: pa.Array) -> tuple[Array, Array]:
    """View the offsets and the bytes of a string or binary array in NumPy."""
    _, offsets, data = array.buffers()
    wide = array.type in (pa.large_string(), pa.large_binary())
    return (
        _buffer(
            offsets if len(array) else None, "i8" if wide else "i4", array.offset, len(array) + 1
        ),
        _buffer(data, np.uint8, 0, 0 if data is None else data.size),
    )


def bitmap(mask: Array) -> pa.Buffer:
    """Pack a NumPy boolean array into an Arrow buffer of bits."""
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def binary_array(offsets: Array, data: Array, valid: Array | None = None) -> pa.Array:
    """Build a large_binary array whose row i is the bytes of data[offsets[i]:offsets[i + 1]]."""
    starts = pa.py_buffer(np.asarray(offsets, np.int64) * data.itemsize)
    buffers = [None if valid is None else bitmap(valid), starts, pa.py_buffer(frozen(data))]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def from_numpy(array: Array, valid: Array | None = None) -> pa.Array:
    """Wrap numbers or booleans for Arrow. `pa.array` would import pandas into every worker."""
    data = bitmap(array) if array.dtype == bool else pa.py_buffer(frozen(array))
    buffers = [None if valid is None else bitmap(valid), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), len(array), buffers)


def true_bits(array: pa.Array) -> Array:
    """Return the bytes of a bitmap of a boolean array's true rows, which start at its offset."""
    validity, data = array.buffers()
    bits = _buffer(data, np.uint8, 0, (array.offset + len(array) + 7) // 8)
    return bits if validity is None else bits & _buffer(validity, np.uint8, 0, len(bits))


def true_mask(array: pa.Array) -> Array:
    """Return a NumPy mask of the true rows of a boolean array. Null counts as false."""
    end = array.offset + len(array)
    return np.unpackbits(true_bits(array), count=end, bitorder="little")[array.offset :].view(bool)


def valid_mask(array: pa.Array) -> Array:
    """Return a NumPy mask of the rows that are not null."""
    return true_mask(array.is_valid())


def offsets_of(lengths: Array) -> Array:
    """Turn the lengths of consecutive runs into their starts, followed by the last one's end."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def grown(array: Array, size: int, fill: float | None = None) -> Array:
    """Return the array with room for at least `size` rows. Doubling amortises the copies."""
    if size <= len(array):
        return array
    result = np.empty((max(size, 2 * len(array)), *array.shape[1:]), array.dtype)
    result[: len(array)] = array
    if fill is not None:
        result[len(array) :] = fill
    return result


def whole(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Join a chunked array into one array, with no copy if it has only one chunk."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def is_text(kind: pa.DataType) -> bool:
    """Say whether a type is string or binary, the types that `binary_view` takes."""
    return kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())


def decoded(array: pa.Array) -> pa.Array:
    """Return the array's values without dictionary encoding."""
    return array.dictionary_decode() if types.is_dictionary(array.type) else array


def columns_of(rows: pa.RecordBatch | pa.Table) -> Columns:
    """Return a batch's or table's columns by name, each as one array."""
    return dict(zip(rows.schema.names, map(whole, rows.columns), strict=True))


def conformed(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Convert an array to a type that differs only in its widths or its fields' names."""
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if types.is_struct(kind):
        fields = [conformed(part, f.type) for part, f in zip(array.flatten(), kind, strict=True)]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=array.is_null())
    # A cast between offset widths looks at the whole buffer, so first drop the rest of it.
    return pa.concat_arrays([array]).cast(kind)


def concatenated_arrays(arrays: Sequence[pa.Array], kind: pa.DataType) -> pa.Array:
    """Concatenate any number of arrays. If their types differ, convert them all to `kind`."""
    if len({array.type for array in arrays}) == 1:
        return pa.concat_arrays(arrays)
    return pa.concat_arrays([pa.nulls(0, kind), *(conformed(array, kind) for array in arrays)])


def as_batch(columns: Mapping[str, pa.Array], schema: pa.Schema) -> pa.RecordBatch:
    """Build a record batch from the columns that a schema names, converted to its types."""
    arrays = [conformed(columns[field.name], field.type) for field in schema]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def row_bytes(array: pa.Array) -> Array:
    """Estimate the bytes that a copy of each row takes, without shared dictionary entries."""
    kind = array.type
    if is_text(kind):
        return np.diff(binary_view(array)[0]).astype(np.int64) + 4
    if types.is_struct(kind):
        return sum(map(row_bytes, array.flatten()), np.zeros(len(array), np.int64))
    if len(array) and (types.is_list(kind) or types.is_map(kind)):
        return np.diff(offsets_of(row_bytes(array.values))[fixed_view(array.offsets, np.int32)]) + 4
    return np.full(len(array), 8)


def runs_by_size(columns: Sequence[pa.Array], limit: int) -> Iterator[slice]:
    """Cut the rows into runs of about `limit` bytes."""
    rows, before = len(columns[0]), offsets_of(np.sum(list(map(row_bytes, columns)), axis=0))[:-1]
    starts = np.unique(before // limit, return_index=True)[1].tolist()
    return map(slice, starts, [*starts[1:], rows])
