"""The hashes under which a sketch may have counted an item, given the types that it recorded.

There is usually one. A sketch that counted both decimals and doubles has 0.1 under two.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from sparksketch.arrow.buffers import Array, valid_mask
from sparksketch.errors import SketchError
from sparksketch.hashing import murmur
from sparksketch.hashing.arrays import combine, hash_array, hash_lists, is_list, list_parts
from sparksketch.hashing.objects import KEYS, LOCAL_TIME
from sparksketch.hashing.values import Values, positional
from sparksketch.sketches.count_min.recorded import FRACTIONS, described, word_for, words_at
from sparksketch.values import numbers, reader, times
from sparksketch.values.text import Reading

_MOST_MATCHES = 256
_MOMENTS = {"timestamp", "timestamp_ntz"}
_TYPES = {
    "boolean": pa.bool_(),
    "string": pa.binary(),
    "date": pa.date32(),
    "timestamp": times.INSTANT,
    "timestamp_ntz": times.WALL_CLOCK,
    "time": pa.time64("ns"),
    "duration": pa.duration("us"),
}


class Match(NamedTuple):
    """A hash for each item, of which only some may apply."""

    hashes: Array
    applies: Array


class Matches(NamedTuple):
    """The hashes to look up for some items, with no repeats. A valid item with none counts 0."""

    found: list[Match]
    valid: Array


def recorded_matches(values: Values, words: frozenset[str], zone: str | None) -> Matches:
    """Find each item's hashes by reading it as the types that the sketch recorded."""
    return _Matcher(words, zone).matches(_item_array(values, words), "")


def possible_matches(values: Values, zone: str | None) -> Matches:
    """Find each item's hashes when no types were recorded: its own, then any type's it spells."""
    return _Matcher(None, zone).matches(_item_array(values, frozenset()), "")


def refusal(values: Values, words: frozenset[str], valid: Array) -> SketchError:
    """Make the error for the first item that cannot be read as a type that was counted."""
    array = reader.plain(_item_array(values, words))
    counted = words_at(words, "")
    by_position = word_for(array.type).startswith("dict") and "struct" in " ".join(counted)
    return SketchError(
        f"{reader.shown(array, int(np.argmin(valid)))} cannot be read as what this sketch "
        f"counted: {described(counted)} values"
        + ("; it knows fields by position, so pass a tuple" if by_position else "")
    )


def _item_array(values: Values, words: frozenset[str]) -> pa.Array:
    single = len(values.parts) == 1 and not (
        "struct1" in words and not types.is_struct(values.parts[0].type)
    )
    return values.parts[0].array if single else values.array


def _distinct(candidates: Iterable[Match]) -> list[Match]:
    """Pack each item's distinct hashes into as few matches as possible, earliest first."""
    packed: list[Match] = []
    for hashes, applies in candidates:
        for earlier in packed:
            applies = applies & ~(earlier.applies & (earlier.hashes == hashes).all(axis=1))
            free = applies & ~earlier.applies
            earlier.hashes[free], earlier.applies[free] = hashes[free], True
            applies = applies & ~free
        if applies.any() or not packed:
            packed.append(Match(hashes.copy(), applies.copy()))
    return packed


