"""Parquet's encodings of flat values (Encodings.md in github.com/apache/parquet-format).

These kernels read bytes from files, so unlike the others they check every length themselves.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from sparksketch.arrow.addresses import address_of, move_bytes
from sparksketch.arrow.buffers import Array, frozen
from sparksketch.arrow.compilation import inlined, kernel, load_word, read_u32, store_word
from sparksketch.arrow.slices import Run
from sparksketch.hashing.murmur import U
from sparksketch.parquet.pages import DATA_PAGE, RLE, Contents, Page, require, varint

_JULIAN_1970, _DAY_MICROSECONDS = 2_440_588, 86_400_000_000
# The state of a page's levels or values. The last four are for runs; _VALUE is -1 in a packed one.
_AT, _END, _WIDTH, _LEFT, _VALUE, _BIT = range(6)
_PAIRED_WIDTH = 28  # the widest numbers of which any two lie in one word


@inlined
def _unpack(data: Array, bit: int, width: int, out: Array, first: int, end: int) -> None:
    """Fill out[first:end] with the numbers of `width` bits that start at this bit of the data."""
    mask = U((1 << width) - 1)
    while first < end:
        if bit & 7 == 0 and width <= _PAIRED_WIDTH and end - first >= 8:
            for group in range((end - first) >> 3):  # of eight, which take `width` bytes
                for pair in range(4):
                    skipped = 2 * pair * width
                    word = load_word(data, (bit >> 3) + group * width + (skipped >> 3))
                    word >>= U(skipped & 7)
                    both = word & mask | (word >> U(width) & mask) << U(32)
                    store_word(out, first + 8 * group + 2 * pair, both)
            whole = (end - first) & -8
        else:
            out[U(first)], whole = load_word(data, bit >> 3) >> U(bit & 7) & mask, 1
        first, bit = first + whole, bit + whole * width


@kernel
def _decode_runs(data: Array, states: Array, bounds: Array, out: Array) -> int:
    """Decode page i's next runs into out[bounds[i]:bounds[i + 1]]. Return how far that got."""
    for page in range(len(states)):
        state, done, wanted = states[page], bounds[page], bounds[page + 1]
        at, end, width = state[_AT], state[_END], state[_WIDTH]
        left, value, bit = state[_LEFT], state[_VALUE], state[_BIT]
        while done < wanted:
            if left == 0:
                header, at = varint(data, at)
                if at > end or not 2 <= header < 1 << 32:
                    return int(done)
                left, value, bit = header >> 1, -1, 8 * at
                if header & 1:  # so many groups of eight. Some writers cut the last one short
                    at, left = at + left * width, 8 * left
                    if at > end:
                        left = (8 * end - bit) // width if at < end + width else 0
                else:
                    size = (width + 7) >> 3
                    value, at = read_u32(data, at) & (1 << 8 * size) - 1, at + size
                    left *= at <= end
                if left == 0:
                    return int(done)
            count = left if left < wanted - done else wanted - done
            if value >= 0:
                for i in range(count):
                    out[U(done + i)] = value
            else:
                _unpack(data, bit, width, out, done, done + count)
            done, left, bit = done + count, left - count, bit + count * width
        state[_AT], state[_LEFT], state[_VALUE], state[_BIT] = at, left, value, bit
    return int(bounds[len(states)])


@kernel
def _find_values(data: Array, pages: Array, levels: Array, values: Array) -> int:
    """Set up each page's states. Return how many pages may have nulls, or -1 if one is unsound.

    A row of `pages` has a page's start, end and rows; the bytes of its levels, which is 0 if it has
    none and -1 if it states them itself; and whether it has codes. The states come in as zeros.
    """
    with_nulls = 0
    for i in range(len(pages)):
        at, end, rows, size = pages[i, 0], pages[i, 1], pages[i, 2], pages[i, 3]
        if size < 0:
            size, at = read_u32(data, at), at + 4
        if at + size > end:
            return -1
        run, after = varint(data, at)
        if pages[i, 3] == 0 or (run == 2 * rows and after < at + size and data[after] == 1):
            levels[i, _LEFT], levels[i, _VALUE] = rows, 1
        else:
            levels[i, _AT], levels[i, _END], levels[i, _WIDTH] = at, at + size, 1
            with_nulls += 1
        at += size
        if pages[i, 4] and at < end:
            values[i, _WIDTH], at = data[at], at + 1
            if values[i, _WIDTH] > 32:
                return -1
        values[i, _AT], values[i, _END] = at, end
    return with_nulls


