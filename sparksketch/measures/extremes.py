"""Exact `min` and `max`, in Spark's order: NaN is highest, and text is compared byte by byte."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from sparksketch.arrow.buffers import (
    Array,
    binary_array,
    binary_view,
    fixed_view,
    from_numpy,
    frozen,
    grown,
    is_text,
    offsets_of,
)
from sparksketch.arrow.compilation import inlined, kernel, load_word
from sparksketch.hashing.murmur import U
from sparksketch.hashing.values import Values
from sparksketch.measures.exact import present_rows
from sparksketch.measures.measure import Measure, Output, Presented, spark_functions
from sparksketch.sketches.protocol import Batch, GroupStates

if TYPE_CHECKING:
    from pyspark.sql import Column

_MAGNITUDE = 2**63 - 1


def is_ordered(kind: pa.DataType) -> bool:
    """Say whether `Extreme` can find the least or greatest value of this type."""
    return not types.is_nested(kind) and not types.is_null(kind)


@dataclass(frozen=True, kw_only=True)
class Extreme(Measure):
    """The least or greatest value of one input that `is_ordered`; null if there is none."""

    greatest: bool

    @property
    def ignores_order(self) -> bool:
        return True

    @property
    def ignores_duplicates(self) -> bool:
        return True

    def states(self) -> GroupStates:
        kind = self.inputs[0].type
        wide = is_text(kind) or types.is_decimal(kind)
        return (_ExtremeBytes if wide else _ExtremeNumbers)(kind, self.greatest)

    def outputs(self) -> list[Output]:
        return [Output("value", self.partial_type, shows=self.inputs)]

    def present(self, states: GroupStates) -> Presented:
        return Presented({"value": states.partials()})

    @property
    def partial_type(self) -> pa.DataType:
        return self.inputs[0].type

    def jvm_form(self, columns: Mapping[str, Column]) -> Column:
        F = spark_functions()
        value = self.jvm_input(columns, columns[self.inputs[0].column])
        return F.max(value) if self.greatest else F.min(value)


class _Extremes(GroupStates):
    """Each group's extreme value. That is also its partial, so merging is like taking in rows."""

    def __init__(self, kind: pa.DataType, greatest: bool) -> None:
        self.kind, self.greatest = kind, greatest

    def absorb(self, batch: Batch, groups: Array | None) -> None:
        self._offer(*present_rows(batch.condensed() if groups is None else batch, groups))

    def absorb_partials(self, partials: pa.Array, groups: Array) -> None:
        self._offer(*present_rows(Batch(Values(partials)), groups))

    def _offer(self, values: pa.Array, groups: Array) -> None:
        raise NotImplementedError


@kernel
def _keep_least(keys: Array, flip: int, groups: Array, best: Array, found: Array) -> None:
    for i in range(len(keys)):
        group, key = U(groups[i]), keys[i] ^ flip
        if key <= best[group]:
            best[group], found[group] = key, True


class _ExtremeNumbers(_Extremes):
    """Extremes stored as int64s that sort as the values do, with bits flipped for the greatest."""

    def __init__(self, kind: pa.DataType, greatest: bool) -> None:
        super().__init__(kind, greatest)
        self._best, self._found = np.zeros(0, np.int64), np.zeros(0, bool)

    @property
    def nbytes(self) -> int:
        return 32 * self.size

    def resize(self, size: int) -> None:
        self._best, self._found = (
            grown(self._best, size, _MAGNITUDE),
            grown(self._found, size, False),
        )
        self.size = size

    def _offer(self, values: pa.Array, groups: Array) -> None:
        if types.is_floating(self.kind):
            doubles = fixed_view(values.cast(pa.float64()), np.float64)
            if np.isnan(doubles).any():  # it may have the sign bit
                doubles = np.where(np.isnan(doubles), np.nan, doubles)
            keys = _flip_negatives(doubles.view(np.int64))
        else:
            keys = fixed_view(values.view(self._storage).cast(pa.int64()), np.int64)
        _keep_least(frozen(keys), -self.greatest, groups, self._best, self._found)

    def partials(self) -> pa.Array:
        found = self._found[: self.size]
        keys = np.where(found, self._best[: self.size] ^ -self.greatest, 0)
        if types.is_floating(self.kind):
            return from_numpy(_flip_negatives(keys).view(np.float64), found).cast(self.kind)
        return from_numpy(keys, found).cast(self._storage).view(self.kind)

    @property
    def _storage(self) -> pa.DataType:
        if types.is_temporal(self.kind):
            return pa.int32() if self.kind.bit_width == 32 else pa.int64()
        return self.kind


