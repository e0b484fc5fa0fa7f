"""The `hll` type of postgresql-hll (STORAGE.md in github.com/aggregateknowledge/hll-storage-spec).

    byte 0: version 1 << 4 | form     1: (regwidth - 1) << 5 | log2m     2: sparseon << 6 | cutoff

The cutoff is 63 for automatic, 0 for no explicit form, or one more than the log2 of `expthresh`.
Then come numbers, highest bit first: for the explicit form, the hashes, ascending as signed longs;
for the sparse, each filled register's address and value; for the full, every register.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparksketch.arrow.buffers import (
    Array,
    binary_array,
    binary_view,
    fixed_view,
    frozen,
    grown,
    is_text,
    offsets_of,
)
from sparksketch.arrow.compilation import inlined, kernel
from sparksketch.errors import SketchError, whole_number
from sparksketch.hashing.murmur import U, of_slice
from sparksketch.sketches.grouped import repeated
from sparksketch.sketches.hll.registers import MAX_VALUE
from sparksketch.sketches.protocol import Estimate, one_blob
from sparksketch.sketches.served.groups import VALUE_BITS, Block, ServedGroups, ServedSketch

_EMPTY, _EXPLICIT, _SPARSE, _FULL = range(0x11, 0x15)  # with the version
_HEADER, _AUTOMATIC, _MOST_EXPLICIT = 3, 63, 16_383
_SIGN = U(1 << 63)  # flipped in an entry, so that entries sort as the server's signed hashes do
_WIDTHS = {pa.bool_(): pa.int8(), **{kind: kind for kind in (pa.int16(), pa.int32(), pa.int64())}}
_ALPHAS = {16: 0.673, 32: 0.697, 64: 0.709}


class Modifiers(NamedTuple):
    """The parameters of a type such as hll(11, 5, -1, 1). The server merges only equal ones."""

    log2m: int
    regwidth: int
    expthresh: int
    sparseon: bool

    def __str__(self) -> str:
        return f"hll({self.log2m}, {self.regwidth}, {self.expthresh}, {self.sparseon:d})"

    def to_bytes(self) -> bytes:
        """Encode the modifiers as bytes 1 and 2 of a sketch's header."""
        cutoff = _AUTOMATIC if self.expthresh < 0 else self.expthresh.bit_length()
        return bytes([self.regwidth - 1 << 5 | self.log2m, self.sparseon << 6 | cutoff])

    @classmethod
    def of(cls, data: bytes) -> Modifiers:
        """Read the modifiers from a sketch's header."""
        if len(data) < _HEADER or not _EMPTY <= data[0] <= _FULL or data[2] >> 7:
            raise _corrupt()
        expthresh = -1 if data[2] & 63 == _AUTOMATIC else 1 << (data[2] & 63) >> 1
        return cls(data[1] & 31, (data[1] >> 5) + 1, expthresh, bool(data[2] >> 6))


def _corrupt() -> SketchError:
    return SketchError("these bytes are not a Postgres hll, or are corrupt")


