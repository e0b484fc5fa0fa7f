"""Decompressing Snappy, four pages at a time.

The format is that of format_description.txt in github.com/google/snappy. A page is a chain of
elements, each of which is either literal bytes or a copy of earlier output. One element must be
read to find the next, which leaves most of a core idle. Taking turns among four pages fills it.

The bytes are untrusted. Nothing is read outside a page's input and output, or written outside its
output: `_quick_step` runs only while both have room to spare, and `_careful_steps` checks it all.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparksketch.arrow.addresses import (
    address_of,
    byte_at,
    int_at,
    move_16,
    move_64,
    move_byte,
    rarely,
    short_at,
)
from sparksketch.arrow.buffers import Array, frozen
from sparksketch.arrow.compilation import inlined, is_stored, kernel

AT_ONCE = 4
_INPUT, _INPUT_END, _OUTPUT, _OUTPUT_START, _OUTPUT_END = range(5)  # a page's state, as addresses
_LITERAL, _NEAR_COPY, _COPY, _FAR_COPY = range(4)  # the low two bits of an element's first byte
_SHORT = 16  # bytes, which one instruction moves
# A quick step advances at most 80 bytes in the input or the output, and touches at most 144.
_STRIDE, _MARGIN = 80, 64
_NOT_SHORT = 1 << 30
# Where each row of _TAGS starts, in bytes.
_SKIPPED, _LITERAL_LENGTH, _COPY_LENGTH, _OFFSET_MASK, _OFFSET_TOP = (4 * 256 * i for i in range(5))


def _tag_table() -> Array:
    """Tabulate what each first byte means to a quick step, with a row for each of those fields."""
    tags = np.arange(256)
    kinds, lengths = tags & 3, (tags >> 2) + 1
    is_near = kinds == _NEAR_COPY
    literals = lengths * ((kinds == _LITERAL) & (lengths <= _SHORT))
    is_short = (kinds == _COPY) & (lengths <= _SHORT)
    copies = np.select([is_near, is_short], [4 + (tags >> 2 & 7), lengths], _NOT_SHORT)
    masks = np.select([is_near, kinds == _COPY], [0xFF, 0xFFFF])
    rows = literals + (literals > 0), literals, copies, masks, is_near * (tags >> 5 << 8)
    return frozen(np.array(rows, np.uint32))


_TAGS = _tag_table()


@inlined
def _quick_step(tags: int, at: int, to: int, start: int) -> tuple[int, int, bool]:
    """Decode a short literal if one is next, and then another element, with no branch if short.

    Return the next addresses in the input and the output, and whether it got past that element.
    """
    row = tags + 4 * byte_at(at)
    move_16(to, at + 1)
    at, to = at + int_at(row + _SKIPPED), to + int_at(row + _LITERAL_LENGTH)
    tag = byte_at(at)
    row = tags + 4 * tag
    length = int_at(row + _COPY_LENGTH)
    offset = short_at(at + 1) & int_at(row + _OFFSET_MASK) | int_at(row + _OFFSET_TOP)
    source = to - offset
    if not (rarely(offset < length) or rarely(source < start)):
        move_16(to, source)
        return at + 1 + (tag & 3), to + length, True
    if length == _NOT_SHORT:
        length = (tag >> 2) + 1
    if tag & 3 == _LITERAL and length <= 60:
        move_64(to, at + 1)
        return at + 1 + length, to + length, True
    if offset == 0 or source < start:  # a long literal, a far copy, or damage
        return at, to, False
    end = to + length
    while to < end:  # the copy may overlap its own output, whose pattern doubles each time
        move_64(to, source)
        to += to - source
    return at + 1 + (tag & 3), end, True


@kernel
def _careful_steps(page: Array, most: int) -> bool:
    """Decode up to `most` elements of any kind, and say whether they were sound."""
    at, end, to = page[_INPUT], page[_INPUT_END], page[_OUTPUT]
    while at < end and most:
        tag, number = byte_at(at), 0
        kind, length = tag & 3, (tag >> 2) + 1
        digits = 4 if kind == _FAR_COPY else kind  # the bytes of the number after the tag
        if kind == _LITERAL and length > 60:
            digits = length - 60
        if digits >= end - at:
            return False
        for digit in range(digits):
            number |= byte_at(at + 1 + digit) << 8 * digit
        at += 1 + digits
        if kind == _LITERAL:
            source, length = at, number + 1 if digits else length
            at += length
        else:
            if kind == _NEAR_COPY:
                length, number = 4 + (tag >> 2 & 7), tag >> 5 << 8 | number
            source = to - number
            if number == 0 or source < page[_OUTPUT_START]:
                return False
        if at > end or length > page[_OUTPUT_END] - to:
            return False
        whole = length & -64 if kind == _LITERAL else 0
        for done in range(0, whole, 64):
            move_64(to + done, source + done)
        for done in range(whole, length):
            move_byte(to + done, source + done)
        to, most = to + length, most - 1
    page[_INPUT], page[_OUTPUT] = at, to
    return True


@inlined
def _quick_steps_left(page: Array) -> int:
    unread, unwritten = page[_INPUT_END] - page[_INPUT], page[_OUTPUT_END] - page[_OUTPUT]
    return int(((unread if unread < unwritten else unwritten) - _MARGIN) // _STRIDE)


@kernel
def _decode(table: Array, pages: Array, lanes: Array) -> bool:
    """Decode all the pages, and say whether each was sound and just filled its output.

    Each lane takes the next page when it has finished one. Once a lane is idle, the
    remaining pages are finished one by one.
    """
    tags, taken = address_of(table), 0
    lanes[:] = -1
    while True:
        steps, busy = _NOT_SHORT, -1
        for lane in range(AT_ONCE):
            while lanes[lane] < 0 or _quick_steps_left(pages[lanes[lane]]) <= 0:
                if lanes[lane] >= 0:
                    page = pages[lanes[lane]]
                    if not _careful_steps(page, -1) or page[_OUTPUT] != page[_OUTPUT_END]:
                        return False
                lanes[lane] = taken if taken < len(pages) else -1
                if lanes[lane] < 0:
                    break
                taken += 1
            if lanes[lane] >= 0:
                busy, left = lanes[lane], _quick_steps_left(pages[lanes[lane]])
                steps = left if left < steps else steps
        if busy < 0:
            return True
        if lanes[0] < 0 or lanes[1] < 0 or lanes[2] < 0 or lanes[3] < 0:
            stuck = _steps_of_one(tags, pages[busy], _quick_steps_left(pages[busy]))
            stuck = busy if stuck else -1
        else:
            a, b, c, d = pages[lanes[0]], pages[lanes[1]], pages[lanes[2]], pages[lanes[3]]
            stuck = _steps_of_four(tags, a, b, c, d, steps)
            stuck = lanes[stuck] if stuck >= 0 else -1
        if stuck >= 0 and not _careful_steps(pages[stuck], 1):
            return False


@inlined
def _steps_of_one(tags: int, page: Array, steps: int) -> int:
    """Take quick steps in a page. Return 1 if one met an element that needs care, and else 0."""
    at, to, start, moved = page[_INPUT], page[_OUTPUT], page[_OUTPUT_START], True
    while moved and steps:
        at, to, moved = _quick_step(tags, at, to, start)
        steps -= 1
    page[_INPUT], page[_OUTPUT] = at, to
    return 0 if moved else 1


@inlined
def _steps_of_four(tags: int, a: Array, b: Array, c: Array, d: Array, steps: int) -> int:
    """Take quick steps in each page in turn. Return which met an element that needs care, or -1."""
    at_a, at_b, at_c, at_d = a[_INPUT], b[_INPUT], c[_INPUT], d[_INPUT]
    to_a, to_b, to_c, to_d = a[_OUTPUT], b[_OUTPUT], c[_OUTPUT], d[_OUTPUT]
    starts = a[_OUTPUT_START], b[_OUTPUT_START], c[_OUTPUT_START], d[_OUTPUT_START]
    stuck = -1
    for _ in range(steps):
        at_a, to_a, moved = _quick_step(tags, at_a, to_a, starts[0])
        if not moved:
            stuck = 0
            break
        at_b, to_b, moved = _quick_step(tags, at_b, to_b, starts[1])
        if not moved:
            stuck = 1
            break
        at_c, to_c, moved = _quick_step(tags, at_c, to_c, starts[2])
        if not moved:
            stuck = 2
            break
        at_d, to_d, moved = _quick_step(tags, at_d, to_d, starts[3])
        if not moved:
            stuck = 3
            break
    a[_INPUT], b[_INPUT], c[_INPUT], d[_INPUT] = at_a, at_b, at_c, at_d
    a[_OUTPUT], b[_OUTPUT], c[_OUTPUT], d[_OUTPUT] = to_a, to_b, to_c, to_d
    return stuck


class Job(NamedTuple):
    """The addresses of a page's elements, after its leading size, and of room for its bytes."""

    input: int
    input_end: int
    output: int
    output_end: int


def decompress(jobs: Sequence[Job]) -> bool:
    """Decode each page, and say whether all were sound. The caller keeps their memory alive."""
    rows = [(at, end, to, to, last) for at, end, to, last in jobs]
    pages = np.array(rows, np.int64).reshape(-1, 5)
    return bool(_decode(_TAGS, pages, np.empty(AT_ONCE, np.int64)))


def is_compiled() -> bool:
    """Say whether the decoder can be loaded, and need not be compiled."""
    return is_stored(_decode, _TAGS, np.empty((0, 5), np.int64), np.empty(0, np.int64))
