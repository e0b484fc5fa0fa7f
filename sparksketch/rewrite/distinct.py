"""The rule that gives distinct counts to the engine. In SQL, it takes three spellings:

    SELECT g, count(DISTINCT u)        FROM t GROUP BY g
    SELECT g, approx_count_distinct(u) FROM t GROUP BY g
    SELECT g, count(*)                 FROM (SELECT DISTINCT g, u FROM t) GROUP BY g

and makes of each, with the step's other aggregates computed in the same pass:

    SELECT g, n FROM summarize(t, by g, n = a HyperLogLog, or the exact count, of u)

>>> plan = read_plan(spark.sql("SELECT count(DISTINCT id), sum(id) FROM range(9)"))
>>> print(distinct_counts(plan, Options()))
Aggregate: count(DISTINCT id) as a HyperLogLog because it is only shown
  Range
>>> plan = read_plan(spark.sql("SELECT count(DISTINCT id) > 5 FROM range(9)"))
>>> print(distinct_counts(plan, Options()))
Aggregate: count(DISTINCT id) as an exact count because it is compared
  Range
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from pyspark.sql import DataFrame

from sparksketch.catalyst.trees import Tree
from sparksketch.engine.request import Request
from sparksketch.questions.summarize import QueryCount
from sparksketch.rewrite.aggregation import (
    Call,
    Rows,
    calls_of,
    spliced,
    with_key_names,
    without_case,
)
from sparksketch.rewrite.conditions import conditions_on_keys
from sparksketch.rewrite.distinct_rows import counting_request, distinct_rows, with_nulls_counted
from sparksketch.rewrite.exactness import ASKED, exact_counts
from sparksketch.rewrite.related import Counted, with_related_reasons
from sparksketch.rewrite.steps import Bounds, Options, Question, Replacement, Step
from sparksketch.rewrite.subtotals import within_their_parts
from sparksketch.sketches.hll.format import MAX_PRECISION

_APPROXIMATE = "HyperLogLogPlusPlus"


class Choice(NamedTuple):
    """How one call is counted, and why."""

    subject: str  # its SQL
    precision: int | None  # of its HyperLogLog, or None if it is exact
    reason: str


def distinct_counts(plan: Step, options: Options) -> Step:
    """Give each Aggregate step one question for all of its distinct counts."""
    steps = [step for step in (*plan.below(), plan) if step.tree.name == "Aggregate"]
    calls = {step.tree: calls_of(step.tree) for step in steps}
    found = [(step.tree, *pair) for step in steps for pair in _counts(step, calls[step.tree])]
    if not found and not any(c.function.name == _APPROXIMATE for cs in calls.values() for c in cs):
        return plan
    names = () if isinstance(options.exact, bool) else options.exact
    exact = exact_counts(plan.builder, plan.tree, names)

    def reason_for(call: Call) -> str | None:
        reasons = [ASKED] if options.exact is True else [exact.get(id) for id in call.ids]
        return ASKED if ASKED in reasons else next(filter(None, reasons), None)

    counts = [c._replace(reason=reason_for(calls[tree][i]) or c.reason) for tree, i, c in found]
    choices: dict[Tree, dict[int, Choice]] = {tree: {} for tree in calls}
    for (tree, i, count), reason in zip(
        found, with_related_reasons(plan.tree, counts), strict=True
    ):
        precision = None if reason else options.precision
        choices[tree][i] = Choice(count.subject, precision, reason or "it is only shown")

    def with_question(step: Step) -> Step:
        if step.tree not in calls:
            return step
        chosen, findings = choices[step.tree], []
        for i, call in enumerate(calls[step.tree]):
            if call.function.name == _APPROXIMATE:
                choice = Choice(call.tree.java.sql(), _precision(options, call), "it asks for one")
                if refusal := _reason_against(choice, reason_for(call), options):
                    findings.append(step.finding([choice.subject], refusal, Counts))
                else:
                    chosen = chosen | {i: choice}
        if chosen:
            conditions = conditions_on_keys(step.builder, step.tree)
            is_of_rows = distinct_rows(step.tree) is not None
            ask = partial(Counts, choices=chosen, conditions=conditions, is_of_rows=is_of_rows)
            findings.append(step.finding([chosen[i].subject for i in sorted(chosen)], None, ask))
        return replace(step, findings=(*step.findings, *findings))

    return plan.transformed(with_question)


def _counts(step: Step, calls: Sequence[Call]) -> Iterator[tuple[int, Counted]]:
    """Yield the calls that ask for an exact distinct count, each after its place among all."""
    tree = step.tree
    rows = distinct_rows(tree) if calls else None
    for place, call in enumerate(calls):
        if rows:
            subject = f"{call.tree.java.sql()} over SELECT DISTINCT"
            yield place, Counted(tree, rows.columns, subject, "it is a plain count of rows")
        elif call.function.name == "Count" and call.is_distinct:
            reason = step.refusal
            if tree.child.name == "Expand" and not Rows.of(step.builder, tree).subtotals:
                reason = "estimates for its grouping sets could contradict each other"
            yield place, Counted(tree, call.function.children, call.tree.java.sql(), reason)


def _precision(options: Options, call: Call) -> int:
    # As Spark sizes its own sketch, from the relative error that was asked for.
    return max(options.precision, math.ceil(2 * math.log2(1.106 / call.function.java.relativeSD())))


def _reason_against(choice: Choice, reason: str | None, options: Options) -> str | None:
    """Say why an `approx_count_distinct` must be Spark's own."""
    if reason and options.exact:  # a named column may depend on it, if it is not only shown
        return "Spark's own answer was asked for"
    is_too_fine = (choice.precision or 0) > MAX_PRECISION
    return "it asks for a smaller error than the largest HyperLogLog has" if is_too_fine else None


