"""The interface that every sketch implements, which is all that the engine knows about one."""

from __future__ import annotations

import copy
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, grown
from sparksketch.arrow.indexing import look_up
from sparksketch.errors import SketchError
from sparksketch.hashing import convert
from sparksketch.hashing.murmur import GOLDEN
from sparksketch.hashing.objects import Purpose
from sparksketch.hashing.values import Values

_COPY_STEP = np.uint64(0xD1342543DE82EF95)  # odd, and unrelated to GOLDEN
_MENTION_STEP = 0xA0761D6478BD642F  # likewise


@dataclass(frozen=True)
class Origin:
    """Where rows stand in a file: the same on any cluster, so that samples can be too."""

    file: Callable[[], int]  # 64 bits that identify it, found only if a sample asks
    start: int
    rows: Array | None = None  # positions after `start`; None means 0, 1, 2, …
    copies: Array | None = None  # where a join or explode repeats a row, a word for each copy
    mention: int = 0  # where a query reads a file several times, which reading this is

    @property
    def first_token(self) -> Any:
        """The token of the row at `start`. That of each later row is greater by GOLDEN."""
        steps = self.start * int(GOLDEN) + self.mention * _MENTION_STEP
        return np.uint64((self.file() + steps) % 2**64)

    def tokens(self, count: int) -> Array:
        """Return a 64-bit word for each row, which depends on its file and its position."""
        rows = np.arange(count) if self.rows is None else self.rows.astype(np.int64, copy=False)
        tokens = rows.view(np.uint64) * GOLDEN + self.first_token
        return tokens if self.copies is None else tokens + self.copies

    def positions(self, rows: Array) -> Array:
        """Return the positions in the file of the given rows of the batch."""
        return self.start + (rows if self.rows is None else self.rows[rows])

    def select(self, rows: Array) -> Origin:
        """Return the origin of only the given rows of the batch."""
        copies = None if self.copies is None else self.copies[rows]
        return replace(
            self, rows=rows if self.rows is None else look_up(self.rows, rows), copies=copies
        )

    def copied(self, rows: Array, ordinals: Array) -> Origin:
        """Return the origin of rows that may repeat. `ordinals` number a row's copies from 0."""
        origin = self.select(rows)
        copies = ordinals.view(np.uint64) + (0 if origin.copies is None else origin.copies)
        return replace(origin, copies=copies * _COPY_STEP)


@dataclass(frozen=True)
class Batch:
    """A bounded run of rows, as a sketch receives it."""

    values: Values
    weights: Array | None = None  # int64 or float64, finite and not negative
    origin: Origin | None = None
    # Where there are few groups, counts each one's rows, once for all the states that ask.
    group_sizes: Callable[[], Array] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def select(self, rows: Array) -> Batch:
        """Return a batch of only the given rows."""
        weights = None if self.weights is None else self.weights[rows]
        return Batch(self.values.select(rows), weights, self.origin and self.origin.select(rows))

    def condensed(self) -> Batch:
        """Collapse equal rows into weighted ones, where a dictionary makes that cheap."""
        tally = self.values.tally if self.weights is None else None
        return self if tally is None else Batch(tally.entries, tally.counts)


class Estimate(NamedTuple):
    """A count and its bounds; or an array of each."""

    estimate: Any
    lower: Any
    upper: Any


class Ranking(NamedTuple):
    """The best items of many groups, by group and then by rank."""

    groups: Array
    ranks: Array  # from 1
    items: pa.Array
    estimates: Array
    lower: Array
    upper: Array
    guaranteed: Array  # no item left out can have a higher count


class JvmAggregate(NamedTuple):
    """A function of Spark's that builds a sketch's very bytes, from a long or a binary."""

    function: str
    options: tuple[Any, ...]  # its further arguments
    nbytes: int  # the memory that it takes for a group


class GroupStates(ABC):
    """A state for each of many groups, numbered from 0. A sketch's partial is its bytes."""

    size = 0

    def resize(self, size: int) -> None:
        """Add empty groups, up to `size` in all."""
        self.size = size

    @abstractmethod
    def absorb(self, batch: Batch, groups: Array | None) -> None:
        """Add row i to group groups[i] (int32); None puts every row in group 0."""

    @abstractmethod
    def partials(self) -> pa.Array:
        """Return every group's state, in a form that can be sent to another task."""

    @abstractmethod
    def absorb_partials(self, partials: pa.Array, groups: Array) -> None:
        """Merge partials[i] into group groups[i]."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The approximate memory in use, in bytes."""


