"""What the entries of a Delta log mean, whichever reader has found them.

The rules are those of the Delta protocol (PROTOCOL.md in github.com/delta-io/delta).
"""

from __future__ import annotations

import base64
import re
import uuid
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import types
from pyspark.sql import types as T

from sparksketch.expressions.record import Range
from sparksketch.parquet.conform import FIRST_MODERN_DAY, FIRST_MODERN_INSTANT
from sparksketch.parquet.deletions import Deletion, InlineVector, StoredVector
from sparksketch.parquet.mapping import BY_NAME, ELEMENT, TableColumn
from sparksketch.spark.types import arrow_type, has_arrow_form, nullable
from sparksketch.storage.locations import full_uri, split_uri

_PHYSICAL_NAME, _ID = "delta.columnMapping.physicalName", "delta.columnMapping.id"
_KEPT_METADATA = ("comment", "__CHAR_VARCHAR_TYPE_STRING")  # Spark pads comparisons with a char
_MINUTE = 60_000_000
_Z85_TO_BASE85 = str.maketrans(
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)


def resolved(root: str, path: str) -> str:
    """Return the URI of a path in a table's log, which is escaped, and relative unless cloned."""
    if re.match(r"[a-z][\w+.-]*:/", path):
        return full_uri(unquote(path))
    return (split_uri(root).root if path[0] == "/" else f"{root}/") + unquote(path)


def deletion_of(root: str, vector: Mapping[str, Any]) -> Deletion:
    """Locate a deletion vector from its description in a table's log."""
    text, rows = vector["pathOrInlineDv"], vector["cardinality"]
    if vector["storageType"] == "i":
        return InlineVector(_from_z85(text)[: vector["sizeInBytes"]], rows)
    if vector["storageType"] == "u":  # an optional folder, and then a UUID
        name = f"deletion_vector_{uuid.UUID(bytes=_from_z85(text[-20:]))}.bin"
        uri = "/".join(filter(None, [root, text[:-20], name]))
    else:
        uri = resolved(root, text)
    return StoredVector(uri, vector.get("offset") or 1, rows)


def mapping_mode(
    reader_version: int, features: Collection[str], properties: Mapping[str, str]
) -> str:
    """Return how columns are mapped. The property counts only if the protocol has the feature."""
    if reader_version == 2 or "columnMapping" in features:
        return properties.get("delta.columnMapping.mode", "none").lower()
    return "none"


def _unreadable_type(part: Any) -> str | None:
    """Name a type in this field or type of a schema that only Spark's connector reads, if any."""
    match part:
        case "variant":
            return "variant"
        case {"type": "udt", "sqlType": _}:  # PySpark would run code that the table names
            return "user-defined"
        case {"metadata": {"__COLLATIONS": collations}} if collations:
            return "collation"
        case {"name": _, "type": inner} | {"type": "array", "elementType": inner}:
            return _unreadable_type(inner)
        case {"type": "map", "keyType": key, "valueType": value}:
            return _unreadable_type(key) or _unreadable_type(value)
        case {"type": "struct", "fields": fields}:
            return next(filter(None, map(_unreadable_type, fields)), None)
    return None


def _from_z85(text: str) -> bytes:
    return base64.b85decode(text.translate(_Z85_TO_BASE85))


class DeltaColumns:
    """A table's schema, which the log gives in Spark's own JSON."""

    def __init__(self, fields: list[dict[str, Any]], mode: str) -> None:
        self._mode = mode
        self.schema = T.StructType()
        self.unreadable: dict[str, str] = {}
        for field in fields:
            name = field["name"]
            if kind := _unreadable_type(field):
                self.unreadable[name] = f"it has a {kind} type"
                self.schema.add(name, T.StringType())
            else:
                kept = {key: v for key, v in field["metadata"].items() if key in _KEPT_METADATA}
                self.schema.add(name, nullable(T.StructField.fromJson(field).dataType), True, kept)
        self._physical = {f["name"]: f["metadata"].get(_PHYSICAL_NAME, f["name"]) for f in fields}
        whole = {"type": "struct", "fields": fields}
        self.mapping = BY_NAME if mode == "none" else TableColumn(members=self._members(whole))

    def _members(self, kind: Any) -> dict[str, TableColumn]:
        def part(key: str) -> TableColumn:
            return TableColumn(members=self._members(kind[key]))

        match kind:
            case {"type": "array"}:
                return {ELEMENT: part("elementType")}
            case {"type": "map"}:
                entry = {"key": part("keyType"), "value": part("valueType")}
                return {ELEMENT: TableColumn(members=entry)}
            case {"type": "struct", "fields": fields}:
                by_id = self._mode == "id"
                return {
                    field["name"]: TableColumn(
                        id=field["metadata"][_ID] if by_id else None,
                        names=() if by_id else (field["metadata"][_PHYSICAL_NAME],),
                        members=self._members(field["type"]),
                    )
                    for field in fields
                }
        return {}

    def stored_name(self, name: str) -> str:
        """Return the name that a column has in statistics and partition values."""
        return name if self._mode == "none" else self._physical[name]

    def ranges(self, actions: Mapping[str, pa.Array], name: str) -> list[Range | None] | None:
        """Return each file's bounds on a column, or None if the log has none."""
        if name not in self._physical or not has_arrow_form(self.schema[name].dataType):
            return None
        kind, key, ends = arrow_type(self.schema[name].dataType), self.stored_name(name), []
        for bounds in (actions.get("min"), actions.get("max")):
            if bounds is None or not types.is_struct(bounds.type):
                return None
            if (place := bounds.type.get_field_index(key)) < 0:
                return None
            ends.append(map(Range.of, bounds.flatten()[place].cast(kind)))
        pairs = zip(*ends, strict=True)
        return [low and high and _safe(kind, low.least, high.greatest) for low, high in pairs]


def _safe(kind: pa.DataType, least: Any, greatest: Any) -> Range | None:
    """Widen a column's bounds from the log so that they surely hold, or return None.

    Writers cut text short, and print times to the millisecond with an offset in minutes.
    """
    if types.is_string(kind):  # some mark the cut with a character that is not the highest
        prefix = greatest.decode().rstrip("\x7f\ufffd\U0010ffff")
        return Range(least, prefix.encode() + b"\xff")
    if types.is_timestamp(kind):
        return Range(least - _MINUTE, greatest + _MINUTE) if least > FIRST_MODERN_INSTANT else None
    return None if types.is_date(kind) and least < FIRST_MODERN_DAY else Range(least, greatest)
