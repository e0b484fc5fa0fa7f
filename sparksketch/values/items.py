"""Values as a sketch keeps them, when it must give them back: their types, and their order."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from sparksketch.arrow.buffers import Array, from_numpy
from sparksketch.errors import SketchError
from sparksketch.hashing.arrays import is_list, list_parts
from sparksketch.hashing.objects import KEYS
from sparksketch.hashing.values import Values, positional
from sparksketch.values import records

MAX_DEPTH = 32
MAX_PARTS = 256  # fields of a counted item, those of nested structs included

_UNITS = ("s", "ms", "us", "ns")
_ATOMS = {
    str(kind): kind
    for kind in (
        *(pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
        *(pa.null(), pa.bool_(), pa.float32(), pa.float64(), pa.date32()),
        *(pa.large_string(), pa.large_binary(), pa.time64("us"), pa.time64("ns")),
        *(pa.timestamp(unit, zone) for unit in _UNITS for zone in (None, "UTC")),
        *map(pa.duration, _UNITS),
    )
}


def map_atoms(kind: pa.DataType, change: Callable[[Any], Any], depth: int = 0) -> pa.DataType:
    """Apply `change` to a type's leaves, making fields nullable and lists' offsets 64-bit."""
    if depth > MAX_DEPTH:
        raise SketchError(f"values may be nested at most {MAX_DEPTH} deep")
    if types.is_dictionary(kind):
        return map_atoms(kind.value_type, change, depth)
    if types.is_struct(kind):
        return pa.struct([(f.name, map_atoms(f.type, change, depth + 1)) for f in kind])
    if types.is_map(kind):
        return pa.map_(*(map_atoms(t, change, depth + 1) for t in (kind.key_type, kind.item_type)))
    if is_list(kind):
        return pa.large_list(map_atoms(kind.value_type, change, depth + 1))
    return change(kind)


def _stored_atom(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _stored_atom(kind.storage_type)
    if str(kind) in _ATOMS:
        return kind
    if str(kind) in ("string", "string_view"):
        return pa.large_string()
    if str(kind) in ("binary", "binary_view") or types.is_fixed_size_binary(kind):
        return pa.large_binary()
    if types.is_decimal(kind) and 0 <= kind.scale <= 38:
        return pa.decimal128(min(kind.precision, 38), kind.scale)
    if types.is_timestamp(kind):
        return pa.timestamp(kind.unit, "UTC")
    for matches, stored in (
        (types.is_float16, pa.float32()),
        (types.is_date64, pa.date32()),
        (types.is_time32, pa.time64("us")),
    ):
        if matches(kind):
            return stored
    raise SketchError(f"values of type {kind} cannot be kept in a sketch")


def stored_type(kind: pa.DataType) -> pa.DataType:
    """Return the type in which a sketch stores values of the given type."""
    return map_atoms(kind, _stored_atom)


def hash_family(kind: pa.DataType) -> str:
    """Name a type's family, within which values hash alike exactly when they are equal."""
    if types.is_struct(kind):
        return f"struct<{', '.join(hash_family(field.type) for field in kind)}>"
    if is_list(kind):
        return f"list<{hash_family(kind.value_type)}>"
    if types.is_integer(kind) or types.is_decimal(kind):
        return "integer or decimal"
    if types.is_floating(kind):
        return "float"
    if types.is_timestamp(kind):
        return "timestamp" if kind.tz else "timestamp_ntz"
    name = re.sub(r"^large_|\d*\[.*", "", str(kind))
    return "string or binary" if name in ("string", "binary") else name


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """Return the stored type that holds the values of both types with their hashes unchanged."""
    if first == second or types.is_null(second):
        return first
    if types.is_null(first):
        return second
    if types.is_struct(first) and types.is_struct(second):
        if [field.name for field in first] == [field.name for field in second]:
            pairs = zip(first, second, strict=True)
            return pa.struct([(a.name, common_type(a.type, b.type)) for a, b in pairs])
    elif is_list(first) and is_list(second):
        return pa.large_list(common_type(first.value_type, second.value_type))
    elif all(types.is_integer(kind) or types.is_floating(kind) for kind in (first, second)):
        if not (types.is_integer(first) and types.is_integer(second)):
            return pa.float64()
        return pa.decimal128(38, 0) if pa.uint64() in (first, second) else pa.int64()
    elif hash_family(first) == hash_family(second):
        if types.is_decimal(first) or types.is_decimal(second):
            return pa.decimal128(38, max(getattr(kind, "scale", 0) for kind in (first, second)))
        if hasattr(first, "unit"):
            return max(first, second, key=lambda kind: _UNITS.index(kind.unit))
        return pa.large_binary()
    raise SketchError(f"one sketch cannot hold both {first} and {second} values")


