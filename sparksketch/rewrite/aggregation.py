"""One `Aggregate` step as a call of `summarize`, and that call's result in the step's place."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from pyspark.sql import Column, DataFrame

from sparksketch.catalyst.nodes import LABELS, Node
from sparksketch.catalyst.trees import Builder, Tree
from sparksketch.engine.request import Request
from sparksketch.naming import backticked
from sparksketch.questions.summarize import MOST_KEYS, summarize
from sparksketch.rewrite.steps import Bounds, Replacement
from sparksketch.spark.columns import ColumnLike

N = TypeVar("N", bound=Node)

APPROXIMATE_COUNT = "HyperLogLogPlusPlus"  # the function behind approx_count_distinct


@dataclass(frozen=True)
class Call:
    """An aggregate function of a step, which may stand in it several times."""

    tree: Tree
    ids: list[int]

    @property
    def function(self) -> Tree:
        """The function without DISTINCT and FILTER. Its children are the arguments."""
        return self.tree.child

    @property
    def condition(self) -> Tree | None:
        """The condition of its FILTER, if it has one."""
        return self.tree.children[1] if len(self.tree.children) > 1 else None

    @property
    def is_distinct(self) -> bool:
        """Whether it has DISTINCT."""
        return bool(self.tree.java.isDistinct())

    @property
    def counted(self) -> list[Tree]:
        """The arguments of a count that may be null."""
        return [argument for argument in self.function.children if argument.java.nullable()]


def calls_of(step: Tree) -> list[Call]:
    """Return an Aggregate step's calls, in the order of their first use."""
    calls: list[Call] = []
    for item in step.parts("aggregateExpressions"):
        for found in _aggregates(item):
            same = next((call for call in calls if call.tree.means(found)), None)
            if same is None:
                calls.append(same := Call(found, []))
            same.ids.append(found.id)
    return calls


def _aggregates(expression: Tree) -> Iterator[Tree]:
    if expression.name == "AggregateExpression":
        yield expression
    else:
        for child in expression.children:
            yield from _aggregates(child)


class Filtered(NamedTuple, Generic[N]):
    """A value that is null unless a condition holds."""

    value: N
    condition: N | None


def without_case(argument: N) -> Filtered[N]:
    """Split `CASE WHEN c THEN x END` into x and c, so that several counts share x's hashes."""
    if argument.name in ("CaseWhen", "If") and len(argument.children) <= 3:
        condition, value, *otherwise = argument.children
        if all(part.is_null for part in otherwise) and condition.is_deterministic():
            return Filtered(value, condition)
    return Filtered(argument, None)


def steps_from(top: Tree) -> list[Tree]:
    """List a plan's top steps, down to the first that does more than select or filter."""
    found = [top]
    while top.name in {*LABELS, "Project", "Filter"} and top.is_deterministic():
        if top.has_subqueries:  # its outer columns could not be renamed
            break
        found.append(top := top.child)
    return found


def lowered(builder: Builder, expression: Tree, steps: Sequence[Tree]) -> Tree:
    """Spell an expression on the columns below these steps, each of which reads the next."""
    for step in steps:
        field = {"Project": "projectList", "Aggregate": "aggregateExpressions"}.get(step.name)
        expression = builder.expanded(expression, step.parts(field)) if field else expression
    return expression


def lowered_filters(builder: Builder, steps: Sequence[Tree]) -> list[Tree]:
    """Return the conditions of the filters among these steps, `lowered`, the lowest first."""
    return [
        lowered(builder, Tree(step.java.condition()), steps[i:])
        for i, step in reversed(list(enumerate(steps)))
        if step.name == "Filter"
    ]


