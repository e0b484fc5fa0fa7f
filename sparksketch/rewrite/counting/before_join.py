"""Counting before a join, which Spark then does on the few rows that are left. It takes

    SELECT c.day, count(DISTINCT u), sum(x)
    FROM calendar c LEFT JOIN t ON t.day BETWEEN c.day - 6 AND c.day GROUP BY 1

and makes of it

    SELECT c.day, the count of the merged sketches, sum(x)
    FROM calendar c LEFT JOIN summarize(t, by day, a HyperLogLog of u, x = sum(x)) t
    ON t.day BETWEEN c.day - 6 AND c.day GROUP BY 1

Where no group of the result has more than one of the early groups, nothing is merged, and so the
counts may be exact ones too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparksketch.catalyst.branches import MAX_ESTIMATE
from sparksketch.catalyst.trees import Tree, estimated_bytes
from sparksketch.engine.request import Request
from sparksketch.engine.routes.route import Route
from sparksketch.engine.routes.scan import ScanRoute
from sparksketch.engine.routes.survey import survey
from sparksketch.errors import SketchError
from sparksketch.measures.distinct import CountState, EstimatedCount, MergedCount
from sparksketch.questions.summarize import QueryCount, summarize
from sparksketch.rewrite.aggregation import Rows, spliced
from sparksketch.rewrite.counting.counts import Counts
from sparksketch.rewrite.counting.join_split import JoinSplit
from sparksketch.rewrite.steps import Question, Replacement

# The rows that the early groups must have on average: to gain on Spark, and for merging their
# sketches to gain on a scan that does the join itself.
FEWEST_ROWS, FEWEST_ROWS_TO_MERGE = 100, 20_000
_BOUNDS = ("", "_lower", "_upper")


def with_join_last(counts: Counts, step: Tree) -> Question:
    """Try counting before the step's join, if the scan might do that join slowly or not at all."""
    split = None if counts.is_of_rows else JoinSplit.of(counts.builder, step, counts.conditions)
    if split is None:
        return counts
    is_hard = split.may_be_absent or estimated_bytes(split.other) > MAX_ESTIMATE
    early = CountsBeforeJoin(**vars(counts), after_join=counts, is_hard=is_hard)
    return early if (is_hard or split.repeats_rows) and early.allows(split) else counts


@dataclass(frozen=True, kw_only=True)
class CountsBeforeJoin(Counts):
    """A summary of a join's counted side, by all that the later steps take from that side."""

    after_join: Counts  # the same question of the joined rows
    is_hard: bool  # for the scan to do the join itself

    def method_for(self, subject: str) -> str:
        return f"{super().method_for(subject)}, before the join if that leaves few rows"

    def attempts(self) -> Sequence[Question]:
        return [self, self.after_join]

    def repeats(self, step: Tree, other: Question, other_step: Tree) -> bool:
        return False  # equal plans may have their early keys in another order

    def allows(self, split: JoinSplit) -> bool:
        """Say whether this would give the same answer."""
        has_exact = not all(choice.precision for choice in self.choices.values())
        others = [part.call for i, part in enumerate(split.calls) if i not in self.choices]
        if any(call.function.name == "HyperLogLogPlusPlus" for call in others):
            return False
        return split.is_valid and not (has_exact and split.merges_groups)

    def _split(self, step: Tree) -> JoinSplit:
        split = JoinSplit.of(self.builder, step, self.conditions)
        if split is None or not self.allows(split):
            raise SketchError("it cannot be counted before its join")
        return split

    def request(self, step: Tree) -> Request[DataFrame]:
        builder, split = self.builder, self._split(step)
        rows = Rows(builder, split.early_rows(), split.early_keys)
        measures: dict[str, Any] = {}
        for i, (call, values, before, _) in enumerate(split.calls):
            if i in self.choices:
                measures[f"m{i}"] = QueryCount(
                    column=list(map(rows.column, values)),
                    where=rows.condition(before),
                    precision=self.choices[i].precision,
                    kind=CountState if split.merges_groups else EstimatedCount,
                )
            else:
                function = builder.with_children(call.function, values)
                measures[f"m{i}"] = builder.column(builder.aggregate(function, before))
        request = rows.summary(measures)
        fewest = FEWEST_ROWS_TO_MERGE if split.merges_groups and not self.is_hard else FEWEST_ROWS

        def work(route: Route) -> DataFrame:
            assert isinstance(route, ScanRoute) and request.query
            seen = survey(route.scan, request.query) if route.scan.files else None
            if seen and seen.rows < fewest * seen.groups.likely:
                raise SketchError("counting before its join would leave too many rows")
            return request.work(route)

        if request.query is None:
            raise SketchError("it cannot be counted before its join")
        return replace(request, work=work, needs_scan=True)

    def replacement(self, step: Tree, answer: DataFrame) -> Replacement | Question:
        split = self._split(step)
        joined = self._joined(split, answer)
        after = _AfterJoin(
            builder=self.builder, subjects=self.subjects, first=self, split=split, rows=joined
        )
        return after if split.merges_groups else after.replacement(step, after.by_spark())

    def _joined(self, split: JoinSplit, answer: DataFrame) -> DataFrame:
        """Return the joined rows: key0, key1, …, and the values that each call is to take in."""
        builder, count = self.builder, len(split.early_keys)
        names = [*(f"early{i}" for i in range(count)), *answer.columns[count:]]
        # `present` is a constant that Spark knows an outer join may make null.
        side = builder.plan(answer.toDF(*names).selectExpr("*", "nullif(1, 0) AS present"))
        columns = dict(zip([*names, "present"], side.output, strict=True))
        is_absent = builder.call("IsNull", columns["present"])

        def early_key(part: Tree) -> Tree | None:
            pairs = zip(split.early_keys, side.output, strict=False)
            return next((column for key, column in pairs if key.means(part)), None)

        def early_key_or_absent(part: Tree) -> Tree | None:
            if (column := early_key(part)) and split.may_be_absent and not part.is_column:
                return builder.call("If", is_absent, split.on_absent_row(part), column)
            return column

        def on_joined_rows(expression: Tree) -> Tree:
            return builder.substituted(expression, early_key_or_absent)

        on = builder.all_of(builder.substituted(test, early_key) for test in split.late(split.on))
        sides = [split.other, side] if split.side else [side, split.other]
        join = builder.with_children(split.join, sides)
        if split.on:
            join = builder.with_field(join, "condition", builder.option(on and on.java))
        items = {f"key{i}": on_joined_rows(key) for i, key in enumerate(split.keys)}
        for i, call in enumerate(split.calls):
            tests = list(map(on_joined_rows, reversed(call.after)))
            for name in filter(columns.__contains__, (f"m{i}{bound}" for bound in _BOUNDS)):
                value = columns[name]
                if split.takes_absent_rows(call):
                    value = builder.call("If", is_absent, builder.literal(1), value)
                for test in tests:
                    value = builder.call("If", test, value, builder.null_like(value))
                items[name] = value
        rows = builder.filtered(map(on_joined_rows, split.late(split.where)), join)
        return builder.frame(builder.project([builder.alias(v, n) for n, v in items.items()], rows))


