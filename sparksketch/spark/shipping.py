"""The Python workers' side of `tasks`. It imports nothing from Spark SQL, which is slow to load.

A failure that a retry cannot mend travels as a value, called a problem. Raised, it would fill the
log with stack traces and be tried four times.
"""

from __future__ import annotations

import gc
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Columns as Columns
from sparksketch.arrow.buffers import as_batch, binary_view, columns_of, from_numpy, is_text
from sparksketch.arrow.spare_memory import release_freed_memory
from sparksketch.errors import OutOfRoom, SketchError, Unscannable

PROBLEM = "problem"  # the name of the column with a failed task's error message, or null
TOO_LARGE = "SketchError: the partial results are too large for the driver"
MISSING_PACKAGE = (
    "an executor's Python lacks the package '{}'. Install it on every executor, or ship it with "
    "--archives (sparksketch alone can go by --py-files); see docs/deployment.md"
)
BUNDLE_BYTES = "bundle_bytes"  # the column with the size of a bundle's rows, as Spark holds them
PICKLED = pa.schema([("pickled", pa.binary())])
_PROBLEMS = Unscannable, OutOfRoom, SketchError
_SHORT_COLLECTION = 20_000  # objects
_BATCH_BYTES = 8 << 20
_BUNDLE_BYTES = 256 << 10


def ship(function: Callable[[Iterator[Any]], Iterable[Any]]) -> Callable[..., Iterator[Any]]:
    """Wrap a task so that an executor without one of our dependencies says which.

    The wrapper is pickled by value and needs only the standard library to start.
    """
    from pyspark import cloudpickle

    payload = cloudpickle.dumps((_run, function))

    def task(inputs: Iterator[Any]) -> Iterator[Any]:
        try:
            run, work = pickle.loads(payload)
            yield from run(work, inputs)
        except ModuleNotFoundError as error:
            raise ImportError(MISSING_PACKAGE.format(error.name)) from None

    # Spark sends a job the broadcasts that it meets in pickling the task, so the task holds them.
    vars(task)["broadcasts"] = _broadcasts_in_use()
    return task


def _broadcasts_in_use() -> list[Any]:
    """Return the broadcasts that this thread has pickled since its last job was made."""
    module = sys.modules.get("pyspark.core.context") or sys.modules.get("pyspark.context")
    context = module and module.SparkContext._active_spark_context
    return list(context._pickled_broadcast_vars) if context else []


def _run(work: Callable[[Iterator[Any]], Iterable[Any]], inputs: Iterator[Any]) -> Iterator[Any]:
    inputs = iter(inputs)
    yield from work(inputs)
    for _ in inputs:  # Spark discards a worker that leaves input unread; a new one costs 0.7 s
        pass
    release_freed_memory()  # the worker lives on, between other work
    # Spark collects garbage after each task, and loaded kernels make that take 40 ms.
    if len(gc.get_objects()) > _SHORT_COLLECTION:
        gc.collect()
        gc.freeze()


def _as_problem(error: Exception) -> str:
    return f"{next(kind for kind in _PROBLEMS if isinstance(error, kind)).__name__}: {error}"


def report_cause(accumulator: bytes, tag: str, cause: str) -> None:
    """Tell the driver, from a task, why its job must stop. See `stopping.stopping_early`."""
    pickle.loads(accumulator).add({tag: cause})


def raise_problem(problem: str | None) -> None:
    """Raise the error that a task reported, if it did."""
    if problem is not None:
        name, _, message = problem.partition(": ")
        raise next(kind for kind in _PROBLEMS if kind.__name__ == name)(message)


