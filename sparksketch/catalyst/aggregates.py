"""Recognising a Column that is one call of a plain aggregate, such as `F.sum("amount")`."""

from __future__ import annotations

from typing import Any, NamedTuple

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession

from sparksketch.catalyst.trees import column_of
from sparksketch.spark.jvm import elements
from sparksketch.spark.session import is_classic, is_on

# By Catalyst's class, and by the names that Spark Connect sends.
_BY_CLASS = {
    "Count": "count",
    "CountIf": "count_if",
    "Sum": "sum",
    "Min": "min",
    "Max": "max",
    "Average": "avg",
}
_BY_NAME = {name: name for name in _BY_CLASS.values()} | {"mean": "avg"}


class AggregateCall(NamedTuple):
    """`function(arguments) FILTER (WHERE condition)`. `count(*)` has no arguments."""

    function: str  # count, count_distinct, count_if, sum, min, max or avg
    arguments: list[str | Column]
    condition: Column | None = None
    # "ANSI" or "LEGACY", for a sum or average that does not follow the session, as in a view.
    own_mode: str | None = None


def aggregate_call(frame: DataFrame, column: Column) -> AggregateCall | None:
    """Take apart a plain aggregate. Return None for `sum(DISTINCT …)`, `try_sum` and the like."""
    try:
        return (_from_catalyst if is_classic(frame.sparkSession) else _from_client)(frame, column)
    except AnalysisException:  # such as grouping(), or a grouping column
        return None


def _from_catalyst(frame: DataFrame, column: Column) -> AggregateCall | None:
    spark = frame.sparkSession
    plan = frame.agg(column)._jdf.queryExecution().analyzed()
    source = frame._jdf.queryExecution().analyzed()
    if plan.nodeName() != "Aggregate" or not plan.child().fastEquals(source):
        return None
    call = plan.aggregateExpressions().head()
    while call.nodeName() == "Alias":
        call = call.child()
    if call.nodeName() != "AggregateExpression":
        return None
    function = call.aggregateFunction()
    name = _BY_CLASS.get(function.nodeName())
    if call.isDistinct():
        name = "count_distinct" if name == "count" else None
    if name is None or function.prettyName().startswith("try_"):
        return None
    arguments = elements(function.children())
    if name == "count":  # a constant that is not null counts every row
        arguments = [a for a in arguments if a.nodeName() != "Literal" or a.nullable()]
    condition = column_of(spark, call.filter().get()) if call.filter().isDefined() else None
    columns: list[str | Column] = [column_of(spark, argument) for argument in arguments]
    own_mode = _own_mode(spark, function) if name in ("sum", "avg") else None
    return AggregateCall(name, columns, condition, own_mode)


def _own_mode(spark: SparkSession, function: Any) -> str | None:
    holder = function.evalContext() if "evalContext" in dir(function) else function
    mode = str(holder.evalMode().toString())
    return None if (mode == "ANSI") == is_on(spark, "spark.sql.ansi.enabled") else mode


def _from_client(frame: DataFrame, column: Any) -> AggregateCall | None:
    """Read the call from how the client built the Column, since Spark Connect hides the plan."""
    call = column._expr
    while type(call).__name__ == "ColumnAlias":
        call = call._child
    if type(call).__name__ != "UnresolvedFunction":
        return None
    if call._is_distinct:
        _ = frame.agg(column).schema  # it must be one that Spark accepts
        arguments = [_client_argument(column, argument) for argument in call._args]
        return AggregateCall("count_distinct", arguments) if call._name == "count" else None
    if call._name not in _BY_NAME or len(call._args) != 1:
        return None
    (argument,) = call._args
    kind, name = type(argument).__name__, _BY_NAME[call._name]
    if kind == "UnresolvedStar":
        return (
            AggregateCall(name, [])
            if name == "count" and str(argument) == "unresolvedstar()"
            else None
        )
    if name == "count" and kind == "LiteralExpression" and argument._value is not None:
        return AggregateCall(name, [])
    _ = frame.agg(column).schema  # it must be one that Spark accepts
    return AggregateCall(name, [_client_argument(column, argument)])


def _client_argument(column: Any, argument: Any) -> str | Column:
    if type(argument).__name__ == "ColumnReference" and argument._plan_id is None:
        return str(argument._unparsed_identifier)
    return type(column)(argument)
