"""The tasks of a scan, ready for Spark to run. Workers load this, so it imports none of Spark."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from sparksketch.engine.routes.unions import reading_files_once
from sparksketch.parquet.opening import read_chunks
from sparksketch.parquet.reader import Chunk
from sparksketch.parquet.scan import Piece, ReadSpec, Scan


class Tasks(NamedTuple):
    """A scan's tasks, and what to do with each one's pieces."""

    pieces: list[list[Piece]]
    work: Callable[[Iterable[Piece]], Any]


def tasks_of(
    scan: Scan, work: Callable[[Iterator[Chunk]], Any], *, ignores_repeats: bool = False
) -> Tasks:
    """Cut a scan into tasks, each of which reads its rows as chunks and passes them to `work`."""
    scan = reading_files_once(scan)
    spec = replace(scan.spec_for_a_pass(), ignores_repeats=ignores_repeats)
    return Tasks(scan.tasks(), partial(_on_pieces, work, spec))


def _on_pieces(
    work: Callable[[Iterator[Chunk]], Any], spec: ReadSpec, pieces: Iterable[Piece]
) -> Any:
    return work(read_chunks(spec, pieces))
