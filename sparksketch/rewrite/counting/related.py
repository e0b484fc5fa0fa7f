"""Finding the counts that must be exact so that those shown together cannot contradict each other.

Two counts are related if their values come from columns of the same name. Estimates of the very
same values for the same groups agree, whatever their filters: a sketch of more values never gives
less. No other pair is sure to, such as a total and its parts in two queries, or ids as numbers and
as text. So those are exact, and so is any count that is related to an exact one.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

from sparksketch.catalyst.nodes import Node
from sparksketch.catalyst.trees import SUBQUERIES
from sparksketch.rewrite.aggregation import without_case


class Counted(NamedTuple):
    """A distinct count, with all that decides whether it is related to another."""

    step: Node  # the Aggregate that has it
    values: Sequence[Node]  # what it counts
    subject: str  # its SQL
    reason: str | None  # why it must be exact, if it must


class _Origin(NamedTuple):
    names: frozenset[str]  # of the tables' columns that a value comes from
    formula: str  # by which it comes from them


def with_related_reasons(plan: Node, counts: Sequence[Counted]) -> list[str | None]:
    """Return the reason for which each count must be exact, or None if it may be an estimate."""
    reasons = [count.reason for count in counts]
    if len(counts) < 2 or all(reasons):
        return reasons
    origins = _Origins(plan)
    values = [origins.together(count.values) for count in counts]
    keys = [origins.together(count.step.parts("groupingExpressions")) for count in counts]

    def is_settled(step: Node) -> bool:
        """Say whether the step's estimates are plain sketches, whichever route it takes."""
        has_exact = any(r for count, r in zip(counts, reasons, strict=True) if count.step is step)
        return not has_exact and step.child.name != "Expand"

    def agree(i: int, j: int) -> bool:
        first, second = counts[i].step, counts[j].step
        alike = first is second or (keys[i] == keys[j] and is_settled(first) and is_settled(second))
        return alike and values[i] == values[j] and not reasons[j]

    related = [
        (i, j) for i, j in permutations(range(len(counts)), 2) if values[i].names & values[j].names
    ]
    while found := {i: j for i, j in related if not reasons[i] and not agree(i, j)}:
        for i, j in found.items():
            reasons[i] = f"an estimate could contradict {counts[j].subject}"
    return reasons


class _Origins:
    """Follows a plan's columns down to those of its tables."""

    def __init__(self, plan: Node) -> None:
        self._definitions: dict[int, list[Node]] = {}  # a union's column has one for each side
        self._known: dict[int, _Origin] = {}
        self._learn(plan)

    def _learn(self, step: Node) -> None:
        for child in step.children:
            self._learn(child)
        has_subqueries = step.has_subqueries
        for item in step.parts("expressions") if step.children else ():
            for part in item.walk() if has_subqueries else ():
                if part.name in SUBQUERIES:
                    self._learn(part.subquery())
            if item.name == "Alias" and step.name != "Window":
                self._definitions[item.id] = [item.child]
        if step.name == "Union":  # its columns have the ids of its first side's
            for first, *others in zip(*(child.output for child in step.children), strict=True):
                self._definitions[first.id] = [*self._definitions.get(first.id, [first]), *others]

    def _of_column(self, column: Node) -> _Origin:
        if column.id not in self._known:
            name, kind = column.label.lower(), column.type_name
            self._known[column.id] = _Origin(frozenset([name]), f"{name} {kind}")
            if found := set(map(self.of, self._definitions.get(column.id, ()))):
                self._known[column.id] = _combined("union", sorted(found, key=lambda o: o.formula))
        return self._known[column.id]

    def of(self, expression: Node) -> _Origin:
        """Return where an expression's values come from, leaving aside any filter in it."""
        expression = without_case(expression.unaliased.uncast).value
        if expression.is_column:
            return self._of_column(expression)
        if not expression.children:
            return _Origin(frozenset(), expression.text)
        label = f"{expression.name} {expression.type_name}"
        if expression.name == "GetStructField":  # a field is a column of its own
            name = expression.label.lower()
            return _Origin(frozenset([name]), f"{self.of(expression.child).formula}.{name}")
        return _combined(label, list(map(self.of, expression.children)))

    def together(self, expressions: Sequence[Node]) -> _Origin:
        """Return where the values of several expressions come from."""
        return _combined("row", list(map(self.of, expressions)))


def _combined(label: str, parts: Sequence[_Origin]) -> _Origin:
    if label == "union" and len(parts) == 1:
        return parts[0]
    names = frozenset[str]().union(*(part.names for part in parts))
    # A digest, since a formula that uses a column twice would double in length at every step.
    return _Origin(names, str(hash((label, *(part.formula for part in parts)))))
