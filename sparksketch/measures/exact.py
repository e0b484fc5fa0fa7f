"""Exact counts, sums and averages, by Spark's rules.

Integers and decimals are added in 256 bits, so no order of addition overflows. Spark then casts the
total to its own result type: where that does not fit, ANSI mode raises and otherwise a long wraps
round and a decimal is null, just as `sum` itself would.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from sparksketch.arrow.buffers import Array, decoded, fixed_view, from_numpy, grown, valid_mask
from sparksketch.arrow.compilation import kernel
from sparksketch.arrow.indexing import add_each
from sparksketch.errors import SketchError
from sparksketch.hashing.murmur import U
from sparksketch.measures.measure import Measure, Output, Presented, spark_functions
from sparksketch.sketches.grouped import add_at
from sparksketch.sketches.protocol import Batch, GroupStates

if TYPE_CHECKING:
    from pyspark.sql import Column

MAX_DIGITS = 38  # of Spark's decimals
_WORDS = 4
_DOUBLE_DIGITS = 15  # Spark averages decimals as doubles if the result has no more than this


def present_rows(batch: Batch, groups: Array | None) -> tuple[pa.Array, Array]:
    """Return the batch's values that are not null, and the group of each."""
    array = decoded(batch.values.array)
    groups = np.zeros(len(array), np.int32) if groups is None else groups
    if not array.null_count:
        return array, groups
    return array.drop_null(), groups[valid_mask(array)]


def _count(batch: Batch, groups: Array, counts: Array) -> None:
    """Count the rows of each group, which are those of the batch or some of them."""
    if batch.group_sizes and len(groups) == len(batch):
        counts += batch.group_sizes()
    else:
        add_each(groups, counts)


class Counts(GroupStates):
    """The number of rows in each group, or of only its rows with no null."""

    def __init__(self, skip_nulls: bool) -> None:
        self.skip_nulls = skip_nulls
        self._counts = np.zeros(0, np.int64)

    @property
    def counts(self) -> Array:
        """The number of rows counted in each group."""
        return self._counts[: self.size]

    @property
    def nbytes(self) -> int:
        return 16 * self.size

    def resize(self, size: int) -> None:
        self._counts, self.size = grown(self._counts, size, 0), size

    def absorb(self, batch: Batch, groups: Array | None) -> None:
        counted = batch.values.complete if self.skip_nulls else None
        if groups is None:
            self._counts[0] += len(batch) if counted is None else np.count_nonzero(counted)
        else:
            _count(batch, groups if counted is None else groups.compress(counted), self.counts)

    def partials(self) -> pa.Array:
        return from_numpy(self.counts)

    def absorb_partials(self, partials: pa.Array, groups: Array) -> None:
        add_at(self._counts, groups, fixed_view(partials, np.int64).copy())


@dataclass(frozen=True, kw_only=True)
class Count(Measure):
    """`count(*)`; or with inputs, the rows in which none of them is null."""

    @property
    def ignores_order(self) -> bool:
        return True

    def states(self) -> Counts:
        return Counts(skip_nulls=bool(self.inputs))

    def outputs(self) -> list[Output]:
        return [Output("value", pa.int64())]

    def present(self, states: Counts) -> Presented:
        return Presented({"value": states.partials()})

    @property
    def partial_type(self) -> pa.DataType:
        return pa.int64()

    def jvm_form(self, columns: Mapping[str, Column]) -> Column:
        values: list[Any] = [columns[given.column] for given in self.inputs] or [1]
        return spark_functions().call_function(
            "count", *[self.jvm_input(columns, v) for v in values]
        )


@kernel
def _add_integers(words: Array, width: int, groups: Array, totals: Array) -> None:
    """Add signed integers of `width` little-endian words each to their groups' totals."""
    for i in range(len(groups)):
        group, carry = U(groups[i]), U(0)
        sign = U(np.int64(words[U((i + 1) * width - 1)]) >> 63)
        for j in range(_WORDS):
            if j >= width and sign + carry == U(0):  # the higher words would not change
                break
            before = totals[group, j]
            partial = before + (words[U(i * width + j)] if j < width else sign)
            totals[group, j] = partial + carry
            carry = U(partial < before or totals[group, j] < partial)


