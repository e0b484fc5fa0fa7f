"""Guessing how many groups and distinct values a scan has, from a few batches of its rows.

A wrong guess costs only time: a task that runs out of room ends the attempt, and the next one takes
a way that needs less.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from sparksketch.arrow.buffers import Array, decoded, row_bytes
from sparksketch.engine.query import Query
from sparksketch.hashing.values import Values
from sparksketch.measures.measure import Input
from sparksketch.parquet.batch_sizes import BATCH_ROWS
from sparksketch.parquet.opening import open_piece
from sparksketch.parquet.reader import Chunk
from sparksketch.parquet.scan import Scan
from sparksketch.values.identities import is_number
from sparksketch.values.index import HashIndex

_MOST_FILES = 12  # to open, where a filter rules out the first that are tried
_COMMON_ROWS = 64  # of the sample, for a group to be listed
_WEIGHED_ROWS = 64  # of each batch, to find the length of its values


class Guess(NamedTuple):
    """A guess at the number of distinct values in the whole scan."""

    likely: float  # too low where many values are rare
    at_most: float  # if a value that was in only one batch is new in every batch


@dataclass(frozen=True, kw_only=True)
class Survey:
    """What some batches suggest of a query's rows."""

    rows: float
    groups: Guess
    entries: Guess  # the distinct pairs of a group and a value, in all the distinct counts
    text_bytes: float  # of a value that is not a number, in the count with the longest ones
    most_repeats: float  # the rows that the largest group had in the batches
    common_keys: Array  # the hashes of the keys of the groups that had many rows
    common_shares: Array  # of all the rows, for each of those


def survey(scan: Scan, query: Query, places: int = 3, most_rows: int = BATCH_ROWS) -> Survey | None:
    """Look at up to `most_rows` in each of some places. Return None if too few have any."""
    found = list(_samples(scan, places, most_rows))
    if len(found) < 2:
        return None
    scale = _scale(found)
    samples = [list(query.prepared(iter([sample.chunk]))) for sample in found]
    chunks = [chunk for sample in samples for chunk in sample]
    rows = sum(chunk.rows for chunk in chunks)
    if not rows:
        return None
    groups = _Seen(samples, query.keys)
    counts = [measure.inputs for measure in query.distinct_counts.values()]
    guesses = {inputs: _Seen(samples, [*query.keys, *inputs]).guess(scale) for inputs in counts}
    entries = np.sum([(0, 0), *(guesses[inputs] for inputs in counts)], axis=0)
    common = np.flatnonzero(groups.rows >= _COMMON_ROWS)
    return Survey(
        rows=rows * scale,
        groups=groups.guess(scale),
        entries=Guess(*entries),
        text_bytes=max((_width(chunks, inputs) for inputs in counts), default=0),
        most_repeats=groups.rows.max(),
        common_keys=groups.index.hashes[common],
        common_shares=groups.rows[common] / rows,
    )


def sampled_chunks(scan: Scan) -> tuple[list[Chunk], float]:
    """Return a few batches, and by how much to multiply their rows to guess the scan's."""
    found = list(_samples(scan, 2, BATCH_ROWS // 4)) if scan.files else []
    return [sample.chunk for sample in found], _scale(found) if found else 0


def _scale(found: Sequence[_Sample]) -> float:
    return max(1, max(s.all_rows for s in found) / sum(s.rows for s in found))


class _Sample(NamedTuple):
    chunk: Chunk
    rows: int  # of the file, that gave those of the chunk
    all_rows: float  # of all the files, to judge by this one


def _samples(scan: Scan, places: int, most_rows: int) -> Iterator[_Sample]:
    """Yield the start of a batch from each place, spread over the row groups that may match."""
    pieces = [piece for task in scan.tasks() for piece in task]
    with ExitStack() as stack:
        opened = cache(lambda number: stack.enter_context(open_piece(scan.spec, pieces[number])))
        for tries in (places, _MOST_FILES):
            numbers = sorted({round(n) for n in np.linspace(0, len(pieces) - 1, tries)})
            matching = [(opened(n), g) for n in numbers if pieces for g in opened(n).row_groups()]
            if len({file for file, _ in matching}) == len(numbers):
                break
        share = len({file for file, _ in matching}) / len(numbers)
        size = share * sum(file.size for file in scan.files)
        # A batch that was read twice would make its values seem to be everywhere.
        wanted = Counter(round(n) for n in np.linspace(0, len(matching) - 1, places) if matching)
        for place, batches in wanted.items():
            file, group = matching[place]
            rows = file.metadata.num_rows * size / file.piece.file.size
            start = sum(file.metadata.row_group(n).num_rows for n in range(group))
            for chunk in islice(file.chunks(group, file.read.outputs), batches):
                assert chunk.origin
                first, last = chunk.origin.positions(np.array([0, min(chunk.rows, most_rows) - 1]))
                head = chunk if chunk.rows <= most_rows else chunk.select(np.arange(most_rows))
                yield _Sample(head, int(last + 1 - min(start, first)), rows)
                start = chunk.origin.positions(np.array([chunk.rows - 1]))[0] + 1


def _width(chunks: Sequence[Chunk], inputs: Sequence[Input]) -> float:
    def width(chunk: Chunk, given: Input) -> float:
        array = chunk.columns[given.column].array
        return float(row_bytes(decoded(array[:_WEIGHED_ROWS])).mean())

    if is_number([given.type for given in inputs]):
        return 0
    return sum(width(chunk, given) for chunk in chunks for given in inputs) / len(chunks)


class _Seen:
    """The distinct rows of some columns: in how many samples each is, and how often in all."""

    def __init__(self, samples: Sequence[Sequence[Chunk]], columns: Sequence[Input]) -> None:
        self.index = HashIndex()
        found = [[self._numbered(chunk, columns) for chunk in sample] for sample in samples]
        counts = np.zeros((len(samples), self.index.size if columns else 1))
        for sample, parts in zip(counts, found, strict=True):
            for numbers, rows in parts if columns else ():
                sample += np.bincount(numbers, rows, len(sample))
        self.rows, self.samples = counts.sum(axis=0), np.count_nonzero(counts, axis=0)

    def _numbered(self, chunk: Chunk, columns: Sequence[Input]) -> tuple[Array, Array | None]:
        if not columns:
            return np.zeros(0, np.int32), None
        values = Values.together([chunk.columns[given.column] for given in columns])
        values, rows = values.tally or (values, None)
        return self.index.assign(values.hashes)[0], rows

    def guess(self, scale: float) -> Guess:
        """Extend the sample to a scan `scale` times its size. The likely count is Chao's."""
        seen, once, twice = len(self.samples), *((self.samples == n).sum() for n in (1, 2))
        at_most = float(seen + once * (scale - 1))
        return Guess(min(at_most, seen + once**2 / (2 * twice + 1)), at_most)
