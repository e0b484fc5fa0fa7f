"""A whole report in one pass: sketches and exact aggregates, with filters and subtotals."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from pyarrow import types
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import types as T

from sparksketch.catalyst.aggregates import aggregate_call
from sparksketch.engine.asking import question
from sparksketch.engine.query import GROUPING_ID, Query, output_column
from sparksketch.engine.request import Request
from sparksketch.engine.resolver import Resolver
from sparksketch.engine.routes.dataframe import DataFrameRoute
from sparksketch.engine.routes.route import Route
from sparksketch.engine.spark_aggregates import answer_with
from sparksketch.errors import SketchError
from sparksketch.measures.distinct import EstimatedCount, ExactCount, spark_counts_small_sets
from sparksketch.measures.exact import Average, Count, Sum
from sparksketch.measures.extremes import Extreme, is_ordered
from sparksketch.measures.measure import Measure, Output
from sparksketch.measures.sketched import DistinctCount, SampleList, SketchMeasure, TopList
from sparksketch.sketches.hll import HyperLogLog
from sparksketch.sketches.protocol import Aggregation, Sketch
from sparksketch.sources.source import Source
from sparksketch.spark.columns import ColumnsLike, is_column, resolve, resolve_some
from sparksketch.spark.types import arrow_type, has_arrow_form

MOST_KEYS = {"rollup": 63, "cube": 12}  # a cube of 12 columns has 4,096 grouping sets
# How a report shows a sketch, by what its class says that it answers.
_SHOWN_AS: dict[str, type[SketchMeasure]] = {
    "distinct": EstimatedCount,
    "served": DistinctCount,  # as its server counts it, even if that is more than the rows
    "top": TopList,
    "sample": SampleList,
    "bytes": SketchMeasure,
}


@dataclass(frozen=True, kw_only=True)
class QueryCount:
    """A distinct count of a user's query, as the rewrite passes it among the measures."""

    column: ColumnsLike
    where: Column | None
    precision: int | None  # of its HyperLogLog. With None it is exact, and needs the scan
    is_merged: bool = False  # into subtotals
    kind: type[EstimatedCount] = EstimatedCount  # or one that gives or takes the count's states


@question()
def summarize(
    source: Source,
    by: ColumnsLike | None = None,
    *,
    where: str | Column | None = None,
    subtotals: str | None = None,
    **measures: Aggregation | Column,
) -> Request[DataFrame]:
    """Work out several measures for each group, in one pass.

    Args:
        source: A DataFrame, the path of a Delta or Iceberg table, or Parquet paths.
        by: The columns to group by. With none, there is one row.
        where: A predicate on the rows, for all the measures.
        subtotals: "rollup" or "cube", as in SQL. It adds `grouping_id`, in which a set bit marks a
            column of `by` that is summed over; the last column is bit 0.
        **measures: Each is a sketch's `.of(...)`, which may have a `where` of its own, or any Spark
            aggregate Column. `count`, `count_distinct`, `count_if`, `sum`, `min`, `max` and `avg`
            are computed exactly in the same pass; Spark computes the others.

    Returns:
        `by…, [grouping_id,]` and a column for each measure, in the order given. A distinct count
        also has `NAME_lower` and `NAME_upper`, its 95% bounds. A top-k is an array of
        `struct<item, estimate, lower, upper, guaranteed>`, a reservoir an array of its items, and
        any other sketch its bytes.

    Raises:
        SketchError: For bad arguments, unreadable input, or an overflow under ANSI mode.

    Example:
        >>> ss.summarize(
        ...     "/data/events",
        ...     "country",
        ...     users=ss.HyperLogLog().of("user_id"),
        ...     buyers=ss.HyperLogLog().of("user_id", where="amount > 0"),
        ...     revenue=F.sum("amount"),
        ... ).show()
    """
    if not measures:
        raise SketchError("name at least one measure, as in users=HyperLogLog().of('id')")
    resolver = Resolver(source, by, where)
    ours: dict[str, Measure] = {}
    theirs: dict[str, Column] = {}
    theirs_off_the_scan: dict[str, Column] = {}
    labels: dict[str, str] = {}  # of the result's columns, in order
    for number, (label, wanted) in enumerate(measures.items()):
        name, measure = f"m{number}", _measure(resolver, label, wanted)
        if measure is None:
            theirs[name] = wanted  # type: ignore[assignment]
        else:
            ours[name] = measure
            if isinstance(measure, ExactCount):
                theirs_off_the_scan[name] = wanted  # type: ignore[assignment]
        first, *rest = [output.name for output in measure.outputs()] if measure else ["value"]
        labels[output_column(name, first)] = label
        labels |= {output_column(name, output): f"{label}_{output}" for output in rest}
    resolver.refuse_generators()
    query = Query(ours, resolver.keys, _checked_subtotals(subtotals, resolver))
    keys = query.merging.key_outputs
    known = {output.name: output for output in query.finish.outputs}
    outputs = [*keys, *(known.get(name) or Output(name, GROUPING_ID.type) for name in labels)]
    if query.subtotals:
        labels[keys[-1].name] = GROUPING_ID.label
    for label, uses in Counter(map(str.lower, labels.values())).items():
        if uses > 1:
            raise SketchError(
                f"the result would have two columns named '{label}'; rename a measure"
            )

    def work(route: Route) -> DataFrame:
        by_spark = theirs | theirs_off_the_scan if isinstance(route, DataFrameRoute) else theirs
        if not by_spark:
            return resolver.shown(route.answer(query), outputs, labels)
        rest = replace(query, measures={n: m for n, m in ours.items() if n not in by_spark})
        frame = answer_with(resolver, route, rest, by_spark)
        return resolver.shown(frame, outputs, labels, restore=False)

    needs_scan = any(isinstance(wanted, QueryCount) for wanted in theirs_off_the_scan.values())
    return replace(resolver.request(work, None if theirs else query), needs_scan=needs_scan)