class Sums(GroupStates):
    """For each group, the total and the number of its values that are not null.

    With a `scale` the totals are exact and travel as text; without one they are doubles.
    """

    def __init__(self, scale: int | None) -> None:
        self.scale = scale
        self._totals = np.zeros(0) if scale is None else np.zeros((0, _WORDS), np.uint64)
        self._counts = np.zeros(0, np.int64)
        self._overflowed = np.zeros(0, bool)  # in a sum that Spark took, so that its total is null

    @property
    def nbytes(self) -> int:
        return 128 * self.size

    @property
    def counts(self) -> Array:
        """How many values each group has."""
        return self._counts[: self.size]

    def totals(self) -> pa.Array:
        """Return the totals as doubles or 256-bit decimals; null if empty or overflowed."""
        valid = from_numpy((self.counts > 0) & ~self._overflowed[: self.size]).buffers()[1]
        kind = pa.float64() if self.scale is None else pa.decimal256(76, self.scale)
        return pa.Array.from_buffers(kind, self.size, [valid, pa.py_buffer(self._totals)])

    def resize(self, size: int) -> None:
        self._totals, self._counts = grown(self._totals, size, 0), grown(self._counts, size, 0)
        self._overflowed, self.size = grown(self._overflowed, size, False), size

    def absorb(self, batch: Batch, groups: Array | None) -> None:
        values, groups = present_rows(batch, groups)
        if self.scale is None:
            doubles = fixed_view(values.cast(pa.float64(), safe=False), np.float64)
            add_each(groups, self._totals[: self.size], doubles)
        else:
            self._add_exactly(
                values.cast(pa.int64()) if types.is_integer(values.type) else values, groups
            )
        _count(batch, groups, self.counts)

    def _add_exactly(self, values: pa.Array, groups: Array) -> None:
        width = values.type.bit_width // 64
        _add_integers(fixed_view(values, np.uint64), width, groups, self._totals)

    def partials(self) -> pa.Array:
        totals = self.totals() if self.scale is None else self.totals().cast(pa.string())
        return pa.StructArray.from_arrays([totals, from_numpy(self.counts)], ["total", "count"])

    def absorb_partials(self, partials: pa.Array, groups: Array) -> None:
        totals, counts = partials.field("total"), fixed_view(partials.field("count"), np.int64)
        known = valid_mask(totals)
        add_at(self._counts, groups, counts.copy())
        self._overflowed[groups[~known & (counts > 0)]] = True
        if self.scale is None:
            add_at(self._totals, groups[known], fixed_view(totals.drop_null(), np.float64).copy())
        else:
            self._add_exactly(totals.drop_null().cast(pa.decimal256(76, self.scale)), groups[known])


@dataclass(frozen=True, kw_only=True)
class Sum(Measure):
    """`sum` of one input, which is a number."""

    own_mode: str | None = None  # "ANSI" or "LEGACY", if overflow does not follow the session

    @property
    def _scale(self) -> int | None:
        kind = self.inputs[0].type
        return None if types.is_floating(kind) else getattr(kind, "scale", 0)

    @property
    def ignores_order(self) -> bool:
        return self._scale is not None

    def states(self) -> Sums:
        return Sums(self._scale)

    def outputs(self) -> list[Output]:
        kind = self.inputs[0].type
        if types.is_floating(kind):
            return [Output("value", pa.float64())]
        if types.is_integer(kind):
            return [self._cast_output(pa.string(), _decimal(MAX_DIGITS, 0), "bigint")]
        return [self._cast_output(pa.string(), _decimal(kind.precision + 10, kind.scale))]

    def _cast_output(self, kind: pa.DataType, *casts: str) -> Output:
        return Output("value", kind, casts=casts, cast_mode=self.own_mode)

    def present(self, states: Sums) -> Presented:
        return Presented({"value": states.partials().field("total")})

    @property
    def partial_type(self) -> pa.DataType:
        total = pa.float64() if self._scale is None else pa.string()
        return pa.struct([("total", total), ("count", pa.int64())])

    def jvm_form(self, columns: Mapping[str, Column]) -> Column | None:
        if self.own_mode and self._scale is not None:
            return None  # Spark's `sum` would overflow by the session's rules
        F, value = spark_functions(), self.jvm_input(columns, columns[self.inputs[0].column])
        total = F.sum(value.cast("double")) if self._scale is None else F.sum(value).cast("string")
        return F.struct(total.alias("total"), F.count(value).alias("count"))