@dataclass(frozen=True, kw_only=True)
class Counts(Question):
    """An Aggregate step as one summary, in which some calls are distinct counts."""

    choices: Mapping[int, Choice]  # for those calls, by their places in `calls_of`
    conditions: Sequence[Tree] = ()  # from further up the query, that drop whole groups
    is_of_rows: bool = False  # they count the rows of a DISTINCT

    def method_for(self, subject: str) -> str:
        choice = next(choice for choice in self.choices.values() if choice.subject == subject)
        method = "a HyperLogLog" if choice.precision else "an exact count"
        return f"{method} because {choice.reason}"

    def request(self, step: Tree) -> Request[DataFrame]:
        if self.is_of_rows:
            return counting_request(self.builder, step, self.conditions)
        rows = Rows.of(self.builder, step, self.conditions)
        measures: dict[str, Any] = {}
        for i, call in enumerate(calls_of(step)):
            if i in self.choices:
                values, conditions = zip(*map(without_case, call.function.children), strict=True)
                measures[f"m{i}"] = QueryCount(
                    column=list(map(rows.column, values)),
                    where=rows.condition([call.condition, *conditions]),
                    precision=self.choices[i].precision,
                    is_merged=bool(rows.subtotals),
                )
            else:
                measures[f"m{i}"] = self.builder.column(call.tree)
        return rows.summary(measures)

    def replacement(self, step: Tree, answer: DataFrame) -> Replacement | Question:
        answer = with_key_names(step, answer)
        answer = with_nulls_counted(answer) if self.is_of_rows else answer
        calls, keys = calls_of(step), answer.columns[: len(step.parts("groupingExpressions"))]
        shown = [i for i, c in self.choices.items() if c.precision and calls[i].is_distinct]
        if shown and step.child.name == "Expand":
            lowered = within_their_parts(answer, keys, [f"m{i}" for i in shown])
            if lowered is None:
                reason = "there are too many subtotals to check"
                exact = {i: Choice(self.choices[i].subject, None, reason) for i in shown}
                return replace(self, choices={**self.choices, **exact})
            answer = lowered
        exact_names = [f"m{i}" for i, choice in self.choices.items() if not choice.precision]
        return spliced(self.builder, step, answer, exact_names)

    def unanswered(self, step: Tree) -> Replacement:
        """Return the step for Spark to compute, with bounds so that the columns stay the same."""
        calls, bounds = calls_of(step), {}
        for call in (calls[place] for place in self.choices):
            unknown = self.builder.call("Literal", None, call.tree.java.dataType())
            for item, column in zip(step.parts("aggregateExpressions"), step.output, strict=True):
                if item.unaliased.means(call.tree):
                    bound = column if call.function.name == "Count" else unknown
                    bounds[column.id] = Bounds(lower=bound, upper=bound)
        return Replacement(step, bounds)

    def repeats(self, step: Tree, other: Question, other_step: Tree) -> bool:
        if not isinstance(other, Counts) or other._precisions != self._precisions:
            return False
        return bool(self._filtered(step).java.sameResult(other._filtered(other_step).java))

    @property
    def _precisions(self) -> dict[int, int | None]:
        return {place: choice.precision for place, choice in self.choices.items()}

    def _filtered(self, step: Tree) -> Tree:
        builder = self.builder
        return builder.with_children(step, [builder.filtered(self.conditions, step.child)])