def as_type(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast an array to a type, or raise SketchError if a value does not fit."""
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    try:
        return array.cast(kind)
    except pa.ArrowException as error:
        raise SketchError(f"a value does not fit the sketch's type, {kind}: {error}") from None


def as_items(values: Values) -> Values:
    """Turn columns into items to count: one column's own values, or tuples of several."""
    if len(values.parts) == 1:
        return values.parts[0]
    names = [field.name for field in values.type] if values.parts else []
    return values if names == positional(len(names)) else Values.of_columns(values.parts)


def arranged(values: Values, kind: pa.DataType) -> Values:
    """Reorder the values' struct fields to match a type that has the same field names."""
    if not types.is_nested(kind):
        return values
    if not values.parts:
        array = arranged_array(values.array, kind)
        return values if array is values.array else Values(array)
    names = [field.name for field in values.type]
    if len(values.parts) == 1 and names != [field.name for field in _fields(kind)]:
        return Values.of_columns([arranged(values.parts[0], kind)], names)
    if len(values.parts) != len(_fields(kind)):
        return values
    parts = [arranged(part, field.type) for part, field in zip(values.parts, kind, strict=True)]
    unchanged = all(new is old for new, old in zip(parts, values.parts, strict=True))
    return values if unchanged else Values.of_columns(parts, names)


def _fields(kind: pa.DataType) -> list[pa.Field]:
    return list(kind) if types.is_struct(kind) else []


def arranged_array(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Reorder an array's struct fields to match a type. Return the same array if none moves."""
    if is_list(array.type) and is_list(kind) and types.is_nested(kind.value_type):
        starts, elements = list_parts(array)
        moved = arranged_array(elements, kind.value_type)
        if moved is not elements:
            return pa.LargeListArray.from_arrays(from_numpy(starts), moved, mask=array.is_null())
    offered, wanted = ([field.name for field in _fields(t)] for t in (array.type, kind))
    if not wanted or sorted(name for name in offered if name != KEYS) != sorted(set(wanted)):
        return array
    given = dict(zip(offered, array.flatten(), strict=True))
    fields = [arranged_array(given[field.name], field.type) for field in kind]
    if offered == wanted and all(a is b for a, b in zip(fields, given.values(), strict=True)):
        return array
    return pa.StructArray.from_arrays(fields, wanted, mask=array.is_null())


def plain_items(array: pa.Array) -> pa.Array:
    """Replace -0.0 with 0.0 at any depth, which is how GROUP BY shows it."""
    if types.is_floating(array.type):
        return pc.add(array, pa.scalar(0, array.type))
    if types.is_struct(array.type) and array.type.num_fields:
        fields = [plain_items(field) for field in array.flatten()]
        nulls = array.is_null() if array.null_count else None
        return pa.StructArray.from_arrays(fields, [f.name for f in array.type], mask=nulls)
    if types.is_list(array.type):
        ends = np.cumsum(pc.list_value_length(array).fill_null(0).to_numpy())
        offsets = pa.array(np.append(0, ends), pa.int32())
        values = plain_items(array.flatten())
        return pa.ListArray.from_arrays(offsets, values, array.type, mask=array.is_null())
    return array


def take_items(values: Values, rows: Array, kind: pa.DataType) -> pa.Array:
    """Return the given rows in the form in which a sketch of this item type stores them."""
    return plain_items(as_type(values.take(rows), kind))


def sort_order(columns: Sequence[pa.Array]) -> pa.Array:
    """Return the indices that sort rows as Spark's ORDER BY does: nulls first and NaN last."""
    keys = [key for column in columns for key in _sort_keys(column)]
    table = pa.Table.from_arrays(keys, [str(i) for i in range(len(keys))])
    return pc.sort_indices(table, [(name, "ascending") for name in table.column_names])


def _sort_keys(array: pa.Array) -> Iterator[pa.Array]:
    if array.null_count:
        yield array.is_valid()
    if types.is_struct(array.type):
        for field in array.flatten():
            yield from _sort_keys(field)
    elif is_list(array.type):  # Arrow cannot sort lists; any fixed order will do
        yield records.encode(array)
    elif not types.is_null(array.type):
        yield array


def type_to_text(kind: pa.DataType) -> str:
    """Write a stored type as JSON, for a sketch's bytes."""

    def tree(part: pa.DataType) -> Any:
        if types.is_struct(part):
            return {"struct": [[field.name, tree(field.type)] for field in part]}
        return {"list": tree(part.value_type)} if is_list(part) else str(part)

    return json.dumps(tree(kind), separators=(",", ":"))


def type_from_text(text: bytes) -> pa.DataType:
    """Parse the JSON that `type_to_text` wrote, and reject anything else as corrupt."""

    def build(tree: Any) -> pa.DataType:
        if isinstance(tree, dict):
            if "list" in tree:
                return pa.large_list(build(tree["list"]))
            return pa.struct([(name, build(part)) for name, part in tree["struct"]])
        decimal = re.fullmatch(r"decimal128\((\d\d?), (\d\d?)\)", tree)
        return pa.decimal128(int(decimal[1]), int(decimal[2])) if decimal else _ATOMS[tree]

    try:
        return item_type(build(json.loads(text)))
    except (ValueError, TypeError, KeyError, RecursionError):
        raise records.corrupt() from None


def item_type(kind: pa.DataType) -> pa.DataType:
    """Return the stored type for values that are counted, or raise if they cannot be."""
    kind = stored_type(kind)
    if _parts(kind) > MAX_PARTS:
        raise SketchError(f"an item may have at most {MAX_PARTS} fields")
    return kind


def _parts(kind: pa.DataType) -> int:
    if types.is_map(kind) or kind == pa.struct([]):
        raise SketchError(f"values of type {kind} cannot be counted")
    return sum(1 + _parts(kind.field(i).type) for i in range(kind.num_fields))
