"""A reservoir's rows as an Arrow IPC stream, read back as if the bytes were hostile."""

from __future__ import annotations

import struct

import pyarrow as pa
from pyarrow import types

from sparksketch.values import items, records


def write_rows(rows: pa.Array) -> bytes:
    """Serialize rows as an uncompressed IPC stream of one record batch with one column."""
    batch = pa.RecordBatch.from_arrays([pa.concat_arrays([rows])], ["item"])
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def read_rows(data: bytes) -> pa.Array:
    """Read what `write_rows` wrote, refusing bytes that would swell or be read out of bounds."""
    try:
        head, body = pa.ipc.MessageReader.open_stream(pa.py_buffer(data))
        # Arrow checks a message as the type that it claims, and `read_schema` does not ask which.
        records.require(head.type == "schema" and body.type == "record batch")
        schema = pa.ipc.read_schema(head)
        (kind,) = schema.types
        records.require(kind == items.stored_type(kind))
        records.require(not _is_compressed(body.metadata.to_pybytes()))
        batch = pa.ipc.read_record_batch(body, schema)
        batch.validate()
        rows = batch.column(0)
        # Spark's strings may be invalid UTF-8, which a full check would refuse.
        unchecked = items.map_atoms(
            kind, lambda t: pa.large_binary() if t == pa.large_string() else t
        )
        rows.view(unchecked).validate(full=True)
        records.require(_length(rows) <= 8 * len(data) + 1000 * len(rows))
    except (pa.ArrowException, OSError, ValueError, KeyError, struct.error):
        raise records.corrupt() from None
    return rows


def _length(array: pa.Array) -> int:
    """Return the longest length at any depth. A few bytes can stand for billions of nulls."""
    if types.is_struct(array.type):
        return max([len(array), *(_length(array.field(i)) for i in range(array.type.num_fields))])
    return max(len(array), _length(array.values)) if types.is_nested(array.type) else len(array)


def _is_compressed(message: bytes) -> bool:
    """Say whether a flatbuffer Message's RecordBatch (field 2) has `compression` (field 3).

    We never compress, and Arrow would allocate whatever size a compressed buffer claims.
    """

    def read(code: str, at: int) -> int:
        return int(struct.unpack_from(code, message, at)[0])

    def field(table: int, number: int) -> int:
        layout, slot = table - read("<i", table), 4 + 2 * number
        return read("<H", layout + slot) if slot < read("<H", layout) else 0

    root = read("<I", 0)
    pointer = root + field(root, 2)
    return bool(field(pointer + read("<I", pointer), 3) or field(root, 4))  # or the old marker
