"""An aggregate over a join, taken apart into what needs only the counted side, and the rest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from pyspark.sql import functions as F

from sparksketch.catalyst.branches import SMALL_SIDE
from sparksketch.catalyst.trees import Builder, Tree, estimated_bytes
from sparksketch.rewrite.aggregation import (
    Call,
    calls_of,
    lowered,
    lowered_filters,
    steps_from,
    without_case,
)
from sparksketch.rewrite.conditions import conditions_above, conjuncts, has_partitions, is_steady

# For each type of join, the sides whose rows stay even if they have no match.
_PRESERVED = {"Inner": (), "Cross": (), "LeftOuter": (0,), "RightOuter": (1,), "FullOuter": (0, 1)}
_IS_AT_LEAST = {"GreaterThan": 0, "GreaterThanOrEqual": 0, "LessThan": 1, "LessThanOrEqual": 1}
# An expression with one of these has no meaning by itself.
_BOUND_ELSEWHERE = {"CommonExpressionDef", "CommonExpressionRef", "NamedLambdaVariable"}


class SplitCall(NamedTuple):
    """An aggregate call, on the columns of a join's sides."""

    call: Call
    values: list[Tree]  # its arguments
    before: list[Tree]  # its conditions, if they need only the counted side
    after: list[Tree]  # its conditions, outermost first, if any needs the other side


