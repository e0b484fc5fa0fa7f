"""Any sketch from its bytes, and the merge of any two."""

from __future__ import annotations

from typing import TypeVar

from sparksketch.errors import SketchError
from sparksketch.sketches.hll import HyperLogLog
from sparksketch.sketches.protocol import Sketch

S = TypeVar("S", bound=Sketch)


def from_bytes(data: bytes) -> Sketch:
    """The sketch that `to_bytes` wrote. Corrupt bytes raise SketchError; no code in them runs."""
    return HyperLogLog.from_bytes(data)


def merge(first: S, second: S) -> S:
    """A new sketch of both, for `treeReduce` and `functools.reduce`. Neither is changed."""
    if not isinstance(first, Sketch):
        raise SketchError(f"expected a sketch, not {type(first).__name__}")
    return first.from_bytes(first.to_bytes()).merge(second)
