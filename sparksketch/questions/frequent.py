"""The most frequent values: the top k, or all those above a threshold."""

from __future__ import annotations

import math
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparksketch.engine.columns import (
    ColumnLike,
    ColumnsLike,
    all_equal,
    present,
    resolve_some,
    resolve_weight,
)
from sparksketch.engine.request import Request
from sparksketch.engine.rows import filtered, log
from sparksketch.engine.session import materialize, question
from sparksketch.engine.source import SourceLike
from sparksketch.errors import SketchError, proportion
from sparksketch.sketches.answers import BOUNDED, Bar, candidate_rows, top_rows
from sparksketch.sketches.top_k import TopK
from sparksketch.sketches.top_k.groups import MAX_CAPACITY

_COUNT_CAPACITY = 4096  # the first try for min_count, when the total is not yet known
_RETRY_CAPACITY = 250_000  # past this a summary is no faster than the SQL, and far larger
_BROADCAST_ROWS = 1_000_000


@question
def top_k(
    source: SourceLike,
    column: ColumnsLike,
    k: int = 10,
    *,
    by: ColumnsLike | None = None,
    where: str | Column | None = None,
    weight: ColumnLike | None = None,
    exact: bool = False,
    capacity: int | None = None,
) -> DataFrame:
    """The k most frequent values: by…, rank, column…, estimate, lower, upper, guaranteed.

    The true count always lies in [lower, upper]. `guaranteed` means that no value left out can
    have a higher one. Ties go to the smaller value. `exact=True` gives the answer of the SQL.
    """
    sketch = TopK(k, capacity)
    ask = _Question(source, column, by, where, weight)
    outputs: list[Any] = [*ask.request.by, "rank", *ask.terms, *BOUNDED, "guaranteed"]
    if not exact:
        kinds = [T.IntegerType(), *ask.kinds, T.BooleanType()]
        finish = partial(top_rows, sketch.k, len(ask.terms))
        return present(ask.with_sketch(sketch).answer(finish, kinds), outputs)
    counts = ask.exact_counts(ask.candidates(Bar(k=sketch.k), sketch.capacity))
    order = [F.desc("n"), *map(F.col, ask.items)]
    if ask.groups:
        rank = F.row_number().over(Window.partitionBy(*ask.groups).orderBy(*order))
    else:  # a window over everything would log a warning
        counts = counts.orderBy(*order).limit(sketch.k).coalesce(1).sortWithinPartitions(*order)
        rank = (F.monotonically_increasing_id() + 1).cast("int")
    ranked = counts.withColumn("rank", rank).where(F.col("rank") <= sketch.k)
    result = ranked.select(*ask.groups, "rank", *ask.items, *_as_bounds(), F.lit(True))
    return present(materialize(result), outputs, restore=False)


@question
def heavy_hitters(
    source: SourceLike,
    column: ColumnsLike,
    share: float | None = None,
    *,
    min_count: float | None = None,
    by: ColumnsLike | None = None,
    where: str | Column | None = None,
    weight: ColumnLike | None = None,
    exact: bool = False,
) -> DataFrame:
    """Every value with at least `share` of its group, or `min_count`: by…, column…, and bounds.

    None is ever missed. One whose lower bound is under the threshold may fall short of it;
    `exact=True` recounts, and leaves those out.
    """
    if (share is None) == (min_count is None):
        raise SketchError("give either share or min_count")
    if share is not None:
        bar = Bar(share=proportion("share", share, allow_one=True))
        capacity = max(1024, math.ceil(min(8 / share, max(_RETRY_CAPACITY, 1 / share), 1e18)))
    elif isinstance(min_count, Real) and not isinstance(min_count, bool) and 0 < min_count < 2**63:
        bar, capacity = Bar(least=min_count), _COUNT_CAPACITY
    else:
        raise SketchError(f"min_count must be a number above 0, not {min_count!r}")
    ask = _Question(source, column, by, where, weight)
    outputs: list[Any] = [*ask.request.by, *ask.terms, *BOUNDED]
    # An exact share of fractional weights needs their exact total, which takes the whole SQL.
    sql_only = capacity > MAX_CAPACITY or (exact and share is not None and ask.fractional)
    found = None if sql_only else ask.candidates(bar, capacity)
    if found and not exact:
        return present(found.frame.drop("total", "needed"), outputs, restore=False)
    counts = ask.exact_counts(found, with_totals=share is not None)
    if share is None:
        reaches = F.col("n") >= min_count
    else:
        reaches = F.try_divide(F.col("n").cast("double"), F.col("total").cast("double")) >= share
    result = counts.where(reaches).select(*ask.groups, *ask.items, *_as_bounds())
    if not exact:
        result = result.select(
            *ask.groups, *ask.items, *(F.col(n).cast(ask.amount) for n in BOUNDED)
        )
    result = result.sortWithinPartitions(*ask.groups, F.desc("estimate"), *ask.items)
    return present(materialize(result), outputs, restore=False)