@kernel
def _murmur_3(offsets: Array, data: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = of_slice(data, np.int64(offsets[i]), offsets[i + 1] - offsets[i], 0)[0]


@inlined
def _put(out: Array, end: int, number: Any) -> None:
    """Write a number into zeroed bits, so that its last bit comes just before bit `end`."""
    at, spare = (end - 1) >> 3, -end & 7
    out[at] |= U(number) << U(spare) & U(0xFF)
    number = U(number) >> U(8 - spare)
    while number:
        at -= 1
        out[at] |= number & U(0xFF)
        number >>= U(8)


@kernel
def _write(block: Any, log2m: int, regwidth: int, offsets: Array, out: Array) -> None:
    """Write each group's body into `out`, which must hold the headers and otherwise zeros."""
    starts, cells, entry_starts, entries = block
    for group in range(len(offsets) - 1):
        form, bit = out[offsets[group]], 8 * (offsets[group] + _HEADER)
        if form == _EXPLICIT:
            for place, entry in enumerate(entries[entry_starts[group] : entry_starts[group + 1]]):
                _put(out, bit + 64 * (place + 1), entry ^ _SIGN)
            continue
        for place, cell in enumerate(cells[starts[group] : starts[group + 1]]):
            address, value = cell >> VALUE_BITS, cell & MAX_VALUE
            if form == _SPARSE:
                _put(out, bit + (log2m + regwidth) * (place + 1), address << regwidth | value)
            else:
                _put(out, bit + regwidth * (address + 1), value)


@kernel
def _unpack(offsets: Array, data: Array, widths: Array, starts: Array, numbers: Array) -> None:
    """Unpack the numbers after each sketch's header, which are widths[i] bits each."""
    for i in range(len(widths)):
        at, spare, byte = offsets[i] + _HEADER, 0, U(0)
        for place in range(starts[i], starts[i + 1]):
            number, wanted = U(0), widths[i]
            while wanted > spare:
                number, wanted = number << U(spare) | byte, wanted - spare
                at, spare, byte = at + 1, 8, U(data[at])
            spare -= wanted
            numbers[place] = number << U(wanted) | byte >> U(spare)
            byte &= U((1 << spare) - 1)


class PostgresGroups(ServedGroups):
    """A Postgres hll for each group.

    A small one keeps hashes, as the explicit form does. A register that is read from the other
    forms is kept as a hash that would give it, and that group is never explicit again.
    """

    entry_type = np.uint64
    value_of_zero = 0

    def __init__(self, modifiers: Modifiers) -> None:
        super().__init__(modifiers.log2m)
        self.modifiers = modifiers
        self.highest = min((1 << modifiers.regwidth) - 1, 64 - modifiers.log2m)
        self._full_bits = modifiers.regwidth << modifiers.log2m
        automatic = modifiers.expthresh < 0
        self._most_explicit = self._full_bits // 64 if automatic else modifiers.expthresh
        self._has_read_registers = np.zeros(0, bool)

    def resize(self, size: int) -> None:
        self._has_read_registers = grown(self._has_read_registers, size, False)
        super().resize(size)

    def _are_explicit(self, groups: slice) -> Array:
        are_few = (self._rows[groups] < 0) & (self._sparse.counts[groups] <= self._most_explicit)
        return are_few & ~self._has_read_registers[groups]

    @property
    def sparse_limit(self) -> int:
        return max(self._most_explicit, (1 << self.precision) // 16)

    def hash_plain(self, array: pa.Array) -> Array:
        if is_text(array.type):
            slices = binary_view(array)
        elif array.type in _WIDTHS:
            numbers = array.cast(_WIDTHS[array.type])
            offsets = np.arange(len(array) + 1, dtype=np.int32) * (numbers.type.bit_width // 8)
            slices = frozen(offsets), fixed_view(numbers, np.uint8)
        else:
            raise SketchError(
                "a PostgresHyperLogLog counts one column of strings, binary, booleans, or integers "
                f"of 16, 32 or 64 bits, not {array.type}; cast it to what your SQL hashes"
            )
        hashes = np.empty(len(array), np.uint64)
        _murmur_3(*slices, hashes)
        return hashes

    def entries_of(self, hashes: Array) -> Array:
        return hashes ^ _SIGN

    def coupons_of(self, entries: Array) -> Array:
        return self.hash_coupons(entries ^ _SIGN)

    def encode(self, block: Block) -> pa.Array:
        log2m, regwidth, _, sparseon = self.modifiers
        explicit_bits = 64 * np.diff(block.entry_starts)
        sparse_bits = (log2m + regwidth) * np.diff(block.starts)
        # The server takes the padding after numbers of under a byte for an empty register 0.
        is_sparse = (sparse_bits < self._full_bits) & (sparseon and log2m + regwidth >= 8)
        cases = [self._are_explicit(block.groups), is_sparse]
        forms = np.select(cases, [np.where(explicit_bits, _EXPLICIT, _EMPTY), _SPARSE], _FULL)
        bits = np.select(cases, [explicit_bits, sparse_bits], self._full_bits)
        offsets = offsets_of(_HEADER + (bits + 7) // 8)
        out = np.zeros(offsets[-1], np.uint8)
        for place, byte in enumerate((forms, *self.modifiers.to_bytes())):
            out[offsets[:-1] + place] = byte
        listed = block.starts, block.cells, block.entry_starts, block.entries
        _write(listed, log2m, regwidth, offsets, out)
        return binary_array(offsets, out)

    def decode(self, sketches: pa.Array, groups: Array) -> None:
        for header in pc.binary_slice(sketches, 0, _HEADER).unique().to_pylist():
            if (theirs := Modifiers.of(header)) != self.modifiers:
                raise SketchError(f"cannot merge an {theirs} into an {self.modifiers}")
        log2m, regwidth, *_ = self.modifiers
        offsets, data = binary_view(sketches)
        forms, bits = data[offsets[:-1]], 8 * (np.diff(offsets) - _HEADER)
        widths = np.array([1, 64, log2m + regwidth, regwidth])[forms - _EMPTY]
        fitting = [bits == 0, bits % 64 == 0, bits % widths < 8, bits == self._full_bits]
        if not np.choose(forms - _EMPTY, fitting).all():
            raise _corrupt()
        starts = offsets_of(bits // widths)
        _unpack(offsets, data, widths, starts, numbers := np.empty(starts[-1], np.uint64))
        owners, kinds = repeated(groups, starts), repeated(forms, starts)
        places = np.arange(len(numbers)) - repeated(starts[:-1], starts)
        is_hash, signed = kinds == _EXPLICIT, numbers.view(np.int64)
        values = (signed & (1 << regwidth) - 1)[~is_hash]
        is_misplaced = (is_hash & (places > 0))[1:] & (signed[1:] <= signed[:-1])
        if is_misplaced.any() or values.max(initial=0) > self.highest:
            raise _corrupt()
        addresses = np.where(kinds == _SPARSE, signed >> regwidth, places)[~is_hash]
        # A register becomes a hash that would give it: its address, and one set bit above that.
        numbers[~is_hash] = addresses | ((values > 0) << (values + log2m - 1))
        is_filled = is_hash | (numbers >> U(log2m) > 0)  # all but the empty registers
        self._has_read_registers[groups[forms >= _SPARSE]] = True
        self._make_dense(groups[np.diff(offsets_of(is_filled)[starts]) > self.sparse_limit])
        self._add(self.entries_of(numbers[is_filled]), owners[is_filled])

    def server_counts(self, histograms: Array) -> Array:
        """Apply Flajolet's estimator, with linear counting and the correction near its ceiling."""
        size, empty = 1 << self.precision, histograms[:, 0]
        alpha = _ALPHAS.get(size, 0.7213 / (1 + 1.079 / size))
        raw = alpha * size * size / (histograms @ 0.5 ** np.arange(MAX_VALUE + 1))
        ceiling = 2.0 ** ((1 << self.modifiers.regwidth) - 2 + self.precision)
        with np.errstate(divide="ignore", invalid="ignore"):
            linear, corrected = size * np.log(size / empty), -ceiling * np.log1p(-raw / ceiling)
        cases = [(empty > 0) & (raw < 2.5 * size), (ceiling / 30 < raw) & (raw < ceiling)]
        return np.select(cases, [linear, corrected], raw)

    def counts_and_bounds(self, confidence: float) -> Estimate:
        found = super().counts_and_bounds(confidence)
        is_explicit = self._are_explicit(slice(self.size))
        return Estimate(*(np.where(is_explicit, self._sparse.counts, part) for part in found))


class PostgresHyperLogLog(ServedSketch):
    """A distinct count whose bytes are a value of postgresql-hll's type `hll`.

    A value hashes as by `hll_hash_text`, `_bytea`, `_boolean`, `_smallint`, `_integer` or
    `_bigint`, as its type says. A Python int is a bigint. Nulls are skipped.

    With a `regwidth` of 6 or 7, `hll_cardinality` of postgresql-hll 2.17 overflows to NaN from
    about 3 × 2 ** log2m values, while our count of the same bytes is right. With one too small for
    the count, the upper bound is 2 ** 62, and where the server gives NaN, we give the uncorrected
    count. If `log2m + regwidth` is under 8, the server misreads its own sparse form, so we write
    the full one.

    Args:
        log2m: From 4 to 17. The relative standard error is 1.04 / sqrt(2 ** log2m).
        regwidth: From 1 to 7: the bits of a register.
        expthresh, sparseon: The other modifiers of the column's type, if it has them.

    Example:
        >>> ss.PostgresHyperLogLog().update(["ann", "bob"]).estimate()
        2.0
    """

    magic = rb"[\x11-\x14]"

    def __init__(
        self, log2m: int = 11, regwidth: int = 5, *, expthresh: int = -1, sparseon: bool = True
    ) -> None:
        expthresh = whole_number("expthresh", expthresh, -1, _MOST_EXPLICIT)
        if expthresh.bit_count() > 1 or sparseon not in (0, 1):
            raise SketchError("expthresh must be -1, 0 or a power of 2, and sparseon true or false")
        sizes = whole_number("log2m", log2m, 4, 17), whole_number("regwidth", regwidth, 1, 7)
        self.modifiers = Modifiers(*sizes, expthresh, bool(sparseon))
        self._start()

    def empty(self) -> Self:
        return type(self)(**self.modifiers._asdict())

    def groups(self) -> PostgresGroups:
        return PostgresGroups(self.modifiers)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read an `hll` of any form, as `hll_send` gives it."""
        modifiers = Modifiers.of(one_blob(data)[0].as_py())
        try:
            sketch = cls(**modifiers._asdict())
        except SketchError as error:
            raise SketchError(f"these bytes are corrupt, or an {modifiers}, but {error}") from None
        return sketch._load(data)

    @classmethod
    def distinct_counts(cls, sketches: pa.Array, confidence: float) -> Estimate:
        kinds = fixed_view(pc.binary_slice(sketches, 1, _HEADER).dictionary_encode().indices, "i4")
        found = np.zeros((3, len(sketches)), np.int64)
        for kind in np.unique(kinds):
            alike = sketches.take(rows := np.flatnonzero(kinds == kind))
            found[:, rows] = cls.from_bytes(alike[0].as_py()).groups().counts_of(alike, confidence)
        return Estimate(*found)