@dataclass(frozen=True, kw_only=True)
class JoinSplit:
    """An aggregate whose calls take their values from one side of a join, the counted one."""

    builder: Builder
    join: Tree
    side: int  # the counted one's place
    calls: Sequence[SplitCall]
    keys: Sequence[Tree]
    on: Sequence[Tree]  # the join's conditions
    where: Sequence[Tree]  # those between the join and the aggregate

    @staticmethod
    def of(builder: Builder, step: Tree, conditions: Sequence[Tree]) -> JoinSplit | None:
        """Take an Aggregate step apart, if it has that shape. The conditions only save work."""
        *above, join = steps_from(builder.filtered(conditions, step.child))
        if join.name != "Join" or join.java.joinType().toString() not in _PRESERVED:
            return None
        below = partial(lowered, builder, steps=above)
        if not all(call.function.children for call in calls_of(step)):
            return None
        calls = []
        for call in calls_of(step):
            values, tests = zip(*map(without_case, map(below, call.function.children)), strict=True)
            own = [below(call.condition)] if call.condition else []
            calls.append(SplitCall(call, list(values), [], [*own, *filter(None, tests)]))
        keys = list(map(below, step.parts("groupingExpressions")))
        on, where = (
            [part for whole in wholes for part in conjuncts(builder, whole)]
            for wholes in (join.parts("expressions"), lowered_filters(builder, above))
        )
        for side, plan in enumerate(join.children):
            if all(value.reads_only(plan) for call in calls for value in call.values):
                calls = [_with_own_conditions(call, plan) for call in calls]
                return JoinSplit(
                    builder=builder,
                    join=join,
                    side=side,
                    calls=calls,
                    keys=keys,
                    on=on,
                    where=where,
                )
        return None

    @property
    def counted(self) -> Tree:
        """The plan of the counted side."""
        return self.join.children[self.side]

    @property
    def other(self) -> Tree:
        """The plan of the other side."""
        return self.join.children[1 - self.side]

    @cached_property
    def is_preserved(self) -> bool:
        """Whether a row of the counted side stays even if it has no match."""
        return self.side in _PRESERVED[self.join.java.joinType().toString()]

    @cached_property
    def may_be_absent(self) -> bool:
        """Whether a joined row may have nulls in place of the counted side."""
        return 1 - self.side in _PRESERVED[self.join.java.joinType().toString()]

    @cached_property
    def early_filters(self) -> list[Tree]:
        """The conditions that can be applied to the counted side alone."""
        tests = [
            *(() if self.is_preserved else self.on),
            *(() if self.may_be_absent else self.where),
        ]
        return [test for test in tests if self._is_own(test)]

    def late(self, conditions: Iterable[Tree]) -> list[Tree]:
        """Leave out the `early_filters`."""
        return [condition for condition in conditions if condition not in self.early_filters]

    @cached_property
    def _matching(self) -> list[Tree]:
        """The conditions that hold for each row of the counted side that reaches the aggregate."""
        return self.late([*(() if self.is_preserved else self.on), *self.where])

    @property
    def repeats_rows(self) -> bool:
        """Whether the join is on more than equal keys, so that a row is likely to match several."""
        mixed = [c for c in self.late([*self.on, *self.where]) if self._is_mixed(c)]
        return not mixed or any(c.name not in ("EqualTo", "EqualNullSafe") for c in mixed)

    @cached_property
    def _late_expressions(self) -> list[Tree]:
        filters = [test for call in self.calls for test in call.after]
        return [*self.late([*self.on, *self.where]), *self.keys, *filters]

    @cached_property
    def early_keys(self) -> list[Tree]:
        """All that the join and the steps above it take from the counted side."""
        found: list[Tree] = []
        for whole in self._late_expressions:
            for part in self._own_parts(whole):
                found += [] if any(map(part.means, found)) else [part]
        return found

    def _is_own(self, expression: Tree) -> bool:
        return expression.java.references().nonEmpty() and expression.reads_only(self.counted)

    def _is_mixed(self, expression: Tree) -> bool:
        return not expression.reads_only(self.counted) and not expression.reads_only(self.other)

    def _own_parts(self, expression: Tree) -> Iterator[Tree]:
        if self._is_own(expression) and not {p.name for p in expression.walk()} & _BOUND_ELSEWHERE:
            yield expression
        else:
            for child in expression.children:
                yield from self._own_parts(child)

    @cached_property
    def is_valid(self) -> bool:
        """Whether grouping by `early_keys` first loses nothing that the rest needs."""
        own = [tree for call in self.calls for tree in (*call.values, *call.before)]
        trees = [*self._late_expressions, *self.early_filters, *own]
        # Spark takes a Python UDF out of an IF, so it would be called for an absent row too.
        is_udf = [self.builder.has_pattern(key, "PYTHON_UDF") for key in self.early_keys]
        return (
            bool(self.early_keys)
            and not (self.may_be_absent and any(is_udf))
            and all(key.has_plain_type for key in self.early_keys)
            and all(tree.java.deterministic() for tree in trees)
            and not any(self.builder.has_pattern(tree, "PLAN_EXPRESSION") for tree in trees)
            and all(map(self._can_be_resumed, self.calls))
        )

    def _can_be_resumed(self, split: SplitCall) -> bool:
        function, name = split.call.function, split.call.function.name
        if name == "Sum":  # a part of the widest decimal could overflow where the whole does not
            is_odd = function.java.prettyName() != "sum" or "decimal(38" in function.type_name
            if is_odd or split.call.is_distinct:
                return False
        elif name not in ("Count", "HyperLogLogPlusPlus", "Min", "Max"):
            return False
        takes = self.takes_absent_rows(split)
        return takes is False or (takes is True and name == "Count" and not split.call.is_distinct)

    def on_absent_row(self, expression: Tree) -> Tree:
        """Return an expression of the counted side's columns, with each of those null."""
        builder = self.builder
        return builder.substituted(
            expression, lambda p: builder.null_like(p) if p.is_column else None
        )

    def takes_absent_rows(self, split: SplitCall) -> bool | None:
        """Say whether a call takes in the rows that lack the counted side, or None if in doubt."""
        if not self.may_be_absent:
            return False
        tests = [*split.before, *(self.builder.call("IsNotNull", value) for value in split.values)]
        tests = list(map(self.on_absent_row, tests))
        results = [bool(test.java.eval(None)) if test.java.foldable() else None for test in tests]
        return False if False in results else None if None in results else True

    @cached_property
    def merges_groups(self) -> bool:
        """Whether a group of the aggregate may have rows from several groups of `early_keys`."""
        pairs = [test.children for test in self._matching if test.name == "EqualTo"]
        equal = [a for pair in pairs for a, b in (pair, pair[::-1]) if self._follows_from_keys(b)]
        return not all(
            self._follows_from_keys(key) or any(map(key.means, equal)) for key in self.early_keys
        )

    def _follows_from_keys(self, expression: Tree) -> bool:
        if expression.has_plain_type and any(map(expression.means, self.keys)):
            return True
        return not expression.is_column and all(map(self._follows_from_keys, expression.children))

    def early_rows(self) -> Tree:
        """Return the counted side, without the rows that are known to be of no use."""
        known = conditions_above(self.builder, self.counted)
        known = [test for test in known if not any(map(test.means, self.early_filters))]
        return self.builder.filtered([*self.early_filters, *known, *self._ranges()], self.counted)

    def _ranges(self) -> Iterator[Tree]:
        """Prune partitions by turning `day >= first` into `day >= (SELECT min(first) …)`."""
        builder = self.builder
        is_small = 0 < estimated_bytes(self.other) <= SMALL_SIDE
        if self.is_preserved or not is_small or not has_partitions(builder, self.counted):
            return
        tests = [test for test in self._matching if test.reads_only(self.other)]
        rows = builder.frame(builder.filtered(tests, self.other))
        for test in self.late(self.on) if self.may_be_absent else self._matching:
            for place, own in enumerate(test.children if test.name in _IS_AT_LEAST else ()):
                if self._is_own(own) and (limit := test.children[1 - place]).reads_only(self.other):
                    extreme = F.min if place == _IS_AT_LEAST[test.name] else F.max
                    plan = builder.plan(rows.agg(extreme(builder.column(limit))))
                    sides = [own, builder.scalar_subquery(plan)]
                    found = builder.with_children(test, sides[::-1] if place else sides)
                    yield from [found] if is_steady(builder, found) else ()


def _with_own_conditions(call: SplitCall, side: Tree) -> SplitCall:
    """Apply a call's conditions early if all can be. One of them may guard the next."""
    is_own = all(test.reads_only(side) for test in call.after)
    return call._replace(before=call.after, after=[]) if is_own else call