@dataclass(frozen=True, kw_only=True)
class CheckedSum(Sum):
    """A sum in the type that Spark would give it, with no cast left for Spark to do."""

    def outputs(self) -> list[Output]:
        kind = self.inputs[0].type
        if types.is_decimal(kind):
            return [
                Output("value", pa.decimal128(min(kind.precision + 10, MAX_DIGITS), kind.scale))
            ]
        return [Output("value", pa.float64() if types.is_floating(kind) else pa.int64())]

    def present(self, states: Sums) -> Presented:
        return Presented({"value": self.totals(states, self.outputs()[0].type)})

    def totals(self, states: Sums, kind: pa.DataType) -> pa.Array:
        """Return the totals in this type. One that does not fit raises, and never wraps round."""
        try:
            return states.totals().cast(kind)
        except pa.ArrowInvalid:
            raise SketchError(f"a sum of '{self.inputs[0].label}' overflows {kind}") from None


@dataclass(frozen=True, kw_only=True)
class Average(Sum):
    """`avg` of one input, which is a number. Like Spark's, it adds integers as doubles."""

    @property
    def _scale(self) -> int | None:
        return getattr(self.inputs[0].type, "scale", None)

    def outputs(self) -> list[Output]:
        kind = self.inputs[0].type
        if not types.is_decimal(kind):
            return [Output("value", pa.float64())]
        exact = kind.precision + 4 > _DOUBLE_DIGITS
        result = _decimal(kind.precision + 4, kind.scale + 4)
        return [self._cast_output(pa.string() if exact else pa.float64(), result)]

    def present(self, states: Sums) -> Presented:
        kind, totals = self.inputs[0].type, states.totals()
        counts, valid = np.maximum(states.counts, 1), valid_mask(totals)
        if not types.is_decimal(kind):
            return Presented({"value": from_numpy(fixed_view(totals, np.float64) / counts, valid)})
        unscaled = _python_integers(totals)
        if kind.precision + 4 <= _DOUBLE_DIGITS:
            means = unscaled.astype(np.float64) / counts / 10.0**kind.scale
            return Presented({"value": from_numpy(means, valid)})
        scale, counts = min(kind.scale + 4, MAX_DIGITS), counts.astype(object)
        halves = 2 * abs(unscaled) * 10 ** (scale - kind.scale) // counts
        digits = np.where(unscaled < 0, -1, 1) * ((halves + 1) // 2)  # rounded half up
        # Spark's own total has 10 more digits than the input. Past that, have the cast overflow.
        digits[abs(unscaled) >= 10 ** min(kind.precision + 10, MAX_DIGITS)] = 10**MAX_DIGITS
        texts = np.char.add(digits.astype(str), f"E-{scale}")
        return Presented({"value": pa.array(texts, pa.string(), mask=~valid)})


def _python_integers(totals: pa.Array) -> Array:
    """Convert 256-bit decimals to unscaled Python ints. There is one a group, not one a row."""
    words: Any = fixed_view(totals, np.uint64).reshape(-1, _WORDS)
    result = words[:, -1].view(np.int64).astype(object)
    for i in reversed(range(_WORDS - 1)):
        result = (result << 64) + words[:, i].astype(object)
    return result


def _decimal(precision: int, scale: int) -> str:
    return f"decimal({min(precision, MAX_DIGITS)}, {min(scale, MAX_DIGITS)})"