@kernel
def _copy_numbers(data: Array, states: Array, bounds: Array, width: int, out: Array) -> bool:
    for page in range(len(states)):
        at, size = states[page, _AT], (bounds[page + 1] - bounds[page]) * width
        if at + size > states[page, _END]:
            return False
        move_bytes(address_of(out) + bounds[page] * width, address_of(data) + at, size)
        states[page, _AT] = at + size
    return True


@inlined
def _note_string(data: Array, at: int, last: int, starts: Array, ends: Array, number: int) -> int:
    """Note where the string at this position lies, and return its end, or `last + 1` past it."""
    end = at + 4 + read_u32(data, at)
    starts[U(number)], ends[U(number)] = at + 4, end
    return last + 1 if end > last else end


@inlined
def _unfinished(done: Array, bounds: Array, after: Any) -> Any:
    """Return the first later page that has strings left to find, or else the same page."""
    for page in range(after + 1, len(done)):
        if done[page] < bounds[page + 1]:
            return page
    return after


@kernel
def _find_strings(
    data: Array, states: Array, bounds: Array, done: Array, starts: Array, ends: Array
) -> bool:
    """Find page i's next strings, numbered from done[i] up to bounds[i + 1].

    Each length says where the next one is, so four pages are walked at once to hide the waits. With
    fewer left, one is walked twice over.
    """
    while True:
        a = _unfinished(done, bounds, np.int64(-1))
        if a < 0:
            return True
        b = _unfinished(done, bounds, a)
        c = _unfinished(done, bounds, b)
        d = _unfinished(done, bounds, c)
        count = bounds[a + 1] - done[a]
        for page in (b, c, d):
            count = (
                bounds[page + 1] - done[page] if bounds[page + 1] - done[page] < count else count
            )
        at_a, at_b, at_c, at_d = states[a, _AT], states[b, _AT], states[c, _AT], states[d, _AT]
        n_a, n_b, n_c, n_d, last = done[a], done[b], done[c], done[d], states[d, _END]
        for i in range(count):
            at_a = _note_string(data, at_a, last, starts, ends, n_a + i)
            at_b = _note_string(data, at_b, last, starts, ends, n_b + i)
            at_c = _note_string(data, at_c, last, starts, ends, n_c + i)
            at_d = _note_string(data, at_d, last, starts, ends, n_d + i)
        for page, at, number in ((a, at_a, n_a), (b, at_b, n_b), (c, at_c, n_c), (d, at_d, n_d)):
            if at > states[page, _END]:
                return False
            states[page, _AT], done[page] = at, number + count


@kernel
def _count_present(levels: Array, before: Array) -> None:
    total = before[0] = 0
    for i in range(len(levels)):
        total += levels[i]
        before[i + 1] = total


class Step(NamedTuple):
    """Some wanted rows among the next rows of open pages."""

    bounds: Array  # how many of all those rows' values come before each page, and in all
    picks: Array | None  # the numbers of the wanted ones among those values, or None for all
    valid: Array | None  # which wanted rows are not null, or None for all
    size: int  # how many values are wanted