class Sketch(ABC):
    """A mergeable summary. A subclass supplies the five abstract methods."""

    # What a report shows, and the method of `groups()` that gives it: "distinct" or
    # "served" for `distinct_counts(confidence)`, "top" for `ranking(k)`, "sample" for `sample()`;
    # or "bytes".
    answers: ClassVar[str] = "bytes"
    magic: ClassVar[bytes]  # a pattern for the start of its bytes, if it is in FAMILIES
    weighted: ClassVar[bool] = True
    fractional_weights: ClassVar[bool] = False  # whether its counts can be fractions
    ignores_order: ClassVar[bool] = False  # whether rows in any order give the same bytes
    ignores_repeats: ClassVar[bool] = False  # whether null, or a value it has seen, changes nothing
    compares: ClassVar[bool] = True  # whether values need equality, which maps lack
    purpose: ClassVar[Purpose] = Purpose.COUNT  # how Python values are converted for it

    @abstractmethod
    def empty(self) -> Self:
        """Return a new sketch with the same parameters and no data."""

    @abstractmethod
    def absorb(self, batch: Batch) -> None:
        """Take in a batch. If that raises, the sketch must be left unchanged."""

    @abstractmethod
    def merge(self, other: Self) -> Self:
        """Take in another sketch, in place, and return this one."""

    @abstractmethod
    def to_bytes(self) -> bytes:
        """Serialize the sketch to its stored form, which every later release can read."""

    @classmethod
    @abstractmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read a sketch that `to_bytes` wrote. Corrupt bytes raise SketchError."""

    @property
    def nbytes(self) -> int:
        """The approximate memory in use, in bytes."""
        return len(self.to_bytes())

    def for_group(self) -> Self:
        """Return an empty sketch for one of the many groups that a task builds in turn."""
        return self.empty()

    def groups(self) -> GroupStates:
        """Return empty states that hold a sketch like this one for each of many groups."""
        return SketchList(self.empty())

    def jvm_aggregate(self) -> JvmAggregate | None:
        """Return the Spark function that builds this same sketch, or None if there is none."""
        return None

    @classmethod
    def distinct_counts(cls, sketches: pa.Array, confidence: float) -> Estimate:
        """Estimate each stored sketch's distinct count, with bounds. Most families raise."""
        raise SketchError(f"a {cls.__name__} does not count distinct values")

    def add(self, value: Any, weight: float | None = None) -> Self:
        """Take in one value; a tuple is a row of several columns. `update` is far faster."""
        weights = self._weights(None if weight is None else [weight])
        self.absorb(Batch(convert.one_value(value, self.purpose), weights))
        return self

    def update(self, values: Iterable[Any], weights: Any = None) -> Self:
        """Take in many values, and return this sketch. On an error, none of them counts.

        Args:
            values: Arrow, NumPy or pandas data, or any iterable. A tuple is a row of columns.
            weights: One for each value: finite, and not negative.
        """
        batches = _batches(values, self._weights(weights), self.purpose)
        head = list(islice(batches, 2))
        before = copy.deepcopy(self.__dict__) if len(head) > 1 else self.__dict__
        try:
            for batch in chain(head, batches):
                self.absorb(batch)
        except Exception:
            self.__dict__ = before
            raise
        return self

    def fold(self, values: Iterable[Any]) -> Iterator[Self]:
        """Yield one new sketch of the values, for `mapPartitions`. This one is not changed."""
        yield self.empty().update(values)

    def of(self, column: Any, *, weight: Any = None, where: Any = None) -> Aggregation:
        """Request this sketch of a column, for `summarize`, `aggregate` or `aggregate_by`.

        Args:
            column: A name, a Column, or a list of them.
            weight: A numeric column, for a sketch that takes weights.
            where: A SQL predicate or a Column. Only this sketch is limited to the rows that pass.
        """
        if weight is not None:
            self._weights([])
        return Aggregation(self.empty(), column, weight, where)

    def _weights(self, weights: Any) -> Array | None:
        if weights is not None and not self.weighted:
            raise SketchError(f"{type(self).__name__} takes no weights")
        return None if weights is None else convert.weights_from(weights)


