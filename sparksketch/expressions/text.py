"""Functions of strings, which in Spark may hold any bytes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from sparksketch.arrow.buffers import Array, binary_view, bitmap, from_numpy, frozen
from sparksketch.arrow.compilation import kernel
from sparksketch.arrow.slices import Slices, as_array
from sparksketch.errors import Unscannable
from sparksketch.expressions import letter_case
from sparksketch.expressions.numbers import as_numpy
from sparksketch.expressions.record import Function, arrays, presence
from sparksketch.hashing.murmur import tail_words
from sparksketch.values.identities import same_bytes


def text_scalar(text: str) -> pa.Scalar:
    """Make a string for Arrow. `pa.scalar` would import pandas into every worker."""
    offsets = pa.py_buffer(np.array([0, len(data := text.encode())], np.int32))
    return pa.Array.from_buffers(pa.string(), 1, [None, offsets, pa.py_buffer(data)])[0]


_EMPTY = text_scalar("")


def _strings(*kinds: pa.DataType, result: pa.DataType) -> bool:
    return bool(kinds) and all(map(types.is_string, kinds))


def is_ascii(values: pa.Array) -> bool:
    """Say whether strings are all ASCII. Raise at invalid UTF-8, where Spark's releases differ."""
    offsets, data = binary_view(values)
    if data[offsets[0] : offsets[-1]].max(initial=0) < 128:
        return True
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        raise Unscannable("a string is not valid UTF-8") from None
    return False


@kernel
def _have_affix(
    starts: Array, ends: Array, data: Array, affix: Array, at_end: bool, out: Array
) -> None:
    """Compare the first 15 bytes at once, with no branch to mispredict, and then any others."""
    size = len(affix)
    head = size if size < 15 else 15
    first_word, second_word = tail_words(affix, 0, head)
    for row in range(len(out)):
        start, end = np.int64(starts[row]), np.int64(ends[row])
        fits = end - start >= size
        at: Any = (end - size if at_end else start) * fits
        low, high = tail_words(data, at, head if head <= len(data) else 0)
        out[row] = fits & (low == first_word) & (high == second_word)
        if size > head and out[row]:
            out[row] = same_bytes(data, at + head, affix, head, size - head)


def has_affix(values: pa.Array | Slices, needle: bytes, at_end: bool) -> pa.Array:
    """Test whether each string begins, or ends, with some bytes."""
    slices, affix = Slices.of(values), np.frombuffer(needle, np.uint8)
    out = np.empty(len(slices), bool)
    slices.fill(out, lambda run, part: _have_affix(*run, affix, at_end, part))
    return from_numpy(out, slices.valid)


def _contains(values: pa.Array | Slices, needle: bytes) -> pa.Array:
    binary = as_array(values).view(pa.binary())
    return (pc.match_substring if needle else pc.starts_with)(binary, needle)


def _search(catalyst: str, search: Callable[..., pa.Array]) -> Function:
    """Define a function that searches strings for a constant, byte by byte."""
    return Function((catalyst,), search, _strings, ("needle",), children=(0,), takes_slices=True)


def like_regex(pattern: str, escape: str) -> str:
    """Translate a LIKE pattern to an RE2 regular expression."""
    parts, characters = [], iter(pattern)
    for character in characters:
        if character == escape:
            if (character := next(characters, "")) not in ("_", "%", escape):
                raise Unscannable("a LIKE pattern has an escape that Spark refuses")
        elif character in "_%":
            parts.append("." if character == "_" else ".*")
            continue
        parts.append(rf"\x{{{ord(character):x}}}")
    return rf"\A(?s:{''.join(parts)})\z"


def _like(values: pa.Array, pattern: str) -> pa.Array:
    is_ascii(values)
    return pc.match_substring_regex(values, pattern)


def _recased(values: pa.Array, language: str, upper: bool) -> pa.Array:
    if is_ascii(values):
        return (pc.ascii_upper if upper else pc.ascii_lower)(values)
    return letter_case.recased(values, language, upper=upper)


def _length(values: pa.Array) -> pa.Array:
    return (pc.binary_length if is_ascii(values) else pc.utf8_length)(values)


@kernel
def _cut(
    offsets: Array,
    data: Array,
    firsts: Array,
    ends: Array,
    by_bytes: bool,
    starts: Array,
    out: Array,
) -> None:
    """Copy each string's characters from firsts[i] up to ends[i], and note where each starts."""
    size = starts[0] = 0
    for row in range(len(firsts)):
        at, stop = np.int64(offsets[row]), np.int64(offsets[row + 1])
        if by_bytes:
            at, stop = at + firsts[row], min(stop, at + ends[row])
        character = -1
        while at < stop:
            if not by_bytes:
                character += (data[at] & 0xC0) != 0x80  # it is not a continuation byte
                if character >= ends[row]:
                    break
            if by_bytes or character >= firsts[row]:
                out[size] = data[at]
                size += 1
            at += 1
        starts[row + 1] = size


