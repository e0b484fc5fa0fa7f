"""A scan: which Parquet files, which columns, and how the work is cut into tasks."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, NamedTuple

import pyarrow as pa

from sparksketch.errors import Unscannable
from sparksketch.expressions.record import Range
from sparksketch.expressions.steps import Keep, Step
from sparksketch.expressions.tree import Expression, fields_of
from sparksketch.parquet.deletions import Deletion, DeletionReader
from sparksketch.parquet.mapping import TableColumn
from sparksketch.parquet.meter import Meter
from sparksketch.storage.interface import Storages

OPEN_COST = 256 << 10  # opening a file takes about as long as decoding this many bytes of it
SMALLEST_TASK = 4 << 20
DRIVER_BYTES = 4 << 20  # up to this size, reading files takes less time than starting a job
# A task has a fixed cost, and its sketches start empty, so we cut far less finely than Spark does.
LARGEST_TASK = 2 << 30
_WIDE_READ, _NARROW_READ = (
    16,
    2,
)  # columns. Between these, a task takes more files if it reads fewer


class File(NamedTuple):
    """A file as Spark or a table's log listed it."""

    uri: str  # as Hadoop prints it: not escaped
    size: int
    modified: int = 0  # milliseconds since 1970, if it was listed with a time
    constants: Mapping[str, pa.Scalar] = {}  # partition values
    read: int = 0  # which of the scan's reads it is for
    deletions: tuple[Deletion, ...] = ()
    statistics: Callable[[str], Range | None] | None = None  # of a column; not sent to tasks
    is_immutable: bool = False  # a table's file, which never changes, so it is not checked

    @property
    def place(self) -> str:
        """Its partition folders and its name, which stay the same when its table is moved."""
        *folders, name = self.uri.split("/")
        return "/".join([name, *takewhile(lambda folder: "=" in folder, reversed(folders))])


class Piece(NamedTuple):
    """The row groups of a file whose middle lies in a range of bytes."""

    file: File
    mention: int  # how often the scan has read this file, or one of its place and size, before
    start: int
    end: int


@dataclass(frozen=True)
class Read:
    """What to do with the rows of some files."""

    stored: Mapping[str, pa.DataType]  # the columns to take from files, with Spark's types
    outputs: Mapping[str, Expression]
    steps: Sequence[Step] = ()  # applied to the stored columns before the outputs are computed
    mapping: TableColumn | None = None  # for a snapshot, whose files may differ in their columns
    mentions: int = 1  # how many of the query's reads of each file it stands for

    @property
    def conditions(self) -> list[Expression]:
        """The conditions that every row must pass."""
        return [step.condition for step in self.steps if isinstance(step, Keep)]

    @property
    def first_filters(self) -> list[Keep]:
        """The filters that come before any other step."""
        first = takewhile(lambda step: isinstance(step, Keep), self.steps)
        return [step for step in first if isinstance(step, Keep)]

    @property
    def compares_floats(self) -> bool:
        """Whether a condition reads a column with floats in it."""
        kinds = [self.stored[name] for name in fields_of(*self.conditions) if name in self.stored]
        while kinds and not pa.types.is_floating(kinds[-1]):
            kind = kinds.pop()
            kinds += [kind.field(i).type for i in range(kind.num_fields)]
        return bool(kinds)


@dataclass(frozen=True)
class ReadSpec:
    """What a task needs to know, besides its pieces."""

    reads: Sequence[Read]  # several for a union; all have outputs of the same names and types
    case_sensitive: bool
    widens: bool  # Spark 4 reads a file's int as a long and its float as a double; 3.5 refuses
    rebases: bool  # whether Spark would convert or refuse ancient dates in files of other writers
    storages: Storages = field(default_factory=Storages)
    report: Callable[[str], Any] | None = None  # called with a cause, to stop the other tasks
    ignores_repeats: bool = False  # whether repeated rows, and rows of only nulls, may be left out
    deletion_reader: DeletionReader = field(default_factory=DeletionReader)
    meter: Meter | None = None  # where to count the bytes that are done with

    def reported(self, cause: Unscannable) -> Unscannable:
        """Report why the scan must stop, so that other tasks do, and return it for raising."""
        if self.report:
            self.report(str(cause))
        return cause


def partition_columns(files: Sequence[File], names: Iterable[str]) -> dict[str, pa.Array]:
    """Build the named partition columns, with a row for each file."""
    return {n: pa.concat_arrays([pa.repeat(f.constants[n], 1) for f in files]) for n in names}


@dataclass(frozen=True)
class Scan:
    """Files, what to read from them, and how many tasks can run at once."""

    spec: ReadSpec
    files: Sequence[File]
    parallelism: int
    least_tasks: int = 1

    def select(self, names: Collection[str]) -> Scan:
        """Return a scan of the same rows with only the named outputs."""
        return self._with_outputs(lambda outputs: {name: outputs[name] for name in names})

    def adding(self, name: str, output: Expression) -> Scan:
        """Return a scan of the same rows with one more output."""
        return self._with_outputs(lambda outputs: {**outputs, name: output})

    def _with_outputs(self, change: Callable[..., Mapping[str, Expression]]) -> Scan:
        reads = [replace(read, outputs=change(read.outputs)) for read in self.spec.reads]
        return replace(self, spec=replace(self.spec, reads=reads))

    def spec_for_a_pass(self) -> ReadSpec:
        """Return the spec for tasks that are about to read all the files."""
        return replace(self.spec, meter=Meter.for_pass(sum(file.size for file in self.files)))

    def tasks(self) -> list[list[Piece]]:
        """Share the bytes equally among tasks, cutting large files and packing small ones."""
        total = sum(file.size + OPEN_COST for file in self.files)
        count = min(self.parallelism, math.ceil(total / SMALLEST_TASK))
        columns = max([_NARROW_READ, *(len(read.stored) for read in self.spec.reads)])
        largest = LARGEST_TASK * max(1, _WIDE_READ / columns)
        if total > self.parallelism * largest:
            count = math.ceil(total / largest / self.parallelism) * self.parallelism
        count = max(count, self.least_tasks)
        share = max(1, math.ceil(total / count))
        tasks: list[list[Piece]] = [[] for _ in range(count)]
        position = 0
        for file, mention in self._numbered_mentions():
            position += OPEN_COST
            start = 0
            while start < file.size:
                task, used = divmod(position + start, share)
                end = min(file.size, start + share - used)
                tasks[task].append(Piece(file, mention, start, end))
                start = end
            position += file.size
        return tasks

    def _numbered_mentions(self) -> Iterable[tuple[File, int]]:
        seen: Counter[tuple[str, int]] = Counter()
        for file in sorted(self.files, key=lambda file: file.uri):
            yield file, seen[key := (file.place, file.size)]
            seen[key] += self.spec.reads[file.read].mentions
