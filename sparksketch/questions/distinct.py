"""COUNT(DISTINCT), with bounds."""

from __future__ import annotations

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparksketch.engine.asking import question
from sparksketch.engine.query import Query
from sparksketch.engine.request import Request
from sparksketch.engine.resolver import Resolver
from sparksketch.engine.routes.dataframe import DataFrameRoute
from sparksketch.engine.routes.route import Route
from sparksketch.errors import proportion, true_or_false
from sparksketch.measures.distinct import EstimatedCount, ExactCount
from sparksketch.measures.measure import Output
from sparksketch.measures.sketched import BOUNDED
from sparksketch.sketches.hll import HyperLogLog
from sparksketch.sources.source import Source
from sparksketch.spark.columns import ColumnsLike, resolve_some
from sparksketch.spark.results import materialize


@question(HyperLogLog)
def count_distinct(
    source: Source,
    column: ColumnsLike,
    *,
    by: ColumnsLike | None = None,
    where: str | Column | None = None,
    precision: int = 14,
    confidence: float = 0.95,
    exact: bool = False,
) -> Request[DataFrame]:
    """Estimate COUNT(DISTINCT column), or count it exactly.

    Args:
        source: A DataFrame, the path of a Delta or Iceberg table, or Parquet paths.
        column: A name, a Column, or a list of them. As in SQL, a row with a null is not counted.
        by: The columns to group by.
        where: A predicate on the rows.
        precision: From 4 to 21. The standard error is at most 1.04 / sqrt(2 ** precision).
        confidence: The chance that the true count lies within the bounds.
        exact: Give the very count of the SQL. Both bounds then equal it.

    Returns:
        `by…, estimate, lower, upper`.

    Raises:
        SketchError: For bad arguments or unreadable input, as from every question.

    Example:
        >>> ss.count_distinct("/data/events", "user_id", by="country").show()
    """
    wanted, confidence = HyperLogLog(precision).of(column), proportion("confidence", confidence)
    resolver = Resolver(source, by, where)
    if true_or_false("exact", exact):
        return _exactly(resolver, column)
    measure = resolver.measure(EstimatedCount, wanted, confidence=confidence, is_capped=False)
    return resolver.answer(Query({"": measure}, resolver.keys))


def _exactly(resolver: Resolver, column: ColumnsLike) -> Request[DataFrame]:
    inputs = resolver.inputs(resolve_some(resolver.frame, column))
    query = Query({"": ExactCount(inputs=inputs)}, resolver.keys)
    outputs = [*query.key_outputs, *(Output(name, pa.int64()) for name in BOUNDED)]

    def by_spark(route: DataFrameRoute) -> DataFrame:
        pairs = zip(query.keys, query.key_outputs, strict=True)
        groups = route.frame.groupBy(*[F.col(key.column).alias(o.name) for key, o in pairs])
        counts = groups.agg(F.count_distinct(*[given.column for given in inputs]).alias("value"))
        return materialize(counts, repeatable=route.is_repeatable(in_order=False))

    def work(route: Route) -> DataFrame:
        counts = by_spark(route) if isinstance(route, DataFrameRoute) else route.answer(query)
        return resolver.shown(counts.selectExpr("*", *[f"value AS {n}" for n in BOUNDED]), outputs)

    return resolver.request(work, query)