def _sliced(
    values: pa.Array, firsts: Array, ends: Array, by_bytes: bool, valid: Array | None
) -> pa.Array:
    offsets, data = binary_view(values)
    starts, out = np.empty(len(offsets), np.int32), np.empty(offsets[-1] - offsets[0], np.uint8)
    _cut(offsets, data, frozen(np.maximum(firsts, 0)), frozen(ends), by_bytes, starts, out)
    buffers = [None if valid is None else bitmap(valid), pa.py_buffer(starts), pa.py_buffer(out)]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def _substring(*arguments: Any) -> pa.Array:
    """Take substrings from a position counted from 1, or if negative from the end."""
    values, position, length = arrays(*arguments)
    positions = as_numpy(position).astype(np.int64)
    firsts = np.maximum(positions - 1, 0)
    if (positions < 0).any():
        firsts = np.where(positions < 0, as_numpy(_length(values)) + positions, firsts)
    valid = presence(values, position, length)
    return _sliced(values, firsts, firsts + as_numpy(length), is_ascii(values), valid)


def _concat(*parts: Any) -> pa.Array:
    return pc.binary_join_element_wise(*parts, _EMPTY)


def _concat_ws(*arguments: Any) -> pa.Array:
    """Join strings, skipping nulls. Arrow's option for that loses a row of only nulls."""
    separator, *parts = arrays(*arguments)
    if not any(part.null_count for part in parts):
        return pc.binary_join_element_wise(*parts, separator)
    joined = _concat(*[pc.coalesce(_concat(separator, part), _EMPTY) for part in parts])
    firsts = as_numpy(pc.binary_length(separator)).astype(np.int64)
    return _sliced(joined, firsts, np.full(len(joined), 2**31), True, presence(separator))


def _split(values: pa.Array, delimiter: str) -> pa.Array:
    is_ascii(values)
    return pc.split_pattern(values, delimiter).cast(pa.list_(pa.field("element", pa.string())))


def _substring_index(*arguments: Any, delimiter: str) -> pa.Array:
    """Take the text before the nth delimiter, or for a negative n, after the nth from the end."""
    values, count = arrays(*arguments)
    (offsets, data), counts = binary_view(values), as_numpy(count).astype(np.int64)
    places = np.append(np.flatnonzero(data[: offsets[-1]] == ord(delimiter)), offsets[-1])
    before = np.searchsorted(places, offsets)  # how many delimiters come before each string
    enough = abs(counts) <= np.diff(before)
    chosen = np.where(counts > 0, before[:-1] + counts - 1, before[1:] + counts)
    cuts = places[np.where(enough, chosen, 0)] - offsets[:-1]
    firsts = np.where(enough & (counts < 0), cuts + 1, 0)
    ends = np.where(enough & (counts > 0), cuts, np.where(counts == 0, 0, 2**31))
    return _sliced(values, firsts, ends, True, presence(values, count))


def _trim(catalyst: str, name: str) -> Function:
    """Define a function that trims only spaces, as Spark does unless given other characters."""
    trim = partial(getattr(pc, name), characters=" ")
    return Function((catalyst,), trim, lambda *kinds, result: kinds == (pa.string(),))


FUNCTIONS = {
    "starts with": _search("StartsWith", partial(has_affix, at_end=False)),
    "ends with": _search("EndsWith", partial(has_affix, at_end=True)),
    "contains": _search("Contains", _contains),
    "like": Function(("Like",), _like, _strings, ("pattern",), children=(0,), can_fail=True),
    "lower": Function(
        ("Lower",), partial(_recased, upper=False), _strings, ("language",), can_fail=True
    ),
    "upper": Function(
        ("Upper",), partial(_recased, upper=True), _strings, ("language",), can_fail=True
    ),
    "trim": _trim("StringTrim", "ascii_trim"),
    "left trim": _trim("StringTrimLeft", "ascii_ltrim"),
    "right trim": _trim("StringTrimRight", "ascii_rtrim"),
    "length": Function(("Length",), _length, _strings, can_fail=True),
    "substring": Function(
        ("Substring",), _substring, lambda *_, result: types.is_string(result), can_fail=True
    ),
    "split": Function(
        ("StringSplit", "StringSplitSQL"),
        _split,
        _strings,
        ("delimiter",),
        children=(0,),
        can_fail=True,
    ),
    "substring_index": Function(
        ("SubstringIndex",), _substring_index, options=("delimiter",), children=(0, 2)
    ),
    "concat": Function(("Concat",), _concat, _strings),
    "concat_ws": Function(
        ("ConcatWs",),
        _concat_ws,
        lambda *kinds, result: len(kinds) > 1 and _strings(*kinds, result=result),
    ),
    "as text": Function(
        ("Cast",),
        lambda values: values.cast(pa.string()),
        lambda source, result: types.is_integer(source) and types.is_string(result),
    ),
}
