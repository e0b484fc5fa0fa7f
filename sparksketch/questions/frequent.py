"""The most frequent values: the top k, or all those above a threshold."""

from __future__ import annotations

import math
from numbers import Real

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from sparksketch.engine.asking import question
from sparksketch.engine.query import Query
from sparksketch.engine.request import Request
from sparksketch.engine.resolver import Resolver
from sparksketch.engine.routes.route import Route
from sparksketch.errors import SketchError, proportion
from sparksketch.measures.candidates import Candidates, Threshold
from sparksketch.measures.sketched import BOUNDED, TopValues
from sparksketch.questions.recount import RETRY_CAPACITY, Recount
from sparksketch.sketches.top_k import TopK
from sparksketch.sketches.top_k.groups import MAX_CAPACITY
from sparksketch.sources.source import Source
from sparksketch.spark.columns import ColumnLike, ColumnsLike
from sparksketch.spark.results import materialize
from sparksketch.spark.types import spark_type

_COUNT_CAPACITY = 4096  # the first try for min_count, when the total is not yet known


@question(TopK)
def top_k(
    source: Source,
    column: ColumnsLike,
    k: int = 10,
    *,
    by: ColumnsLike | None = None,
    where: str | Column | None = None,
    weight: ColumnLike | None = None,
    exact: bool = False,
    capacity: int | None = None,
) -> Request[DataFrame]:
    """Find the k most frequent values. Null is a value, and ties go to the smaller one.

    Args:
        source: A DataFrame, the path of a Delta or Iceberg table, or Parquet paths.
        column: A name, a Column, or a list of them.
        k: How many values, for each group.
        by: The columns to group by.
        where: A predicate on the rows.
        weight: A numeric column, to sum in place of counting.
        exact: Give precisely the answer of the SQL, which may take a second pass.
        capacity: How many values to track: by default 32 × k, and at least 1,024.

    Returns:
        `by…, rank, column…, estimate, lower, upper, guaranteed`. The true count always lies within
        the bounds. `guaranteed` means that no value left out can have a higher one.

    Example:
        >>> ss.top_k("/data/events", "product", 5, by="country", weight="amount").show()
    """
    sketch = TopK(k, capacity)
    resolver = Resolver(source, by, where)
    wanted = sketch.of(column, weight=weight)
    query = Query({"": resolver.measure(TopValues, wanted)}, resolver.keys)
    if not exact:
        return resolver.answer(query)
    measure = resolver.measure(Candidates, wanted, threshold=Threshold(k=sketch.k))
    recount = Recount(resolver, measure)

    def work(route: Route) -> DataFrame:
        frame, repeatable = recount.counts(route, summary_first=True)
        order = [F.desc("n"), *map(F.col, recount.items)]
        if recount.groups:
            rank = F.row_number().over(Window.partitionBy(*recount.groups).orderBy(*order))
        else:  # a window over everything would log a warning
            frame = frame.orderBy(*order).limit(sketch.k).coalesce(1).sortWithinPartitions(*order)
            rank = (F.monotonically_increasing_id() + 1).cast("int")
        added = {"rank": rank, **dict.fromkeys(BOUNDED, F.col("n")), "guaranteed": F.lit(True)}
        best = materialize(
            frame.withColumns(added).where(f"rank <= {sketch.k}"), repeatable=repeatable
        )
        return resolver.shown(best, query.finish.outputs, restore=False)

    return resolver.request(work)


@question(TopK)
def heavy_hitters(
    source: Source,
    column: ColumnsLike,
    share: float | None = None,
    *,
    min_count: float | None = None,
    by: ColumnsLike | None = None,
    where: str | Column | None = None,
    weight: ColumnLike | None = None,
    exact: bool = False,
) -> Request[DataFrame]:
    """Find every value that reaches a threshold. None is ever missed.

    Args:
        source: A DataFrame, the path of a Delta or Iceberg table, or Parquet paths.
        column: A name, a Column, or a list of them.
        share: The threshold as a share of the value's group. Give this or `min_count`.
        min_count: The threshold as a count, or a total weight.
        by: The columns to group by.
        where: A predicate on the rows.
        weight: A numeric column, to sum in place of counting.
        exact: Recount, and leave out the values that fall short.

    Returns:
        `by…, column…, estimate, lower, upper`. Without `exact`, a value whose lower bound is under
        the threshold may not reach it.
    """
    if (share is None) == (min_count is None):
        raise SketchError("give either share or min_count")
    if share is not None:
        threshold = Threshold(share=proportion("share", share, allow_one=True))
        capacity = max(1024, math.ceil(min(8 / share, max(RETRY_CAPACITY, 1 / share), 1e18)))
        reaches = F.try_divide(F.col("n").cast("double"), F.col("total").cast("double")) >= share
    elif isinstance(min_count, Real) and not isinstance(min_count, bool) and 0 < min_count < 2**63:
        threshold, capacity = Threshold(least=min_count), _COUNT_CAPACITY
        reaches = F.col("n") >= min_count
    else:
        raise SketchError(f"min_count must be a number above 0, not {min_count!r}")
    resolver = Resolver(source, by, where)
    wanted = TopK(1, min(capacity, MAX_CAPACITY)).of(column, weight=weight)
    measure = resolver.measure(Candidates, wanted, threshold=threshold)
    recount = Recount(resolver, measure)
    outputs = [o for o in recount.query.finish.outputs if o.name not in ("total", "needed")]
    # An exact share of fractional weights needs their exact total, which takes the whole SQL.
    fractional_share = share is not None and measure.amount_type == "double"
    summary_first = capacity <= MAX_CAPACITY and not (exact and fractional_share)

    def work(route: Route) -> DataFrame:
        if summary_first and not exact and (found := recount.candidates(route)):
            return resolver.shown(found.frame, outputs)
        counts = recount.counts(route, summary_first=summary_first and exact)
        amount = F.col("n") if exact else F.col("n").cast(spark_type(measure.amount_type))
        frame = counts.frame.where(reaches).withColumns(dict.fromkeys(BOUNDED, amount))
        frame = frame.sortWithinPartitions(*recount.groups, F.desc("estimate"), *recount.items)
        return resolver.shown(
            materialize(frame, repeatable=counts.repeatable), outputs, restore=False
        )

    return resolver.request(work)
