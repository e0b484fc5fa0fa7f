"""Reading types, constants and each function's options from Catalyst's expressions.

Each raises Unscannable for one that a kernel could not use.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types
from pyspark import SparkContext
from pyspark.sql import types as T

from sparksketch.arrow.zones import LAST_YEAR, SECOND, Zone
from sparksketch.errors import Unscannable
from sparksketch.expressions import patterns
from sparksketch.expressions.java_regex import translated
from sparksketch.expressions.text import like_regex
from sparksketch.spark.jvm import elements
from sparksketch.spark.types import arrow_type, has_arrow_form

MAX_CHOICES = 10_000  # of an IN list; each costs a round trip to the JVM

_DATE_UNITS = {"week": "week", "quarter": "quarter"}
_DATE_UNITS |= dict.fromkeys(("month", "mon", "mm"), "month")
_DATE_UNITS |= dict.fromkeys(("year", "yyyy", "yy"), "year")
_UNITS = {
    **_DATE_UNITS,
    "dd": "day",
    **{unit: unit for unit in ("second", "minute", "hour", "day")},
}


@lru_cache(1024)
def parse_type(text: str) -> pa.DataType:
    """Convert the JSON of a Spark type to an Arrow type, or raise Unscannable."""
    holder = {"name": "v", "type": json.loads(text), "nullable": True, "metadata": {}}
    try:
        kind = T.StructField.fromJson(holder).dataType
    except ValueError:  # such as a Java object, inside one of Spark's functions
        raise Unscannable(f"the type {text} has no form in Arrow") from None
    if not has_arrow_form(kind):
        raise Unscannable(f"the type {kind.simpleString()} needs Spark's reader")
    return arrow_type(kind)


def type_of(expression: Any) -> pa.DataType:
    """Return the Arrow type of one of Catalyst's expressions or struct fields."""
    return parse_type(expression.dataType().json())


def internal_values(values: list[Any], kind: pa.DataType) -> pa.Array:
    """Convert values from Catalyst's internal form to an Arrow array."""
    if types.is_temporal(kind):
        return pa.array(values, pa.int32() if types.is_date(kind) else pa.int64()).view(kind)
    if types.is_string(kind):
        values = [value if value is None else bytes(value.getBytes()) for value in values]
        return pa.array(values, pa.binary()).view(kind)
    if types.is_decimal(kind):
        values = [value if value is None else Decimal(value.toString()) for value in values]
    elif types.is_nested(kind) and any(value is not None for value in values):
        raise Unscannable("it has a nested literal")
    return pa.array(values, kind)


def _choices(expression: Any) -> pa.Array:
    kind, hashed = type_of(expression.children().head()), expression.nodeName() == "InSet"
    choices = expression.hset() if hashed else expression.list()
    if not 0 < choices.size() <= MAX_CHOICES:
        raise Unscannable(f"an IN list is empty or has over {MAX_CHOICES:,} values")
    values = elements(choices)
    if not hashed:
        if not all(value.nodeName() == "Literal" for value in values):
            raise Unscannable("an IN list holds more than literals")
        values = [value.value() for value in values]
    elif types.is_floating(kind) and 0 in values:
        raise Unscannable("in a long IN list, Spark tells -0.0 from 0.0")
    return internal_values(values, kind)


def _unit(expression: Any) -> str:
    unit, units = (
        expression.format(),
        _DATE_UNITS if expression.nodeName() == "TruncDate" else _UNITS,
    )
    if unit.nodeName() == "Literal" and (found := units.get(unit.toString().lower())):
        return found
    raise Unscannable("it truncates times to an unknown unit")


def _constant_int(constant: Any) -> int:
    if constant.nodeName() != "Literal" or constant.nullable():
        raise Unscannable("an argument is not a constant")
    return int(constant.value())


