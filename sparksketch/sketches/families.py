"""Any sketch from its bytes, and the merge of any two."""

from __future__ import annotations

from typing import TypeVar

from sparksketch.errors import SketchError
from sparksketch.sketches.count_min import CountMin
from sparksketch.sketches.count_min_top_k import CountMinTopK
from sparksketch.sketches.hll import HyperLogLog
from sparksketch.sketches.hll import format as hll_format
from sparksketch.sketches.protocol import Sketch
from sparksketch.sketches.records import Family, corrupt, family_of
from sparksketch.sketches.reservoir import Reservoir
from sparksketch.sketches.top_k import TopK

S = TypeVar("S", bound=Sketch)

_CLASSES: dict[Family, type[Sketch]] = {
    Family.CountMin: CountMin,
    Family.TopK: TopK,
    Family.CountMinTopK: CountMinTopK,
    Family.Reservoir: Reservoir,
}


def class_of(data: bytes) -> type[Sketch]:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise SketchError(f"expected a sketch's bytes, not {type(data).__name__}")
    if len(data) > 2 and data[2] == hll_format.FAMILY:
        return HyperLogLog
    if found := _CLASSES.get(family_of(data)):
        return found
    raise corrupt()


def from_bytes(data: bytes) -> Sketch:
    """The sketch that `to_bytes` wrote. Corrupt bytes raise SketchError; no code in them runs."""
    return class_of(data).from_bytes(data)


def merge(first: S, second: S) -> S:
    """A new sketch of both, for `treeReduce` and `functools.reduce`. Neither is changed."""
    if not isinstance(first, Sketch):
        raise SketchError(f"expected a sketch, not {type(first).__name__}")
    return first.from_bytes(first.to_bytes()).merge(second)
