"""Whole logical plans: whether one repeats its rows, and running one without some of the rules."""

from __future__ import annotations

from typing import Any

from pyspark.sql import DataFrame, SparkSession

from sparksketch.catalyst.trees import Tree
from sparksketch.spark.jvm import elements, frame_of, in_session, jvm_class, tuned_session
from sparksketch.spark.session import is_classic

# Steps that turn each input row into the same output rows, in the same order, every time.
_ROW_BY_ROW = {"Project", "Filter", "Generate", "Union", "Sample", "SubqueryAlias", "View"}
# Steps that give the same rows every time, but perhaps in another order.
_REORDERING = {"Join", "Sort", "Distinct", "Repartition", "RepartitionByExpression", "ResolvedHint"}
_FIXED_LEAVES = {"Range", "LocalRelation", "OneRowRelation"}
# Spark takes these to be deterministic, but a second query may get other values from them.
_CHANGEABLE_EXPRESSIONS = ("CURRENT_LIKE", "PYTHON_UDF", "SCALA_UDF", "PLAN_EXPRESSION")
_EXCLUDED_RULES = "spark.sql.optimizer.excludedRules"


def is_repeatable(frame: DataFrame, *, in_order: bool = True) -> bool:
    """Say whether each evaluation is known to give the same rows, while its files do not change.

    With `in_order`, they must also come in the same partitions and order.
    """
    if not is_classic(frame.sparkSession):
        return False
    plan = frame._jdf.queryExecution().analyzed()
    return _has_fixed_expressions(frame.sparkSession, plan) and _repeats(plan, in_order)


def has_fixed_rows(spark: SparkSession, plan: Any) -> bool:
    """Say whether a logical plan always gives the same rows. It may end in their extremes."""
    top = plan
    while top.nodeName() in ("Project", "SubqueryAlias", "View"):
        top = top.child()
    if top.nodeName() == "Aggregate":
        parts = [part for whole in Tree(top).parts("expressions") for part in whole.walk()]
        if {p.child.name for p in parts if p.name == "AggregateExpression"} - {
            "Min",
            "Max",
            "Count",
        }:
            return False
        top = top.child()
    return _has_fixed_expressions(spark, plan) and _repeats(top, in_order=False)


def _has_fixed_expressions(spark: SparkSession, plan: Any) -> bool:
    patterns = jvm_class(spark, "org.apache.spark.sql.catalyst.trees.TreePattern")
    changeable = (plan.containsPattern(patterns.withName(n)) for n in _CHANGEABLE_EXPRESSIONS)
    return bool(plan.deterministic()) and not any(changeable)


def _repeats(node: Any, in_order: bool) -> bool:
    name = node.nodeName()
    if name in _ROW_BY_ROW or (name in _REORDERING and not in_order):
        in_order |= name == "Sample"  # which picks rows by their position
        return all(_repeats(child, in_order) for child in elements(node.children()))
    return name in _FIXED_LEAVES or (name == "LogicalRelation" and _is_listed(node))


def _is_listed(node: Any) -> bool:
    """Say whether a relation is a list of files that was fixed when the DataFrame was made."""
    relation = node.relation()
    return (
        relation.getClass().getSimpleName() == "HadoopFsRelation"
        and relation.location().getClass().getSimpleName() == "InMemoryFileIndex"
    )


def without_runtime_filters(frame: DataFrame) -> DataFrame:
    """Return the same query, planned without the subqueries that Spark adds to speed up a join."""
    spark, plan = frame.sparkSession, frame._jdf.queryExecution().analyzed()
    patterns = jvm_class(spark, "org.apache.spark.sql.catalyst.trees.TreePattern")
    if not any(plan.containsPattern(patterns.withName(n)) for n in ("JOIN", "PLAN_EXPRESSION")):
        return frame
    copy = tuned_session(spark, {})
    for name in ("dynamicPartitionPruning", "runtime.bloomFilter"):
        copy.conf.set(f"spark.sql.optimizer.{name}.enabled", False)
    return in_session(copy, frame)


def frame_of_optimized(spark: SparkSession, plan: Any) -> DataFrame:
    """Return a DataFrame that runs part of an optimized plan, with no extension's rule applied.

    An extension's column masks and row filters are in such a plan already, and the marks by which
    it knows that are gone. A step that is added to the DataFrame would have the whole analysed
    again, so checkpoint it first.
    """
    copy = tuned_session(spark, {})
    session = copy._jsparkSession
    optimizer = session.sessionState().optimizer()
    added = (
        optimizer.extendedOperatorOptimizationRules(),
        optimizer.preCBORules(),
        session.experimental().extraOptimizations(),
    )
    names = [rule.ruleName() for rules in added for rule in elements(rules)]
    copy.conf.set(_EXCLUDED_RULES, ",".join([copy.conf.get(_EXCLUDED_RULES, None) or "", *names]))
    plan.setAnalyzed()
    return frame_of(copy, plan)