def _as_bounds() -> list[Column]:
    return [F.col("n").alias(name) for name in BOUNDED]


class _Candidates(NamedTuple):
    frame: DataFrame  # g…, i…, estimate, lower, upper, total, needed
    rows: int
    settled: bool  # every count is known exactly already


class _Question:
    def __init__(
        self,
        source: SourceLike,
        column: ColumnsLike,
        by: ColumnsLike | None,
        where: str | Column | None,
        weight: ColumnLike | None,
    ) -> None:
        self.request = Request(source, by, where)
        self.terms = resolve_some(self.request.frame, column)
        self.weight = resolve_weight(self.request.frame, weight)
        self.fractional = bool(self.weight and self.weight.fractional)
        self.amount = T.DoubleType() if self.fractional else T.LongType()
        self.kinds = [*(term.wire_type for term in self.terms), *[self.amount] * 3]
        self.groups = [f"g{i}" for i in range(len(self.request.by))]
        self.items = [f"i{i}" for i in range(len(self.terms))]

    def with_sketch(self, sketch: TopK) -> Request:
        self.request.feeds.clear()
        self.request.add(sketch, self.terms, self.weight)
        return self.request

    def candidates(self, bar: Bar, capacity: int) -> _Candidates | None:
        """A set that is certain to hold every wanted item, if a summary of sane size gives one.

        A recount cannot find an item that the summary lost, so this is checked first.
        """
        finish = partial(candidate_rows, bar, len(self.terms))
        kinds = [*self.kinds, self.amount, T.LongType()]
        outputs: list[Any] = [*self.request.by, *self.terms, *BOUNDED, "total", "needed"]
        for _ in range(2):
            frame = present(self.with_sketch(TopK(1, capacity)).answer(finish, kinds), outputs)
            frame = frame.toDF(*self.groups, *self.items, *BOUNDED, "total", "needed")
            unsettled = F.count_if(F.col("lower") != F.col("upper"))
            needed, rows, loose = frame.agg(F.max("needed"), F.count("*"), unsettled).collect()[0]
            if not needed:
                return _Candidates(frame, rows, not loose and not self.weight)
            capacity = 2 * max(needed, capacity)
            if capacity > _RETRY_CAPACITY:
                break
        log.info("no small summary can certify this answer; running the SQL")
        return None

    def exact_counts(self, found: _Candidates | None, with_totals: bool = False) -> DataFrame:
        """g…, i…, n [, total]: for the candidates, or else for every item."""
        keys = [*self.groups, *self.items]
        if found and found.settled:
            return found.frame.select(*keys, F.col("lower").alias("n"), "total")
        columns = [term.column for term in (*self.request.by, *self.terms)]
        weight = self.weight.checked_weight() if self.weight else F.lit(1)
        rows = filtered(self.request.frame, self.request.where).select(*columns, weight)
        rows = rows.toDF(*keys, "w")
        count = F.coalesce(F.sum("w"), F.lit(0)).alias("n")
        if found:
            wanted = found.frame.select(*keys, "total").toDF(*[f"_{key}" for key in keys], "total")
            wanted = F.broadcast(wanted) if found.rows <= _BROADCAST_ROWS else wanted
            rows = rows.join(wanted, all_equal(keys))
            return rows.groupBy(*keys).agg(count, F.first("total").alias("total"))
        counts = rows.groupBy(*keys).agg(count)
        if not with_totals:
            return counts
        totals = rows.groupBy(*self.groups).agg(F.sum("w"))
        totals = totals.toDF(*[f"_{key}" for key in self.groups], "total")
        return counts.join(totals, all_equal(self.groups))
