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
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from sparksketch.catalyst.trees import Tree
from sparksketch.rewrite.aggregation import (
    APPROXIMATE_COUNT,
    Call,
    Rows,
    calls_of,
    lowered,
    steps_from,
)
from sparksketch.rewrite.conditions import conditions_on_keys
from sparksketch.rewrite.counting.before_join import with_join_last
from sparksketch.rewrite.counting.counts import Choice, Counts
from sparksketch.rewrite.counting.distinct_rows import distinct_rows
from sparksketch.rewrite.counting.exactness import ASKED, traced_counts
from sparksketch.rewrite.counting.related import Counted, with_related_reasons
from sparksketch.rewrite.steps import Options, Step
from sparksketch.sketches.hll.format import MAX_PRECISION


def distinct_counts(plan: Step, options: Options) -> Step:
    """Give each Aggregate step one question for all of its distinct counts."""
    steps = [step for step in (*plan.below(), plan) if step.tree.name == "Aggregate"]
    calls = {step.tree: calls_of(step.tree) for step in steps}
    found = [(step.tree, *pair) for step in steps for pair in _counts(step, calls[step.tree])]
    if not found and not any(
        c.function.name == APPROXIMATE_COUNT for cs in calls.values() for c in cs
    ):
        return plan
    exact, shown = traced_counts(plan.tree)
    for column in plan.tree.output if options.exact else ():
        if options.is_exact(column.label):
            exact |= dict.fromkeys(shown.get(column.id, ()), ASKED)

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
            if call.function.name == APPROXIMATE_COUNT:
                choice = Choice(call.tree.java.sql(), _precision(options, call), "it asks for one")
                if refusal := _reason_against(choice, reason_for(call), options):
                    findings.append(step.finding([choice.subject], refusal, Counts))
                else:
                    chosen = chosen | {i: choice}
        if chosen:
            conditions = conditions_on_keys(step.builder, step.tree)
            is_of_rows = distinct_rows(step.tree) is not None
            ask = partial(Counts, choices=chosen, conditions=conditions, is_of_rows=is_of_rows)
            finding = step.finding([chosen[i].subject for i in sorted(chosen)], None, ask)
            findings.append(
                with_join_last(finding, step.tree) if isinstance(finding, Counts) else finding
            )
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
            elif not reason and _are_shuffled_by(step, call.function.children):
                reason = "Spark has shuffled the rows by those values already"
            yield place, Counted(tree, call.function.children, call.tree.java.sql(), reason)


def _are_shuffled_by(step: Step, values: Sequence[Tree]) -> bool:
    """Say whether an aggregate or a window below has left Spark's exact count little to do."""
    *above, below = steps_from(step.tree.child)
    if below.name == "Window":
        keys, items = below.parts("partitionSpec"), []
    elif below.name == "Aggregate" and calls_of(below):
        keys, items = below.parts("groupingExpressions"), [below]
    else:
        return False
    counted = [lowered(step.builder, value, [*above, *items]) for value in values]
    return bool(keys) and all(any(map(key.means, counted)) for key in keys)


def _precision(options: Options, call: Call) -> int:
    # As Spark sizes its own sketch, from the relative error that was asked for.
    return max(options.precision, math.ceil(2 * math.log2(1.106 / call.function.java.relativeSD())))


def _reason_against(choice: Choice, reason: str | None, options: Options) -> str | None:
    """Say why an `approx_count_distinct` must be Spark's own."""
    if reason and options.exact:  # a named column may depend on it, if it is not only shown
        return "Spark's own answer was asked for"
    is_too_fine = (choice.precision or 0) > MAX_PRECISION
    return "it asks for a smaller error than the largest HyperLogLog has" if is_too_fine else None