def _delimiter(expression: Any) -> str:
    """Read the one ASCII character to split at. `split` has a pattern: `,`, `[?]` or `\\.`."""
    text = _constant_bytes(expression).decode("latin-1")
    if expression.nodeName() == "StringSplit":
        plain = re.fullmatch(r"([^\\.$|()\[\]{}^?*+])|\\(\W)|\[([^\\^\[\]])\]", text)
        is_whole = _constant_int(expression.limit()) <= 0
        text = "".join(plain.groups("")) if plain and is_whole else ""
    if len(text) != 1 or not text.isascii():
        raise Unscannable("it splits at something other than one character")
    return text


def _outside(element_at: Any) -> pa.Scalar | None:
    """Return what `element_at` gives for an index outside its array, or None if that is null."""
    if (default := element_at.defaultValueOutOfBound()).isEmpty():
        return None
    return internal_values([default.get().value()], type_of(element_at))[0]


def _constant_bytes(expression: Any, place: int = 1) -> bytes:
    """Return the bytes of one of an expression's arguments, which must be a constant."""
    constant = expression.children().apply(place)
    if constant.nodeName() != "Literal" or constant.nullable():
        raise Unscannable("it searches for something other than a constant")
    return bytes(constant.value().getBytes())


def _constant_text(expression: Any, place: int = 1) -> str:
    try:
        return _constant_bytes(expression, place).decode()
    except UnicodeDecodeError:
        raise Unscannable("a pattern is not UTF-8") from None


def _replacing(expression: Any) -> patterns.Replacing:
    if _constant_int(expression.pos()) != 1:
        raise Unscannable("it replaces from a later position")
    return patterns.replacing(_constant_text(expression), _constant_text(expression, 2))


def _strict(expression: Any) -> bool:
    """Say whether the expression fails at an index outside its array."""
    return bool(expression.failOnError())


_zones: dict[str, Zone] = {}


def _zone_argument(place: int, expression: Any) -> Zone:
    utilities = SparkContext._jvm.org.apache.spark.sql.catalyst.util.DateTimeUtils  # type: ignore[union-attr]
    return _rules_of(utilities.getZoneId(_constant_text(expression, place)))


def _rules_of(zone: Any) -> Zone:
    """Read a time zone from the JVM, whose rules may differ from Python's."""
    if (name := zone.getId()) not in _zones:
        rules = zone.getRules()
        instant = SparkContext._jvm.java.time.Instant.ofEpochSecond(-(10**12))  # type: ignore[union-attr]
        changes, offsets = [], [rules.getOffset(instant).getTotalSeconds()]
        while (change := rules.nextTransition(instant)) is not None:
            if change.getDateTimeAfter().getYear() > LAST_YEAR:
                break
            instant = change.getInstant()
            changes.append(change.toEpochSecond())
            offsets.append(change.getOffsetAfter().getTotalSeconds())
        _zones[name] = Zone(*(np.array(part, np.int64) * SECOND for part in (changes, offsets)))
    return _zones[name]


# How to read each option that a function may name.
OPTIONS: dict[str, Callable[[Any], Any]] = {
    "choices": _choices,
    "count": lambda expression: expression.n(),
    "delimiter": _delimiter,
    "digits": lambda expression: _constant_int(expression.scale()),
    "language": lambda _: SparkContext._jvm.java.util.Locale.getDefault().getLanguage(),  # type: ignore[union-attr]
    "mode": lambda expression: expression.evalMode().toString(),
    "needle": _constant_bytes,
    "null_size": lambda expression: -1 if expression.legacySizeOfNull() else None,
    "outside": _outside,
    "pattern": lambda like: like_regex(_constant_text(like), like.escapeChar()),
    "seed": lambda expression: expression.seed(),
    "strict": _strict,
    "ordinal": lambda expression: expression.ordinal(),
    "result": type_of,
    "unit": _unit,
    "zone": lambda expression: _rules_of(expression.zoneId()),
    "first_zone": partial(_zone_argument, 0),
    "second_zone": partial(_zone_argument, 1),
    "regex": lambda expression: translated(_constant_text(expression)),
    "extraction": lambda e: patterns.extracting(_constant_text(e), _constant_int(e.idx())),
    "replacing": _replacing,
    "path": lambda expression: patterns.json_path(_constant_text(expression)),
}
