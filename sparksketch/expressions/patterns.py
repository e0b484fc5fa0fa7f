"""Functions that look into strings: by a regular expression, or by a path into JSON."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from sparksketch.arrow.buffers import binary_view, fixed_view, from_numpy, whole
from sparksketch.arrow.indexing import true_rows
from sparksketch.arrow.slices import Slices, as_array
from sparksketch.errors import Unscannable
from sparksketch.expressions.java_regex import LINE_ENDS, Regex, translated
from sparksketch.expressions.record import Function, presence
from sparksketch.expressions.text import has_affix, is_ascii, text_scalar

_JSON_LEAVES = (pa.string(), pa.int64(), pa.bool_())  # which print alike in Arrow and in Spark
# The two may differ on numbers that are not finite or are very long, surrogates, and deep nesting.
_ONLY_FOR_ARROW = r"[:,\[]\s*-?(NaN|Inf)|\d{300}|\\u[dD][89a-fA-F]|\x00"
_MOST_OPENINGS = 900
_LONGEST_JSON = 50_000  # bytes; Spark 4 gives null for a document with a longer name


class Replacing(NamedTuple):
    """A pattern and what to put in place of its matches, both for RE2."""

    regex: Regex
    text: str


def extracting(pattern: str, group: int) -> Regex:
    """Translate a pattern so that its only group is this one, or raise Unscannable."""
    regex = translated(pattern, [group])
    if not 0 <= group <= regex.groups:
        raise Unscannable("a regular expression has no such group")
    return regex if group else regex._replace(text=f"(?P<g0>{regex.text})")


def replacing(pattern: str, replacement: str) -> Replacing:
    """Translate a pattern and a replacement with `$1` in it, or raise Unscannable."""
    kept = sorted({int(number) for number in re.findall(r"\$([1-9])", replacement)})
    regex = translated(pattern, kept)
    is_odd = re.search(r"\\|\$(?![0-9](?!\d))", replacement) or max(kept, default=0) > regex.groups
    if is_odd or regex.can_be_empty:
        raise Unscannable("RE2 may not replace as Java does")
    numbers = [0, *kept]
    return Replacing(
        regex, re.sub(r"\$(\d)", lambda m: f"\\{numbers.index(int(m[1]))}", replacement)
    )


def _searchable(values: pa.Array, regex: Regex) -> pa.Array:
    is_plain = is_ascii(values)
    if regex.has_end and len(data := (view := binary_view(values))[1]):
        last_bytes = data[np.maximum(view[0][1:] - 1, 0)]
        may_break = not is_plain or (last_bytes <= ord("\r")).any()
        if may_break and pc.any(pc.match_substring_regex(values, rf"[{LINE_ENDS}]\z")).as_py():
            raise Unscannable("a string ends in a line break, before which Java's $ matches")
    return values


def _matches(values: pa.Array | Slices, regex: Regex) -> pa.Array:
    """Match only the strings with the pattern's prefix, so that no others leave their page."""
    if regex.prefix and (begins := has_affix(values, regex.prefix, at_end=False)).false_count:
        rows, slices = true_rows(begins), Slices.of(values)
        found = np.zeros(len(slices), bool)
        if len(rows):
            found[rows[true_rows(_matches(slices.take(rows), regex._replace(prefix=b"")))]] = True
        return from_numpy(found, slices.valid)
    return pc.match_substring_regex(_searchable(as_array(values), regex), regex.text)


def _extracted(values: pa.Array, extraction: Regex) -> pa.Array:
    (found,) = pc.extract_regex(_searchable(values, extraction), extraction.text).flatten()
    found = found.fill_null(text_scalar("")) if found.null_count else found
    valid = presence(values)
    return found if valid is None else found.take(from_numpy(np.arange(len(found)), valid))


def _replaced(values: pa.Array, replacing: Replacing) -> pa.Array:
    regex, text = replacing
    return pc.replace_substring_regex(_searchable(values, regex), regex.text, text)


def json_path(path: str) -> list[str]:
    """Return the names in a path such as `$.a.b`, or raise Unscannable for any other kind."""
    if not re.fullmatch(r"\$(\.[A-Za-z_][\w-]*){1,20}", path, re.ASCII):
        raise Unscannable("a JSON path has more than names")
    return path.split(".")[1:]


def _json_value(values: pa.Array, path: Sequence[str]) -> pa.Array:
    """Parse all the rows as one stream, in which each is numbered so that none can spill over."""
    is_ascii(values)
    if values.null_count == len(values):
        return values
    if (longest := pc.max(pc.binary_length(values)).as_py()) > _LONGEST_JSON:
        raise Unscannable(f"a JSON document has over {_LONGEST_JSON:,} bytes")
    is_long = longest > _MOST_OPENINGS
    is_deep = (
        is_long and pc.max(pc.count_substring_regex(values, r"[\[{]")).as_py() > _MOST_OPENINGS
    )
    if not is_deep and not pc.any(pc.match_substring_regex(values, _ONLY_FOR_ARROW)).as_py():
        null, numbers = text_scalar("null"), np.arange(len(values))
        documents = pc.if_else(pc.equal(values, text_scalar("")), null, values).fill_null(null)
        parts = '{"i":', from_numpy(numbers).cast(pa.string()), ',"v":', documents, "}\n", ""
        lines = pc.binary_join_element_wise(
            *(text_scalar(p) if isinstance(p, str) else p for p in parts)
        )
        offsets, data = binary_view(lines)
        for leaf in _JSON_LEAVES:
            with suppress(pa.ArrowInvalid):
                rows = _parsed(pa.py_buffer(data[: offsets[-1]]), path, leaf)
                if np.array_equal(fixed_view(whole(rows["i"]), np.int64), numbers):
                    found = reduce(lambda inner, _: inner.flatten()[0], path, whole(rows["v"]))
                    return found.cast(pa.string())
    raise Unscannable("a JSON value is malformed, or is not text, a whole number or a boolean")


def _parsed(lines: pa.Buffer, path: Sequence[str], leaf: pa.DataType) -> pa.Table:
    kind = reduce(lambda inner, name: pa.struct({name: inner}), reversed(path), leaf)
    schema = pa.schema({"i": pa.int64(), "v": kind})
    return pyarrow.json.read_json(
        pa.BufferReader(lines),
        pyarrow.json.ReadOptions(use_threads=False, block_size=lines.size + 1),
        pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
    )


def _of_a_string(catalyst: str, kernel: Callable[..., pa.Array], option: str) -> Function:
    return Function(
        (catalyst,),
        kernel,
        lambda kind, result: pa.types.is_string(kind),
        (option,),
        children=(0,),
        can_fail=True,
    )


FUNCTIONS = {
    "rlike": replace(_of_a_string("RLike", _matches, "regex"), takes_slices=True),
    "regexp_extract": _of_a_string("RegExpExtract", _extracted, "extraction"),
    "regexp_replace": _of_a_string("RegExpReplace", _replaced, "replacing"),
    "get_json_object": _of_a_string("GetJsonObject", _json_value, "path"),
}