@dataclass(frozen=True)
class Rows:
    """The input of a question, and the keys to group it by."""

    builder: Builder
    plan: Tree
    keys: Sequence[Tree]
    subtotals: str | None = None

    @staticmethod
    def of(builder: Builder, step: Tree, conditions: Sequence[Tree] = ()) -> Rows:
        """Return what an Aggregate step takes in. The conditions only save work."""
        keys = step.parts("groupingExpressions")
        rows = Rows(builder, builder.filtered(conditions, step.child), keys)
        return (rows._with_subtotals(step) if step.child.name == "Expand" else None) or rows

    def _with_subtotals(self, step: Tree) -> Rows | None:
        """Recognise a rollup or cube, which Spark analyses into a row for each grouping set.

        Each copy has the input's columns, then the keys or nulls, then the grouping id. Other
        grouping sets stay in that form, as an input with one more key.
        """
        expand, count = step.child, len(self.keys) - 1
        added = expand.output[-count - 1 :]
        if count < 1 or added[-1].java.name() != "spark_grouping_id":
            return None
        if [key.id for key in self.keys if key.is_column] != [column.id for column in added]:
            return None
        copies = [row.parts("toList")[-count - 1 :] for row in expand.parts("projections")]
        numbers = sorted(int(copy[-1].java.value()) for copy in copies)
        if numbers == [(1 << i) - 1 for i in range(count + 1)]:
            kind = "rollup"
        elif len(numbers) == 1 << count and len(set(numbers)) == len(numbers):
            kind = "cube"
        else:
            return None
        *finest, _ = next(copy for copy in copies if copy[-1].java.value() == 0)
        source = expand.child
        if source.name != "Project" or not source.is_deterministic() or count > MOST_KEYS[kind]:
            return None
        if not all(call.tree.reads_only(source.child) for call in calls_of(step)):
            return None
        keys = [self.builder.expanded(key, source.parts("projectList")) for key in finest]
        return replace(self, plan=source.child, keys=keys, subtotals=kind)

    @cached_property
    def frame(self) -> DataFrame:
        """The plan as a source."""
        return self.builder.frame(self.plan)

    def column(self, expression: Tree) -> ColumnLike:
        """Return a question's argument: a name if that is unambiguous, since it plans faster."""
        if expression.is_column:
            name = expression.java.name()
            if [other.lower() for other in self.frame.columns].count(name.lower()) == 1:
                return backticked(name)
        return self.builder.column(expression)

    def condition(self, parts: Sequence[Tree | None]) -> Column | None:
        """Join those of these predicates that are given into one."""
        found = self.builder.all_of(filter(None, parts))
        return None if found is None else self.builder.column(found)

    def summary(self, measures: Mapping[str, Any]) -> Request[DataFrame]:
        """Return the request for these measures of each group."""
        by = [self.column(key) for key in self.keys]
        return summarize.request(self.frame, by, subtotals=self.subtotals, **measures)


def with_key_names(step: Tree, summary: DataFrame) -> DataFrame:
    """Name a summary's first columns key0, key1, …, for the step's keys and any grouping id."""
    keys = [f"key{i}" for i in range(len(step.parts("groupingExpressions")))]
    return summary.toDF(*keys, *summary.columns[len(keys) :])


def spliced(
    builder: Builder, step: Tree, result: DataFrame, exact: Sequence[str] = ()
) -> Replacement:
    """Return a plan with the step's columns, from a result that has each group's values.

    Its columns are the keys, then m0, m1, … for `calls_of(step)`, and any m0_lower and m0_upper.
    The columns that `exact` names are their own bounds.
    """
    calls, keys = calls_of(step), step.parts("groupingExpressions")
    values = [*result.columns[: len(keys)], *(f"m{i}" for i in range(len(calls)))]
    names = [*values, *(name for name in result.columns if name not in values)]
    ordered = result if names == result.columns else result.selectExpr(*names)
    plan = builder.typed_like(ordered, [*keys, *(call.tree for call in calls)])
    columns = dict(zip(names, plan.output, strict=True))
    by_id = {id: columns[f"m{i}"] for i, call in enumerate(calls) for id in call.ids}
    by_key = [(k, c) for k, c in zip(keys, plan.output, strict=False) if not k.java.foldable()]
    bounds = {
        column.id: Bounds(columns[f"{name}_lower"], columns[f"{name}_upper"])
        for name, column in columns.items()
        if f"{name}_lower" in columns
    } | {columns[name].id: Bounds(columns[name], columns[name]) for name in exact}

    def replacement(part: Tree) -> Tree | None:
        if part.name == "AggregateExpression":
            return by_id[part.id]
        return next((column for key, column in by_key if key.unaliased.means(part)), None)

    items = [
        builder.alias_as(builder.substituted(item.unaliased, replacement), column)
        for item, column in zip(step.parts("aggregateExpressions"), step.output, strict=True)
    ]
    return Replacement(builder.project(items, plan), bounds)
