"""Compiled kernels: how they are declared, and the low-level helpers that they call.

Kernels check no bounds. Whatever calls one with stored bytes validates them first.

Numba compiles its own `min`, `max`, `np.zeros` and array methods anew inside each kernel, at up to
half a second each. So the kernels that every first call needs do without them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from sparksketch.arrow.buffers import Array
from sparksketch.arrow.kernel_cache import KernelCache

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function a Numba kernel, compiled on first use and stored by `kernel_cache`."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    if numba.config.DISABLE_JIT:
        return compiled
    compiled._cache = cache = KernelCache(compiled)
    compiled.compile = cache.one_at_a_time(compiled.compile)
    return compiled


def is_stored(compiled: Any, *arguments: Any) -> bool:
    """Say whether a kernel is already compiled on disk for arguments of these types."""
    return numba.config.DISABLE_JIT or compiled._cache.has(tuple(map(numba.typeof, arguments)))


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a small helper that only kernels call. It counts no references, so cannot allocate."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)


def _pointer(context: Any, builder: Any, kind: Any, *place: Any, bits: int) -> Any:
    """Emit a pointer to an integer of `bits` bits at any position of a byte array."""
    array, at = place
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), ir.IntType(bits).as_pointer())


@intrinsic
def _load_word(_: Any, data: Any, position: Any) -> Any:
    """Read the 8 bytes at any position of a byte array as a uint64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, data, *arguments, bits=64), align=1)

    return numba.uint64(data, numba.int64), generate


@intrinsic
def _load_u32(_: Any, data: Any, position: Any) -> Any:
    """Read the 4 bytes at any position of a byte array as an unsigned number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = builder.load(_pointer(context, builder, data, *arguments, bits=32), align=1)
        return builder.zext(number, ir.IntType(64))

    return numba.int64(data, numba.int64), generate


@intrinsic
def _store_u32(_: Any, data: Any, position: Any, number: Any) -> Any:
    """Write a number as 4 bytes at any position of a byte array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = _pointer(context, builder, data, *arguments[:2], bits=32)
        builder.store(builder.trunc(arguments[2], ir.IntType(32)), place, align=1)
        return context.get_dummy_value()

    return numba.void(data, numba.int64, numba.int64), generate


@intrinsic
def _store_word(_: Any, data: Any, position: Any, word: Any) -> Any:
    """Write a uint64 as 8 bytes at any position of a byte array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = _pointer(context, builder, data, *arguments[:2], bits=64)
        builder.store(arguments[2], place, align=1)
        return context.get_dummy_value()

    return numba.void(data, numba.int64, numba.uint64), generate


@intrinsic
def _copy_16_bytes(_: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
    """Copy 16 bytes from any position of one byte array to any position of another."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = builder.load(_pointer(context, builder, source, *arguments[2:], bits=128), align=1)
        builder.store(data, _pointer(context, builder, target, *arguments[:2], bits=128), align=1)
        return context.get_dummy_value()

    return numba.void(target, numba.int64, source, numba.int64), generate


@intrinsic
def _leading_zeros(_: Any, word: Any) -> Any:
    """Count the zero bits above a uint64's highest set bit."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], context.get_constant(numba.boolean, False))

    return numba.int64(numba.uint64), generate


@intrinsic
def _trailing_zeros(_: Any, word: Any) -> Any:
    """Count the zero bits below a uint64's lowest set bit."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(numba.boolean, False))

    return numba.int64(numba.uint64), generate


@intrinsic
def _prefetch(_: Any, array: Any, row: Any) -> Any:
    """Start bringing a row of an array into the cache. It is harmless for any row."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        fields = context.make_array(signature.args[0])(context, builder, arguments[0])
        offset = builder.mul(arguments[1], builder.extract_value(fields.strides, 0))
        address = builder.gep(builder.bitcast(fields.data, cgutils.voidptr_t), [offset])
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # to read, into every cache, data
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        builder.call(hint, [address, *flags])
        return context.get_dummy_value()

    return numba.void(array, numba.int64), generate


prefetch: Callable[[Array, Any], None] = _prefetch
load_word: Callable[[Array, int], Any] = _load_word
store_word: Callable[[Array, int, Any], None] = _store_word
read_u32: Callable[[Array, int], int] = _load_u32
write_u32: Callable[[Array, int, Any], None] = _store_u32
copy_16_bytes: Callable[[Array, int, Array, int], None] = _copy_16_bytes
leading_zeros: Callable[[Any], int] = _leading_zeros
trailing_zeros: Callable[[Any], int] = _trailing_zeros