@dataclass(frozen=True)
class _Matcher:
    words: frozenset[str] | None  # None if any type may have been counted
    zone: str | None

    def matches(self, array: pa.Array, path: str) -> Matches:
        array = reader.plain(array)
        if self.words is not None and _needs_no_reading(array.type, words_at(self.words, path)):
            everywhere = np.ones(len(array), bool)
            return Matches([Match(hash_array(array), everywhere)], everywhere)
        nulls = ~valid_mask(array)
        options = [Matches([Match(np.tile(murmur.NULL_HASH, (len(array), 1)), nulls)], nulls)]
        if not nulls.all():
            counted = self._counted(array.type, path)
            options += [
                self._as(word, array, path, counted) for word in self._tried(array, counted)
            ]
        found = _distinct(
            Match(hashes, applies & ~nulls if i else applies)
            for i, option in enumerate(options)
            for hashes, applies in option.found
        )
        return Matches(found, np.logical_or.reduce([option.valid for option in options]))

    def _counted(self, kind: pa.DataType, path: str) -> set[str]:
        own = _own_word(kind)
        if self.words is not None:
            return words_at(self.words, path) or {own}
        if own == "string":
            return {*_TYPES, "number", *FRACTIONS}
        if own == "number":
            return {own, *FRACTIONS}
        if own.startswith("dict"):  # version 1 hashed the values alone
            return {own, f"struct{kind.num_fields - 1}"}
        return {own, "date", *_MOMENTS} if own in ("date", *_MOMENTS) else {own}

    def _tried(self, array: pa.Array, counted: set[str]) -> list[str]:
        """List the types to read items as. Their own wins, since '5' and 5 are two items."""
        own, words = _own_word(array.type), counted - FRACTIONS
        if self.words is not None and own in words and not types.is_nested(array.type):
            words &= _MOMENTS if own in _MOMENTS else {own}
        return sorted(words, key=lambda word: (word != own, word))

    def _as(self, word: str, array: pa.Array, path: str, counted: set[str]) -> Matches:
        if word == "list":
            return self._list(array, f"{path}list/")
        if nested := re.fullmatch(r"(struct|dict)(\d+)", word):
            return self._struct(array, nested[1], int(nested[2]), f"{path}{word}")
        if word == "number":
            readings = self._numbers(array, counted)
        else:
            readings = [reader.read_as(array, _type_for(word, array.type), self.zone)]
        found = [Match(hash_array(reading.values), reading.fits) for reading in readings]
        return Matches(found, np.logical_or.reduce([reading.valid for reading in readings]))

    def _numbers(self, array: pa.Array, counted: set[str]) -> list[Reading]:
        valid = valid_mask(array)
        as_it_is = self.words is None and word_for(array.type) == "number"
        readings = [Reading(array, valid, valid)] if as_it_is else []
        double = reader.read_as(array, pa.float64(), self.zone)
        if not double.valid[valid].any() and not types.is_string(array.type):
            return [double]
        digits = numbers.Digits(array.view(pa.string()) if array.type == pa.binary() else array)
        for scale in digits.scales() if "decimal" in counted else [0]:
            readings.append(digits.as_decimal(pa.decimal128(numbers.MAX_DIGITS, scale)))
        readings.append(double if "double" in counted else double._replace(fits=valid & False))
        if "float" in counted and ("double" not in counted or self.words is None):
            readings.append(reader.read_as(array, pa.float32(), self.zone))
        return readings

    def _struct(self, array: pa.Array, form: str, width: int, path: str) -> Matches:
        names = reader.field_names(array.type)
        is_dict = names[:1] == (KEYS,)
        if form == "dict":
            if not is_dict:
                return _nothing(array)
            fields = dict(zip(names, array.flatten(), strict=True))
            if len(fields) != width:  # a dict with other keys, which was never counted
                return Matches([], valid_mask(array))
            found = [fields[name] for name in (KEYS, *sorted(names[1:]))], valid_mask(array)
        elif is_dict and self.words is None:
            found = array.flatten()[1:], valid_mask(array)
        elif width <= max(len(names), len(list_parts(array)[1]) if is_list(array.type) else 0):
            found = reader.fields_of(array, positional(width))  # type: ignore[assignment]
        else:
            return _nothing(array)
        if not found or not found[0]:
            return _nothing(array)
        parts = [self.matches(field, f"{path}.{i}/") for i, field in enumerate(found[0])]
        matches = _combined(parts, found[1])
        return Matches(matches.found, valid_mask(array)) if form == "dict" else matches

    def _list(self, array: pa.Array, path: str) -> Matches:
        if not is_list(array.type):
            names = reader.field_names(array.type)
            if not names or list(names) != positional(len(names)):
                return _nothing(array)
            return _combined([self.matches(f, path) for f in array.flatten()], valid_mask(array))
        starts, elements = list_parts(array)
        parts = self.matches(elements, path)
        if not len(elements):
            return Matches([Match(hash_array(array), valid_mask(array))], valid_mask(array))
        first = parts.found[0]
        applies = reader.every(first.applies, starts)
        choices = [np.where(m.applies[:, None], m.hashes, first.hashes) for m in parts.found]
        found = [Match(hash_lists(starts, hashes), applies) for hashes in choices]
        return Matches(found, reader.every(parts.valid, starts))


def _needs_no_reading(kind: pa.DataType, counted: set[str]) -> bool:
    """Say whether items of this type already hash as the counted values did, as most do."""
    if numbers.is_exact(kind):
        return "number" in counted and "float" not in counted
    if types.is_float64(kind):
        return "double" in counted and "decimal" not in counted
    return counted == {word_for(kind)} and not (types.is_nested(kind) or types.is_floating(kind))


def _own_word(kind: pa.DataType) -> str:
    return "timestamp_ntz" if reader.field_names(kind) == LOCAL_TIME else word_for(kind)


def _type_for(word: str, offered: pa.DataType) -> pa.DataType:
    """Return the Arrow type for a recorded word, in nanoseconds if the item has that unit."""
    if reader.field_names(offered) == LOCAL_TIME:
        offered = offered.field(0).type
    if getattr(offered, "unit", None) == "ns" and word in (*_MOMENTS, "duration"):
        return pa.duration("ns") if word == "duration" else pa.timestamp("ns", _TYPES[word].tz)
    return _TYPES[word]


def _nothing(array: pa.Array) -> Matches:
    return Matches([], np.zeros(len(array), bool))


def _combined(parts: list[Matches], fitting: Array) -> Matches:
    if math.prod(len(part.found) for part in parts) > _MOST_MATCHES:
        raise SketchError("this item's fields can be read in too many ways; rebuild the sketch")
    found = [
        Match(
            combine([match.hashes for match in choice]),
            np.logical_and.reduce([fitting, *(match.applies for match in choice)]),
        )
        for choice in product(*(part.found for part in parts))
    ]
    return Matches(found, np.logical_and.reduce([fitting, *(part.valid for part in parts)]))