def without_problems(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the batches of an earlier stage, and raise any problem that it reported."""
    for batch in batches:
        if len(problems := batch.column(PROBLEM).drop_null()):
            raise_problem(problems[0].as_py())
        yield batch


def guarded(
    work: Callable[[Any], Iterable[Columns]], schema: pa.Schema, inputs: Any
) -> Iterator[pa.RecordBatch]:
    """Yield the work's output in bounded batches, and its failure as a last row with a PROBLEM."""
    try:
        for columns in work(inputs):
            yield from (
                as_batch({**part, PROBLEM: pa.nulls(rows)}, schema)
                for rows, part in _runs(columns, _BATCH_BYTES)
            )
            del columns  # free them before the next are made
    except _PROBLEMS as error:
        blanks = dict.fromkeys(schema.names, pa.nulls(1))
        yield as_batch({**blanks, PROBLEM: pa.array([_as_problem(error)])}, schema)


def _runs(columns: Columns, size: int) -> Iterator[tuple[int, Columns]]:
    """Cut the rows into runs of about `size` bytes, and yield each after its number of rows."""
    rows = len(next(iter(columns.values())))
    step = max(1, rows * size // (1 + sum(column.nbytes for column in columns.values())))
    for start in range(0, rows, step):
        yield min(step, rows - start), {name: c.slice(start, step) for name, c in columns.items()}


def bundled(
    work: Callable[[Any], Iterable[Columns]], schema: pa.Schema, inputs: Any
) -> Iterator[Columns]:
    """Yield the work's output as rows of lists, each with its BUNDLE_BYTES. See `bundles.py`."""
    for columns in work(inputs):
        for rows, part in _runs(columns, _BUNDLE_BYTES):
            batch, ends = as_batch(part, schema), from_numpy(np.array([0, rows], np.int32))
            lists = {n: pa.ListArray.from_arrays(ends, c) for n, c in columns_of(batch).items()}
            yield lists | {BUNDLE_BYTES: from_numpy(np.array([batch.nbytes + 8 * rows]))}


def on_numbered_tasks(
    work: Callable[[Any], Iterable[Columns]], tasks: list[bytes], batches: Iterable[pa.RecordBatch]
) -> Iterator[Columns]:
    """Do the pickled tasks whose numbers are in the batches."""
    for batch in batches:
        for number in batch.column(0).to_pylist():
            yield from work(pickle.loads(tasks[number]))


class Outcome(NamedTuple):
    """What some tasks gave: a value with an `nbytes`, a problem, or nothing."""

    value: Any = None
    problem: str | None = None


def outcomes(work: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterator[Outcome]:
    """Run the work on each task and yield its outcome, stopping at the first problem."""
    try:
        yield from (Outcome(work(task)) for task in tasks)
    except _PROBLEMS as error:
        yield Outcome(problem=_as_problem(error))


def each_outcome(work: Callable[[Any], Iterable[Any]], tasks: Iterable[Any]) -> Iterator[Outcome]:
    """Yield an outcome for each value that the work yields, stopping at the first problem."""
    return outcomes(lambda value: value, (value for task in tasks for value in work(task)))


def combined(combine: Callable[[Any, Any], Any], first: Outcome, second: Outcome) -> Outcome:
    """Combine the values of two outcomes, or pass on the first problem."""
    if first.problem or second.problem:
        return Outcome(problem=first.problem or second.problem)
    if first.value is None or second.value is None:
        return second if first.value is None else first
    return next(outcomes(lambda _: combine(first.value, second.value), [None]))


def keyed_by_parent(
    fan_in: int, partition: int, found: Iterable[Outcome]
) -> Iterator[tuple[int, Outcome]]:
    """Key each outcome by the number of the task that merges it, on the next level of a tree."""
    return ((partition // fan_in, outcome) for outcome in found)


def within(limit: int, outcome: Outcome) -> Outcome:
    """Replace an outcome with the problem TOO_LARGE if its value has more bytes than the limit."""
    return Outcome(problem=TOO_LARGE) if getattr(outcome.value, "nbytes", 0) > limit else outcome


def pickled_outcome(work: Callable[[Any], Any], task: Any) -> Iterator[Columns]:
    """Run the work on a task, and yield its pickled result as one row."""
    yield {"pickled": pa.array([pickle.dumps(work(task))], pa.binary())}


def unpickled_outcomes(rows: Iterable[Any]) -> Iterator[Outcome]:
    """Yield the outcome in each row, from its pickled value and its PROBLEM."""
    for row in rows:
        yield Outcome(row["pickled"] and pickle.loads(row["pickled"]), row[PROBLEM])


def combined_batches(
    both: Callable[[Outcome, Outcome], Outcome], batches: Iterable[pa.RecordBatch]
) -> Iterator[Columns]:
    """Combine many rows of pickled outcomes into one such row."""
    rows = (row for batch in without_problems(batches) for row in batch.to_pylist())
    outcome = reduce(both, unpickled_outcomes(rows), Outcome())
    raise_problem(outcome.problem)
    return pickled_outcome(lambda value: value, outcome.value)


def on_short_values(
    longest: int,
    strings: list[str],
    work: Callable[[Iterable[pa.RecordBatch]], Any],
    batches: Iterable[pa.RecordBatch],
) -> Any:
    """Do the work, with the named binary columns as strings.

    Raise Unscannable at a value of more bytes than `longest`.
    """

    def checked(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = columns_of(batch)
        for name, column in columns.items():
            if is_text(column.type) and np.diff(binary_view(column)[0]).max(initial=0) > longest:
                raise Unscannable("a value is too long for batches of this many rows")
            if name in strings:
                is_wide = column.type == pa.large_binary()
                columns[name] = column.view(pa.large_string() if is_wide else pa.string())
        return pa.record_batch(list(columns.values()), list(columns))

    return work(map(checked, batches))