def _flip_negatives(bits: Array) -> Array:
    """Turn a double's bits into an int64 that sorts as the double does, or back again."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)


@inlined
def _compare(
    first: Array, at: Any, length: Any, second: Array, other: Any, other_length: Any
) -> Any:
    """Compare byte slices: negative, zero or positive as the first is less, equal or greater."""
    shared = min(length, other_length)
    i = 0
    while i + 8 <= shared and load_word(first, at + i) == load_word(second, other + i):
        i += 8
    while i < shared:
        if first[U(at + i)] != second[U(other + i)]:
            return 1 if first[U(at + i)] > second[U(other + i)] else -1
        i += 1
    return length - other_length


@kernel
def _keep_bytes(
    offsets: Array, data: Array, sign: int, groups: Array, spans: Array, pool: Array, used: int
) -> int:
    for i in range(len(groups)):
        group, at, length = U(groups[i]), offsets[i], offsets[i + 1] - offsets[i]
        start, held = spans[group, 0], spans[group, 1]
        if held < 0 or sign * _compare(data, at, length, pool, start, held) > 0:
            if length > held:
                start, used = used, used + length
            for j in range(length):
                pool[U(start + j)] = data[U(at + j)]
            spans[group, 0], spans[group, 1] = start, length
    return used


@kernel
def _pack(spans: Array, pool: Array, offsets: Array, out: Array) -> None:
    for group in range(len(offsets) - 1):
        for j in range(offsets[group + 1] - offsets[group]):
            out[offsets[group] + j] = pool[spans[group, 0] + j]


class _ExtremeBytes(_Extremes):
    """Extremes stored as spans of one pool of bytes. A decimal becomes bytes of the same order."""

    def __init__(self, kind: pa.DataType, greatest: bool) -> None:
        super().__init__(kind, greatest)
        self._spans = np.zeros((0, 2), np.int64)  # start and length; -1 for none
        self._pool = np.zeros(0, np.uint8)
        self._used = self._packed = 0

    @property
    def nbytes(self) -> int:
        return 48 * self.size + 2 * self._used

    def resize(self, size: int) -> None:
        self._spans, self.size = grown(self._spans, size, -1), size

    def _offer(self, values: pa.Array, groups: Array) -> None:
        if types.is_decimal(self.kind):
            data = fixed_view(values, np.uint8).reshape(-1, 16)[:, ::-1].copy()
            data[:, 0] ^= 0x80
            values = binary_array(np.arange(len(data) + 1) * 16, data.ravel())
        offsets, data = binary_view(values)
        self._pool = grown(self._pool, self._used + int(offsets[-1] - offsets[0]))
        sign = 1 if self.greatest else -1
        self._used = _keep_bytes(offsets, data, sign, groups, self._spans, self._pool, self._used)
        if self._used > 2 * self._packed + (1 << 20):
            self._compact()

    def _compact(self) -> Array:
        """Drop the values that were beaten, and give the offsets of the rest."""
        offsets = offsets_of(np.maximum(self._spans[: self.size, 1], 0))
        pool = np.empty(offsets[-1], np.uint8)
        _pack(self._spans, self._pool, offsets, pool)
        self._spans[: self.size, 0] = offsets[:-1]
        self._pool, self._used, self._packed = pool, len(pool), len(pool)
        return offsets

    def partials(self) -> pa.Array:
        offsets, found = self._compact(), self._spans[: self.size, 1] >= 0
        if not types.is_decimal(self.kind):
            values = binary_array(offsets, self._pool.copy(), found)
            return values if self.kind == pa.binary() else values.view(pa.large_string())
        data = np.zeros((self.size, 16), np.uint8)
        data[found] = self._pool.reshape(-1, 16)[:, ::-1]
        data[found, 15] ^= 0x80
        buffers = [from_numpy(found).buffers()[1], pa.py_buffer(data)]
        return pa.Array.from_buffers(self.kind, self.size, buffers)