def _checked_subtotals(subtotals: str | None, resolver: Resolver) -> str | None:
    if subtotals is None:
        return None
    kind = str(subtotals).lower()
    if kind not in MOST_KEYS:
        raise SketchError(f"subtotals must be 'rollup' or 'cube', not {subtotals!r}")
    if not 1 <= len(resolver.keys) <= MOST_KEYS[kind]:
        raise SketchError(f"a {kind} needs from 1 to {MOST_KEYS[kind]} columns in by")
    keys = [
        resolver.frame.select(term.column.alias("key")) for term in resolver.terms_of(resolver.keys)
    ]
    if len({key.semanticHash() for key in keys}) < len(keys):
        raise SketchError(f"a {kind} cannot have one column twice in by")
    return kind


def _measure(resolver: Resolver, label: str, wanted: object) -> Measure | None:
    """Return our measure for one of the user's, or None if Spark must compute it."""
    if isinstance(wanted, Aggregation):
        return resolver.measure(_SHOWN_AS[wanted.sketch.answers], wanted)
    if isinstance(wanted, QueryCount):
        return _query_count(resolver, wanted)
    if not is_column(wanted):
        remedy = ".of('a column') after the sketch" if isinstance(wanted, Sketch) else "F.expr(…)"
        raise SketchError(
            f"the measure '{label}' must be a sketch's .of(…) or an aggregate Column; try {remedy}"
        )
    call = aggregate_call(resolver.frame, wanted)
    if call is None:
        return None
    try:
        terms = resolve(resolver.frame, call.arguments, counted=False)
    except (SketchError, AnalysisException):  # such as `*` or current_date, on Spark Connect
        return None
    if not all(has_arrow_form(term.type) and not term.explodes for term in terms):
        return None
    if call.function == "count_distinct" and any(term.obstacle() for term in terms):
        return None
    kind = arrow_type(terms[0].type) if terms else None
    if call.function == "count_if":
        if kind is None or not types.is_boolean(kind):
            return None
        passes = terms[0]
        if call.condition is not None:
            passes = replace(passes, column=call.condition & passes.column, path=())
        return Count(condition=resolver.input(passes))
    if call.function in ("sum", "avg") and not isinstance(terms[0].type, T.NumericType):
        return None
    if call.function in ("min", "max") and not is_ordered(kind):
        return None
    condition = resolver.condition(call.condition)
    inputs = resolver.inputs(terms, condition)
    if call.function in ("min", "max"):
        return Extreme(inputs=inputs, condition=condition, greatest=call.function == "max")
    if call.function == "count":
        return Count(inputs=inputs, condition=condition)
    if call.function == "count_distinct":
        return ExactCount(inputs=inputs, condition=condition)
    total = Sum if call.function == "sum" else Average
    return total(inputs=inputs, condition=condition, own_mode=call.own_mode)


def _query_count(resolver: Resolver, wanted: QueryCount) -> Measure:
    if wanted.precision is None:
        terms, condition = (
            resolve_some(resolver.frame, wanted.column),
            resolver.condition(wanted.where),
        )
        return ExactCount(inputs=resolver.inputs(terms, condition), condition=condition)
    sketch = HyperLogLog(wanted.precision).of(wanted.column, where=wanted.where)
    if wanted.kind is not EstimatedCount:
        return resolver.measure(wanted.kind, sketch)
    # A query has no bounds to show that a small count may be one too low, so it must not be.
    is_sure_in_jvm = spark_counts_small_sets() and not wanted.is_merged
    return resolver.measure(EstimatedCount, sketch, may_use_jvm=is_sure_in_jvm)