@dataclass(frozen=True, kw_only=True)
class _AfterJoin(Question):
    """The aggregate of the early groups, once they are joined."""

    first: CountsBeforeJoin
    split: JoinSplit
    rows: DataFrame

    def method_for(self, subject: str) -> str:
        return self.first.method_for(subject)

    @property
    def _keys(self) -> list[str]:
        return self.rows.columns[: len(self.split.keys)]

    def _resumed(self, place: int) -> Column:
        """Return the aggregate that goes on from the early results of a call with no DISTINCT."""
        function, name = self.split.calls[place].call.function, f"m{place}"
        if function.name == "Count":
            return F.sum(name)
        column = self.builder.plan(self.rows).output[self.rows.columns.index(name)]
        resumed = self.builder.with_children(function, [column])  # which keeps its ANSI mode
        return self.builder.column(self.builder.aggregate(resumed, []))

    def by_spark(self) -> DataFrame:
        """Return the result where no groups are merged, so that a count only repeats."""
        measures = [
            (F.max(name) if i in self.first.choices else self._resumed(i)).alias(name)
            for i in range(len(self.split.calls))
            for name in (f"m{i}{bound}" for bound in _BOUNDS)
            if name in self.rows.columns
        ]
        return self.rows.groupBy(*self._keys).agg(*measures)

    def request(self, step: Tree) -> Request[DataFrame]:
        choices = self.first.choices
        measures: dict[str, Any] = {
            f"m{i}": QueryCount(
                column=f"m{i}", where=None, precision=choices[i].precision, kind=MergedCount
            )
            if i in choices
            else self._resumed(i)
            for i in range(len(self.split.calls))
        }
        request = summarize.request(self.rows, self._keys, **measures)
        return replace(request, against_scan="it merges the groups that were counted before a join")

    def replacement(self, step: Tree, answer: DataFrame) -> Replacement:
        finished = {}
        for i, (call, *_) in enumerate(self.split.calls):
            for name in {f"m{i}{bound}" for bound in _BOUNDS} & set(answer.columns):
                if call.function.name == "Sum":
                    finished[name] = F.col(name).cast(call.function.type_name)
                elif call.function.name not in ("Min", "Max"):
                    finished[name] = F.expr(f"coalesce({name}, 0)")
        exact = [f"m{i}" for i, choice in self.first.choices.items() if not choice.precision]
        return spliced(self.builder, step, answer.withColumns(finished), exact)
