"""Sorting files by their columns, for tasks. Types are those that Spark gives Parquet's."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from sparksketch.errors import SketchError
from sparksketch.storage.interface import Storages

_REFUSED = b"sparksketch.refused"  # in a field's metadata: its type, which Spark's reader refuses
_FOOTERS_AT_ONCE = 16
_UNSIGNED = {8: pa.int16(), 16: pa.int32(), 32: pa.int64(), 64: pa.decimal128(20, 0)}
_PHYSICAL = {
    "BOOLEAN": pa.bool_(),
    "INT32": pa.int32(),
    "INT64": pa.int64(),
    "INT96": pa.timestamp("us", "UTC"),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "BYTE_ARRAY": pa.binary(),
    "FIXED_LEN_BYTE_ARRAY": pa.binary(),
}
_LOGICAL = {
    **dict.fromkeys(("STRING", "ENUM", "JSON"), pa.string()),
    "BSON": pa.binary(),
    "DATE": pa.date32(),
}


class Layout(NamedTuple):
    """The columns of some files."""

    serialized: bytes  # an Arrow schema, with any field ids
    by_spark: str | None  # the schema as JSON, if Spark wrote the files

    @property
    def schema(self) -> pa.Schema:
        """The columns as an Arrow schema."""
        return pa.ipc.read_schema(pa.py_buffer(self.serialized))


Layouts = dict[Layout, list[str]]  # the URIs of the files that have each


def refused_type(field: pa.Field) -> str | None:
    """Name a type within a layout's column that Spark's reader refuses, or return None."""
    inner = (refused_type(field.type.field(i)) for i in range(field.type.num_fields))
    return (field.metadata or {}).get(_REFUSED, b"").decode() or next(filter(None, inner), None)


def layouts_of(storages: Storages, uris: Iterable[str]) -> Layouts:
    """Read the footers of these files, and group the files by their columns."""
    found: Layouts = {}
    uris = list(uris)
    with ThreadPoolExecutor(_FOOTERS_AT_ONCE) as pool:
        for uri, layout in zip(uris, pool.map(partial(_layout, storages), uris), strict=True):
            found.setdefault(layout, []).append(uri)
    return found


def combined(first: Layouts, second: Layouts) -> Layouts:
    """Merge the layouts that two tasks found, joining their lists of files."""
    return {key: first.get(key, []) + second.get(key, []) for key in first | second}


def _layout(storages: Storages, uri: str) -> Layout:
    try:
        with storages.open(uri) as source:
            file = pq.ParquetFile(source.handle)
            leaves = iter(file.schema.column(i) for i in range(len(file.schema)))
            schema = pa.schema([_as_spark_reads(field, leaves) for field in file.schema_arrow])
        by_spark = (file.metadata.metadata or {}).get(b"org.apache.spark.sql.parquet.row.metadata")
        return Layout(schema.serialize().to_pybytes(), by_spark and by_spark.decode())
    except FileNotFoundError:
        raise SketchError(f"{uri} was listed but is gone, or an executor cannot see it") from None
    except (OSError, UnicodeDecodeError, pa.ArrowException) as error:
        raise SketchError(f"cannot read {uri} as Parquet: {error}") from None


def _as_spark_reads(field: pa.Field, leaves: Iterator[Any]) -> pa.Field:
    """Retype a field by Parquet's own types, as Spark does. pyarrow restores the writer's."""
    kind = field.type
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    notes = {key: text for key, text in (field.metadata or {}).items() if b"field_id" in key}
    if types.is_map(kind):
        key, value = (_as_spark_reads(part, leaves) for part in (kind.key_field, kind.item_field))
        kind = pa.map_(key.with_nullable(False), value)
    elif kind.num_fields:
        inner = [_as_spark_reads(kind.field(i), leaves) for i in range(kind.num_fields)]
        kind = pa.struct(inner) if types.is_struct(kind) else pa.list_(*inner)
    else:
        found = _leaf_type(next(leaves))
        if isinstance(found, str):
            kind, notes[_REFUSED] = pa.binary(), found.encode()
        elif not types.is_null(kind):
            kind = found
    return pa.field(field.name, kind, metadata=notes)


def _leaf_type(leaf: Any) -> pa.DataType | str:
    """Return the type that Spark gives a leaf column, or the name of one that it refuses."""
    logical = leaf.logical_type
    if logical.type in ("NONE", "UNKNOWN"):
        return _PHYSICAL[leaf.physical_type]
    facts = json.loads(logical.to_json())
    if logical.type == "INT":
        width = facts["bitWidth"]
        return pa.type_for_alias(f"int{width}") if facts["isSigned"] else _UNSIGNED[width]
    if logical.type == "DECIMAL":
        fits = leaf.precision <= 38
        return pa.decimal128(leaf.precision, leaf.scale) if fits else "decimal of over 38 digits"
    if logical.type == "TIMESTAMP":
        if facts["timeUnit"] == "nanoseconds":
            return "timestamp in nanoseconds"
        is_instant = facts["isAdjustedToUTC"] or facts["is_from_converted_type"]
        return pa.timestamp("us", "UTC" if is_instant else None)
    return _LOGICAL.get(logical.type, logical.type.lower())
