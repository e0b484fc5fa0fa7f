"""Reading and writing memory by its address, for kernels that are short of registers.

An index needs its array's address in a second register. Nothing here checks any bound, or keeps an
array alive, so use these only on a kernel's own arguments.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from sparksketch.arrow.buffers import Array

_LONG = ir.IntType(64)


@intrinsic
def _address_of(_: Any, array: Any) -> Any:
    """Return the address of an array's first element."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, *arguments).data, _LONG)

    return numba.int64(array), generate


def _reading(size: int) -> Any:
    """Make a function that reads so many bytes at an address, as an unsigned number."""

    def read(_: Any, address: Any) -> Any:
        """Read the unsigned number at an address."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = builder.inttoptr(arguments[0], ir.IntType(8 * size).as_pointer())
            return builder.zext(builder.load(pointer, align=1), _LONG)

        return numba.int64(numba.int64), generate

    return intrinsic(read)


def _moving(size: int) -> Any:
    """Make a function that copies so many bytes. It reads them all before it writes any."""

    def move(_: Any, target: Any, source: Any) -> Any:
        """Copy a fixed number of bytes from one address to another."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            kind = ir.VectorType(ir.IntType(8), size).as_pointer()
            to, start = (builder.inttoptr(address, kind) for address in arguments)
            builder.store(builder.load(start, align=1), to, align=1)
            return context.get_dummy_value()

        return numba.void(numba.int64, numba.int64), generate

    return intrinsic(move)


@intrinsic
def _move_bytes(_: Any, target: Any, source: Any, size: Any) -> Any:
    """Copy any number of bytes, to a place that does not overlap them."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, start = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, to, start, arguments[2], 1)
        return context.get_dummy_value()

    return numba.void(numba.int64, numba.int64, numba.int64), generate


@intrinsic
def _rarely(_: Any, condition: Any) -> Any:
    """Return a condition, and tell the compiler that it is nearly always false."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(cgutils.bool_t, [cgutils.bool_t] * 2)
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.expect.i1")
        return builder.call(hint, [*arguments, cgutils.false_bit])

    return numba.boolean(numba.boolean), generate


address_of: Callable[[Array], int] = _address_of
byte_at: Callable[[int], int] = _reading(1)
short_at: Callable[[int], int] = _reading(2)
int_at: Callable[[int], int] = _reading(4)
move_byte: Callable[[int, int], None] = _moving(1)
move_16: Callable[[int, int], None] = _moving(16)
move_64: Callable[[int, int], None] = _moving(64)
move_bytes: Callable[[int, int, int], None] = _move_bytes
rarely: Callable[[Any], bool] = _rarely
