"""Counts of the rows of a DISTINCT, as exact distinct counts of its input. It takes

    SELECT g, count(*) FROM (SELECT DISTINCT g, u FROM t) GROUP BY g

and makes of it

    SELECT g, count(DISTINCT u) + coalesce(max(if(u IS NULL, 1, NULL)), 0) FROM t GROUP BY g

An INTERSECT or an EXCEPT is a DISTINCT too.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparksketch.catalyst.trees import Builder, Tree
from sparksketch.engine.request import Request
from sparksketch.errors import SketchError
from sparksketch.questions.summarize import QueryCount
from sparksketch.rewrite.aggregation import Rows, calls_of, lowered, lowered_filters, steps_from


class DistinctRows(NamedTuple):
    """A DISTINCT below a step that counts its rows."""

    between: list[Tree]  # the steps from the counting one down to the DISTINCT, which is the last
    columns: list[Tree]  # what it makes distinct, on the columns of its input


def distinct_rows(step: Tree) -> DistinctRows | None:
    """Find the DISTINCT, or the GROUP BY with no aggregates, whose rows the step only counts."""
    if not only_counts_rows(step):
        return None
    below = (between := steps_from(step.child))[-1]
    columns = distinct_columns(below)
    return DistinctRows(between, columns) if columns and below.is_deterministic() else None


def only_counts_rows(step: Tree) -> bool:
    """Say whether each call of an Aggregate step is a `count` without DISTINCT."""
    return all(call.function.name == "Count" and not call.is_distinct for call in calls_of(step))


def distinct_columns(step: Tree) -> list[Tree]:
    """Return what a step makes distinct, or nothing if it does more than drop repeated rows."""
    if step.name == "Aggregate" and not calls_of(step):
        return step.parts("groupingExpressions")
    if step.name == "Deduplicate":
        keys = step.parts("keys")
        return keys if {key.id for key in keys} == {column.id for column in step.output} else []
    return step.output if step.name == "Distinct" or _is_set_operation(step) else []


def _is_set_operation(step: Tree) -> bool:
    return step.name in ("Intersect", "Except") and not step.java.isAll()


def counting_request(
    builder: Builder, step: Tree, conditions: Sequence[Tree]
) -> Request[DataFrame]:
    """Return the request for a step that has `distinct_rows`. The conditions only save work."""
    found = distinct_rows(step)
    if not found:
        raise SketchError("its input is no longer a DISTINCT, since that was answered first")
    below = partial(lowered, builder, steps=found.between)
    filters = lowered_filters(builder, found.between)
    last = found.between[-1]  # the scan itself sees through a set operation's DISTINCT
    plan = builder.filtered(
        [*filters, *map(below, conditions)], last if _is_set_operation(last) else last.child
    )
    rows = Rows(builder, plan, [below(key) for key in step.parts("groupingExpressions")])
    tested = [below(call.condition) for call in calls_of(step) if call.condition]
    _require_no_floats(found, [*filters, *tested, *rows.keys])
    columns = [c for c in found.columns if not any(map(c.means, rows.keys))] or found.columns
    values = [builder.column(column).alias(f"c{i}") for i, column in enumerate(columns)]
    # DISTINCT keeps a null and a count skips it. So count a struct, or else add the null.
    value = F.struct(*values) if len(columns) > 1 else rows.column(columns[0])
    null = builder.call("IsNull", columns[0]) if len(columns) == 1 else None
    measures: dict[str, Any] = {}
    for i, call in enumerate(calls_of(step)):
        parts = [call.condition, *(builder.call("IsNotNull", part) for part in call.counted)]
        passing = [below(part) for part in parts if part]
        measures[f"m{i}"] = QueryCount(column=value, where=rows.condition(passing), precision=None)
        if null:
            measures[f"nulls{i}"] = F.max(F.when(rows.condition([*passing, null]), 1))  # type: ignore[arg-type]
    return rows.summary(measures)


def _require_no_floats(found: DistinctRows, expressions: Sequence[Tree]) -> None:
    """Refuse to compute on a DISTINCT's floats before it, since it turns -0.0 into 0.0."""
    kinds = {column: column.java.dataType().catalogString() for column in found.columns}
    floats = [column for column, kind in kinds.items() if "float" in kind or "double" in kind]
    computed = [e for e in expressions if floats and not any(map(e.means, found.columns))]
    if any(part.means(column) for e in computed for part in e.walk() for column in floats):
        raise SketchError("it computes on floats of the DISTINCT, which would see their -0.0")


def with_nulls_counted(answer: DataFrame) -> DataFrame:
    """Add one to each count in the answer to a `counting_request` whose values included null."""
    places = [name.removeprefix("nulls") for name in answer.columns if name.startswith("nulls")]
    return answer.withColumns({f"m{i}": F.expr(f"m{i} + coalesce(nulls{i}, 0)") for i in places})
