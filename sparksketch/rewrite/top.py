"""The rule that finds the top groups by a count or a sum without sorting them all. It takes

    SELECT p, count(*) AS n FROM t GROUP BY p ORDER BY n DESC LIMIT 5

and makes of it

    SELECT p, count(*) AS n FROM t WHERE p IN (certified_top(t, p, 5)) GROUP BY p
    ORDER BY n DESC LIMIT 5

A top-k summary certifies every group that can be among the first, ties included. Their aggregates
are exact, and the query's own ORDER BY and LIMIT stay, so the answer is that of the SQL. The same
goes for the first of each partition by `row_number`, `rank` or `dense_rank` over `count(*)`, and
for `HAVING count(*) > n`.

>>> query = "SELECT id, count(*) AS n FROM range(9) GROUP BY id ORDER BY n DESC LIMIT 5"
>>> print(top_groups(read_plan(spark.sql(query)), Options()))
GlobalLimit
  LocalLimit
    Sort
      Aggregate: the top 5 by count(1) as a certified top-k
        Range
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparksketch.catalyst.nodes import LABELS
from sparksketch.catalyst.trees import Builder, Tree
from sparksketch.engine.request import Request
from sparksketch.errors import SketchError
from sparksketch.measures.candidates import Threshold
from sparksketch.questions.certified import MOST_CERTIFIED, Certified, certified_top
from sparksketch.rewrite.aggregation import Call, Rows, calls_of, spliced, with_key_names
from sparksketch.rewrite.conditions import conditions_on_keys
from sparksketch.rewrite.limits import least_passing, row_numbers_taken, rows_taken
from sparksketch.rewrite.steps import Options, Question, Replacement, Step

_MOST_DENSE = 100
_NUMBERING = ("RowNumber", "Rank", "DenseRank")


class _Ranking(NamedTuple):
    call: int  # its place in `calls_of`
    threshold: Threshold
    partition: Sequence[int] = ()  # the places of the keys within whose values it ranks
    obstacle: str | None = None

    def subject(self, step: Tree) -> str:
        """Name the groups that are wanted, for a message."""
        amount = calls_of(step)[self.call].tree.java.sql()
        if self.threshold.k is None:
            return f"the groups whose {amount} is at least {self.threshold.least:,}"
        return (
            f"the top {self.threshold.k:,} by {amount}{' of each partition' * bool(self.partition)}"
        )


def top_groups(plan: Step, options: Options) -> Step:
    """Give a first question to each Aggregate step of which only the top groups are wanted."""

    def with_top(step: Step) -> Step:
        tree = step.tree
        if tree.name != "Aggregate" or not tree.parts("groupingExpressions"):
            return step
        ranking = _ranking(step.builder, tree)
        if (ranking is None or ranking.obstacle) and not step.questions:
            ranking = _having(step.builder, tree) or ranking
        if ranking is None:
            return step
        conditions = conditions_on_keys(step.builder, tree)
        ask = partial(
            _TopGroups, ranking=ranking, conditions=conditions, is_last=not step.questions
        )
        finding = step.finding([ranking.subject(tree)], ranking.obstacle, ask)
        return replace(step, findings=(finding, *step.findings))

    return plan.transformed(with_top)


def _having(builder: Builder, step: Tree) -> _Ranking | None:
    """Find a least value for a count. One of up to 2 keeps too many groups."""
    pairs = list(zip(step.parts("aggregateExpressions"), step.output, strict=True))
    for place, call in enumerate(calls_of(step)):
        if call.function.name == "Count" and not call.is_distinct:
            columns = {column.id for item, column in pairs if item.unaliased.means(call.tree)}
            if (least := least_passing(builder, step, columns) or 0) > 2:
                return _Ranking(place, Threshold(least=min(least, 2**62)))
    return None


def _ranking(builder: Builder, step: Tree) -> _Ranking | None:
    between = []
    for above in step.ancestors():
        if above.name not in {*LABELS, "Project", "Filter"}:
            break
        between.append(above)
    else:
        return None

    def lowered(expression: Tree) -> Tree:
        for project in reversed([below for below in between if below.name == "Project"]):
            expression = builder.expanded(expression, project.parts("projectList"))
        return builder.expanded(expression, step.parts("aggregateExpressions"))

    is_window = above.name == "Window"
    k = row_numbers_taken(builder, above, _NUMBERING) if is_window else rows_taken(above)
    if k is None:
        return None
    order = above.parts("orderSpec" if is_window else "order")[0]
    if (key := lowered(order.child)).name != "AggregateExpression" or order.java.isAscending():
        return None
    place, call = next((i, c) for i, c in enumerate(calls_of(step)) if key.id in c.ids)
    if call.function.name not in ("Count", "Sum") or call.is_distinct:
        return None
    keys = step.parts("groupingExpressions")
    within = [lowered(part) for part in above.parts("partitionSpec")] if is_window else []
    partition = [i for i, key in enumerate(keys) if any(map(key.unaliased.means, within))]
    numberings = above.parts("windowExpressions") if is_window else []
    is_dense = any(item.unaliased.child.name == "DenseRank" for item in numberings)
    most, obstacle = _MOST_DENSE if is_dense else MOST_CERTIFIED, None
    if any(below.name == "Filter" or not below.is_deterministic() for below in between):
        obstacle = "its groups are filtered or numbered before they are sorted"
    elif call.function.name == "Sum" and order.java.nullOrdering().sql() == "NULLS FIRST":
        obstacle = "its null sums come first"
    elif not 0 < k <= most:
        obstacle = f"its limit is not from 1 to {most:,}"
    elif is_window and not _counts_every_row(call):
        obstacle = "its window ranks by more than a plain count of rows"
    elif len(partition) != len(within) or len(partition) == len(keys):
        obstacle = "its window's partitions are not some of its groups' keys"
    return _Ranking(place, Threshold(k=k, is_dense=is_dense), partition, obstacle)


def _counts_every_row(call: Call) -> bool:
    return call.function.name == "Count" and not (call.condition or call.counted)


@dataclass(frozen=True, kw_only=True)
class _TopGroups(Question):
    """An Aggregate step, narrowed to the groups that a summary certifies."""

    ranking: _Ranking
    conditions: Sequence[Tree]  # from further up the query, that drop whole groups
    is_last: bool  # no other question follows, to compute the aggregates

    method = "a certified top-k"
    risk = "the counts are too even, a weight is negative or too few groups have a count"

    def _places(self, step: Tree) -> list[int]:
        """The places of the step's keys in the order of the answer: the partition's come first."""
        partition, count = self.ranking.partition, len(step.parts("groupingExpressions"))
        return [*partition, *(place for place in range(count) if place not in partition)]

    def request(self, step: Tree) -> Request[Certified]:
        plan = self.builder.filtered(self.conditions, step.child)
        rows = Rows(self.builder, plan, step.parts("groupingExpressions"))
        call = calls_of(step)[self.ranking.call]
        is_sum = call.function.name == "Sum"
        present = [] if is_sum else [self.builder.call("IsNotNull", part) for part in call.counted]
        keys, outer = (
            [rows.column(rows.keys[i]) for i in self._places(step)],
            len(self.ranking.partition),
        )
        return certified_top.request(
            rows.frame,
            keys[outer:],
            self.ranking.threshold,
            by=keys[:outer] or None,
            where=rows.condition([call.condition, *present]),
            weight=rows.column(call.function.child) if is_sum else None,
        )

    def replacement(self, step: Tree, answer: Certified) -> Replacement | Question:
        builder, calls = self.builder, calls_of(step)
        k = self.ranking.threshold.k or 0
        if not _counts_every_row(calls[self.ranking.call]) and answer.positive < k:
            raise SketchError(
                "groups with nothing to count are among the first, and no summary has them"
            )
        names = dict(zip(self._places(step), answer.frame.columns, strict=False))
        found = answer.frame.select(*(names[place] for place in sorted(names)), "count")
        if answer.exact and len(calls) == 1:
            return spliced(builder, step, found.withColumnRenamed("count", "m0"))
        groups = found.drop("count")
        pairs = zip(step.parts("groupingExpressions"), groups.columns, strict=True)
        equal = [builder.column(key).eqNullSafe(groups[name]) for key, name in pairs]
        rows = builder.frame(builder.filtered(self.conditions, step.child))
        chosen = builder.plan(rows.join(F.broadcast(groups), equal, "semi"))
        if self.is_last:
            return _Recount(builder=builder, subjects=self.subjects, rows=chosen)
        return Replacement(builder.with_children(step, [chosen]))


@dataclass(frozen=True, kw_only=True)
class _Recount(Question):
    """An Aggregate step's exact aggregates, from the rows of the certified groups."""

    rows: Tree

    method = _TopGroups.method

    def request(self, step: Tree) -> Request[DataFrame]:
        measures = {f"m{i}": self.builder.column(c.tree) for i, c in enumerate(calls_of(step))}
        return Rows(self.builder, self.rows, step.parts("groupingExpressions")).summary(measures)

    def replacement(self, step: Tree, answer: DataFrame) -> Replacement:
        return spliced(self.builder, step, with_key_names(step, answer))