def _batches(values: Iterable[Any], weights: Array | None, purpose: Purpose) -> Iterator[Batch]:
    count = 0
    for run, positions in convert.runs(values, purpose):
        count += len(run)
        if weights is not None and positions[-1] >= len(weights):
            raise SketchError(f"there are more values than weights ({len(weights):,})")
        yield Batch(run, None if weights is None else weights[positions])
    if weights is not None and count != len(weights):
        raise SketchError(f"there are {count:,} values but {len(weights):,} weights")


@dataclass(frozen=True)
class Aggregation:
    """What `Sketch.of` gives: an empty sketch, and the columns to fill it from."""

    sketch: Sketch
    column: Any
    weight: Any = None
    where: Any = None


G = TypeVar("G", bound=GroupStates)
FIRST_GROUP = np.zeros(1, np.int32)


def one_blob(data: bytes) -> pa.Array:
    """Wrap a sketch's bytes as a large_binary array of one row."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise SketchError(f"expected a sketch's bytes, not {type(data).__name__}")
    buffers = [None, pa.py_buffer(np.array([0, len(data)])), pa.py_buffer(bytes(data))]
    return pa.Array.from_buffers(pa.large_binary(), 1, buffers)


class SingleGroup(Sketch, Generic[G]):
    """A sketch whose algorithm lives in its `groups()`, so that one and many share the code."""

    @abstractmethod
    def groups(self) -> G: ...

    def _start(self) -> None:
        self.state = self.groups()
        self.state.resize(1)

    def absorb(self, batch: Batch) -> None:
        self.state.absorb(batch, None)

    def merge(self, other: Self) -> Self:
        require_alike(self, other)
        self.state.absorb_partials(other.state.partials(), FIRST_GROUP)
        return self

    def to_bytes(self) -> bytes:
        return self.state.partials()[0].as_py()

    def _load(self, data: bytes) -> Self:
        self.state.absorb_partials(one_blob(data), FIRST_GROUP)
        return self

    @property
    def nbytes(self) -> int:
        return self.state.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_bytes, (self.to_bytes(),)


def require_alike(sketch: Sketch, other: object) -> None:
    """Raise unless the other is a sketch of the same family."""
    if not isinstance(other, type(sketch)):
        raise SketchError(f"cannot merge a {type(other).__name__} into a {type(sketch).__name__}")


class SketchList(GroupStates):
    """Groups for any sketch: an object each, and a Python call for each group in a batch."""

    def __init__(self, template: Sketch) -> None:
        self.template = template
        self.sketches: list[Sketch] = []
        self._sizes = np.zeros(0, np.int64)

    def resize(self, size: int) -> None:
        self.sketches += [self.template.empty() for _ in range(size - self.size)]
        self._sizes = grown(self._sizes, size, 0)
        self.size = size

    def absorb(self, batch: Batch, groups: Array | None) -> None:
        if groups is None:
            self.sketches[0].absorb(batch)
            return
        order = np.argsort(groups, kind="stable")
        present, starts = np.unique(groups[order], return_index=True)
        for group, rows in zip(present, np.split(order, starts[1:]), strict=True):
            self.sketches[group].absorb(batch.select(rows))
            self._sizes[group] = self.sketches[group].nbytes

    def absorb_partials(self, sketches: pa.Array, groups: Array) -> None:
        for group, data in zip(groups, sketches.to_pylist(), strict=True):
            merged = self.sketches[group].merge(self.template.from_bytes(data))
            self._sizes[group] = merged.nbytes

    def partials(self) -> pa.Array:
        return pa.array([sketch.to_bytes() for sketch in self.sketches], pa.large_binary())

    @property
    def nbytes(self) -> int:
        return int(self._sizes.sum()) + 2048 * self.size


def task_number() -> int:
    """Return the number of this task's partition plus one, or 0 outside a Spark task."""
    module = sys.modules.get("pyspark.taskcontext")
    context = module and module.TaskContext.get()
    return context.partitionId() + 1 if context else 0
