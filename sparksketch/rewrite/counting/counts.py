"""The question that answers an Aggregate step which has distinct counts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pyspark.sql import DataFrame

from sparksketch.catalyst.trees import Tree
from sparksketch.engine.request import Request
from sparksketch.questions.summarize import QueryCount
from sparksketch.rewrite.aggregation import (
    Rows,
    calls_of,
    spliced,
    with_key_names,
    without_case,
)
from sparksketch.rewrite.counting.distinct_rows import counting_request, with_nulls_counted
from sparksketch.rewrite.counting.subtotals import within_their_parts
from sparksketch.rewrite.steps import Question, Replacement


class Choice(NamedTuple):
    """How one call is counted, and why."""

    subject: str  # its SQL
    precision: int | None  # of its HyperLogLog, or None if it is exact
    reason: str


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

    def repeats(self, step: Tree, other: Question, other_step: Tree) -> bool:
        if type(other) is not Counts or other._precisions != self._precisions:
            return False
        return bool(self._filtered(step).java.sameResult(other._filtered(other_step).java))

    @property
    def _precisions(self) -> dict[int, int | None]:
        return {place: choice.precision for place, choice in self.choices.items()}

    def _filtered(self, step: Tree) -> Tree:
        builder = self.builder
        return builder.with_children(step, [builder.filtered(self.conditions, step.child)])
