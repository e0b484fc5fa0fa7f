"""A process's first question, which may find that no kernel has been compiled yet.

The driver compiles while Spark lists and plans, which it would otherwise wait for. It needs the
kernels that merge, and workers on the same machine find the rest in the cache.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import frozen
from sparksketch.arrow.slices import Slices
from sparksketch.engine.scan_plan import ScanPlan
from sparksketch.errors import SketchError
from sparksketch.hashing.values import Values
from sparksketch.parquet import footers, pages
from sparksketch.parquet.encodings import OpenPages
from sparksketch.sketches.hll import HyperLogLog
from sparksketch.sketches.hll.counting import CountingGroups
from sparksketch.sketches.protocol import FIRST_GROUP, Aggregation, Batch, Sketch
from sparksketch.sources.source import ParquetSource, Source

P = ParamSpec("P")
R = TypeVar("R")

# Spark's own sketch gets through this much in about the time that compiling would take.
SMALL_BYTES_FOR_A_CORE = 64 << 20
_FEW_FILES = 64  # whose footers the driver reads

first_question = threading.Lock()  # the first question takes it, and never releases it
_is_uncompiled = ContextVar("is_uncompiled", default=False)


def compiling_ahead(*usual: Callable[[], Sketch]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate a question that builds these sketches, or those among its keyword arguments."""

    def decorate(question: Callable[P, R]) -> Callable[P, R]:
        @wraps(question)
        def ask(*arguments: P.args, **options: P.kwargs) -> R:
            if not first_question.acquire(blocking=False):
                return question(*arguments, **options)
            given = [value.sketch for value in options.values() if isinstance(value, Aggregation)]
            with _compiling([*(family() for family in usual), *given]):
                return question(*arguments, **options)

        return ask

    return decorate


@contextmanager
def _compiling(sketches: Sequence[Sketch]) -> Iterator[None]:
    is_over = threading.Event()

    def compile_until_over() -> None:
        with suppress(Exception):  # the question will meet the same failure, and report it
            for _ in _trial_runs(sketches):
                if is_over.is_set():
                    return

    token = _is_uncompiled.set(not pages.is_compiled())
    compiler = threading.Thread(target=compile_until_over, name="sparksketch-compile")
    compiler.start()
    try:
        yield
    finally:
        is_over.set()
        _is_uncompiled.reset(token)
        compiler.join()  # a process that forked now would inherit the compiler's lock, held


def _trial_runs(sketches: Sequence[Sketch]) -> Iterator[object]:
    """Use the kernels on a few made-up rows, a step at a time, the likeliest to be needed first."""
    # A user's own family is left alone, since its code may not expect made-up rows.
    ours = {type(s): s for s in sketches if type(s).__module__.startswith("sparksketch.")}
    numbers = Batch(Values(pa.array(np.arange(10_000))))  # enough to turn a sketch dense
    # Most HyperLogLogs are only counted, in a form of their own.
    trials = [
        CountingGroups(sketch.precision) if type(sketch) is HyperLogLog else sketch.groups()
        for sketch in ours.values()
    ]
    for trial in trials:
        trial.resize(1)
        for _ in range(2):
            trial.absorb(numbers, None)
            yield trial
    yield from _trial_reads()
    for trial in trials:  # tasks end with the first of these, and the driver with the second
        yield (partials := trial.partials())
        trial.absorb_partials(partials, FIRST_GROUP)


def _trial_reads() -> Iterator[object]:
    """Decode a made-up page of each kind: numbers, strings, and dictionary codes."""
    pages.compile_header_reader()
    page = pages.Page._make([0] * len(pages.Page._fields))
    contents = pages.Contents(frozen(np.zeros(pages.SLACK, np.uint8)), [0, 0])
    yield (opened := OpenPages([page], contents, nullable=False))
    opened.numbers(step := opened.step(0, None), np.zeros(0, np.int64))
    yield step
    yield (strings := Slices([opened.strings(step)], pa.string(), None))
    yield strings.array
    opened.numbers(step, np.zeros(0, np.uint32), entries=1)


def is_too_small_to_compile(source: Source, scan: ScanPlan) -> bool:
    """Say whether Spark would be done with these rows first, and would read them as we do."""
    if not _is_uncompiled.get() or not isinstance(source, ParquetSource):
        return False
    if any(branch.read.compares_floats for branch in scan.branches):
        return False  # Spark skips row groups by statistics that leave out NaN
    files = scan.all_files
    size = sum(file.size for file in files)
    if len(files) > _FEW_FILES or size > SMALL_BYTES_FOR_A_CORE * scan.parallelism:
        return False
    try:  # Spark takes the columns' types from one file, and may misread another's
        return len(footers.layouts_of(scan.spec.storages, [f.uri for f in files])) == 1
    except SketchError:
        return False