class OpenPages:
    """Some consecutive data pages of one encoding, and how far they have been decoded.

    Call `step`, and then one of the methods that take its values.
    """

    def __init__(self, pages: Sequence[Page], contents: Contents, nullable: bool) -> None:
        self._data, starts = contents
        table = []
        for page, start, end in zip(pages, starts, starts[1:], strict=False):
            size = -nullable if page.kind == DATA_PAGE else page.level_bytes - page.repetition_bytes
            require(size or not nullable, "it has no levels")
            require(size >= 0 or page.level_encoding == RLE, "its levels are in an old encoding")
            skipped = 0 if nullable else size
            table.append((start + skipped, end, page.values, size - skipped, page.is_coded))
        self._levels, self._values = np.zeros((2, len(pages), 6), np.int64)
        with_nulls = _find_values(self._data, np.array(table), self._levels, self._values)
        require(with_nulls >= 0, "its levels do not fit, or its codes are too wide")
        self._has_nulls = with_nulls > 0
        self._firsts = np.array([0, *accumulate(page.values for page in pages)])
        self.row = 0

    def _bounds(self, count: int) -> Array:
        return np.minimum(np.maximum(self._firsts - self.row, 0), count)

    def step(self, count: int, rows: Array | None) -> Step:
        """Move past `count` rows, of which these ascending ones are wanted, or all."""
        bounds, valid = self._bounds(count), None
        self.row += count
        if self._has_nulls:
            levels, before = np.empty(count, np.uint32), np.empty(count + 1, np.int64)
            self._runs(self._levels, bounds, levels, limit=2)
            _count_present(levels, before)
            bounds, valid = before[bounds], (levels if rows is None else levels[rows]).astype(bool)
            rows = None if rows is None else before[rows.compress(valid)]
        return Step(bounds, rows, valid, int(bounds[-1]) if rows is None else len(rows))

    def _runs(self, states: Array, bounds: Array, out: Array, limit: int) -> None:
        done = _decode_runs(self._data, states, bounds, out)
        require(done == len(out), "it has too few levels or codes")
        require(not done or out.max() < limit, "a level or code is out of range")

    def numbers(self, step: Step, out: Array, entries: int | None = None) -> None:
        """Put a step's wanted values in `out`: codes for so many entries, or else plain numbers."""
        every = out if step.picks is None else np.empty(step.bounds[-1], out.dtype)
        if entries is not None:
            self._runs(self._values, step.bounds, every, entries)
        else:
            arguments = self._data, self._values, step.bounds, every.itemsize, every.view(np.uint8)
            require(_copy_numbers(*arguments), "it has too few values")
        if step.picks is not None and step.size:
            every.take(step.picks, out=out, mode="clip")

    def strings(self, step: Step) -> Run:
        """Find the strings of a step's wanted rows. That of a null is empty."""
        require(len(self._data) < 2**31, "it has more than 2 GB of text")
        # Each comes after one zero, for `spread`.
        places = np.empty((2, step.bounds[-1] + 1), np.int32)
        starts, ends, done = places[0, 1:], places[1, 1:], step.bounds[:-1].copy()
        is_sound = _find_strings(self._data, self._values, step.bounds, done, starts, ends)
        require(is_sound, "a string runs past its end")
        if step.picks is not None:
            places = places.take(np.append(0, step.picks + 1), axis=1)
        starts, ends = places[:, 1:]
        if step.valid is not None and step.size < len(step.valid):
            starts, ends = (spread(part, step.valid) * step.valid for part in places)
        return Run(frozen(starts), frozen(ends), self._data)

    @property
    def rows_left_in_page(self) -> int:
        """How many rows there are from here to the end of the current page."""
        return int(self._firsts[self._firsts.searchsorted(self.row, "right")]) - self.row

    def coming_codes(self, most: int) -> Array:
        """Return up to `most` next codes, unchecked, without moving. The last may be padding."""
        bounds, out = self._bounds(most), np.empty(most, np.uint32)
        return frozen(out[: _decode_runs(self._data, self._values.copy(), bounds, out)])


@kernel
def _spread(values: Array, valid: Array, out: Array) -> None:
    taken: Any = 0
    for i in range(len(valid)):
        taken += valid[i]
        out[i] = values[U(taken)]


def spread(values: Array, valid: Array) -> Array:
    """Give each valid row the next of values[1:], and each other row the one before."""
    out, bits = np.empty(len(valid), values.dtype), f"i{values.itemsize}"
    _spread(values.view(bits), valid, out.view(bits))
    return out


@kernel
def _int96_micros(data: Array, out: Array) -> bool:
    in_range = True
    for i in range(1, len(out)):
        micros, day = load_word(data, 12 * i) // np.uint64(1000), read_u32(data, 12 * i + 8)
        in_range &= (micros < np.uint64(_DAY_MICROSECONDS)) & (day > 0) & (day < 1 << 26)
        out[i] = (day - _JULIAN_1970) * _DAY_MICROSECONDS + np.int64(micros)
    return in_range


def int96_micros(data: Array) -> Array:
    """Convert INT96 (nanoseconds in the day, then Julian day) to microseconds since 1970.

    The first value is only a place holder, and gives 0.
    """
    out = np.zeros(len(data) // 12, np.int64)
    require(_int96_micros(data, out), "an INT96 timestamp is out of range")
    return out
