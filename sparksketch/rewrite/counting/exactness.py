"""Finding the counts that must be exact. The rule is that an estimate is only ever shown.

Each count is followed up the plan. It may be an estimate if it reaches the output as it is, or only
through the steps listed here, which just present it. Any other use makes it exact.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from sparksketch.catalyst.nodes import LABELS, PASSING, Node
from sparksketch.catalyst.trees import SUBQUERIES

# Expressions that present a count, if their other arguments are constants. Each has the places at
# which the count may stand.
_PRESENTING = {
    **dict.fromkeys(("Alias", "PipeExpression", "SortOrder"), (0,)),  # a name, or a sort's key
    "Cast": (0,),  # if it widens
    **dict.fromkeys(("Coalesce", "Nvl", "ZeroIfNull"), (0,)),  # a default for null
    **dict.fromkeys(("Round", "BRound", "Floor", "Ceil", "RoundFloor", "RoundCeil"), (0,)),
    "Multiply": (0, 1),
    "Divide": (0,),  # scaling
}
# Steps that may follow a sort by an estimate, since they drop no row and ignore the order.
_AFTER_A_SORT = {*LABELS, "Project", "Sort", "Union", "WithCTE"}
_USES = {
    **dict.fromkeys(("EqualTo", "EqualNullSafe", "In", "InSubquery", "Between"), "it is compared"),
    **dict.fromkeys(("LessThan", "LessThanOrEqual"), "it is compared"),
    **dict.fromkeys(("GreaterThan", "GreaterThanOrEqual"), "it is compared"),
    "Subtract": "it is in a difference",
    "Add": "it is in a sum",
    "Multiply": "it is multiplied by a value that is not constant",
    "Divide": "it is in a ratio",
    "Cast": "its cast may not keep every value",
}

ASKED = "that was asked for"

_Counts = frozenset[int]  # the ids of the counts that a value presents
_NONE: _Counts = frozenset()


class Traced(NamedTuple):
    """What a query does with its counts."""

    exact: dict[int, str]  # the reason for each that must be exact, by its id
    shown: dict[int, _Counts]  # by the id of each column of the result


def traced_counts(plan: Node) -> Traced:
    """Follow each count of a plan up to its result."""
    tracer = _Tracer()
    return Traced(tracer.exact, tracer.columns(plan, is_shown_whole=True))


class _Tracer:
    def __init__(self) -> None:
        self.exact: dict[int, str] = {}

    def decide(self, values: Iterable[_Counts], reason: str) -> _Counts:
        """Record that these values decide something. What comes of them presents no estimate."""
        for count in _NONE.union(*values):
            self.exact.setdefault(count, reason)
        return _NONE

    def columns(self, step: Node, is_shown_whole: bool) -> dict[int, _Counts]:
        """Return the counts that the step's columns present, by the ids of those columns.

        It `is_shown_whole` if no later step drops a row or looks at their order.
        """
        below = is_shown_whole and step.name in _AFTER_A_SORT and step.is_deterministic()
        inputs = [self.columns(child, below) for child in step.children]
        known = {id: counts for columns in inputs for id, counts in columns.items() if counts}
        if not known and step.name != "Aggregate" and not step.has_subqueries:
            return {}

        def values(field: str) -> list[_Counts]:
            return [self.value(expression, known) for expression in step.parts(field)]

        def defined(field: str) -> dict[int, _Counts]:
            return dict(zip([item.id for item in step.parts(field)], values(field), strict=True))

        match step.name:
            case "Project":
                return defined("projectList")
            case "Aggregate":
                self.decide(values("groupingExpressions"), "rows are grouped by it")
                return defined("aggregateExpressions")
            case "Union":
                pairs = zip(step.children, inputs, strict=True)
                rows = [[found.get(c.id, _NONE) for c in child.output] for child, found in pairs]
                return {c.id: _NONE.union(*row) for c, *row in zip(step.output, *rows, strict=True)}
            case "Sort":
                if (keys := values("order")) and not is_shown_whole:
                    self.decide(keys, "rows are chosen or numbered in its order")
                return known
            case name if name in PASSING:
                self.decide(values("expressions"), f"a {name} step depends on it")
                return known
        self.decide([*known.values(), *values("expressions")], f"it goes into a {step.name} step")
        return {}

    def value(self, expression: Node, known: dict[int, _Counts]) -> _Counts:
        """Return the counts that an expression presents."""
        name = expression.name
        if name == "AttributeReference":
            return known.get(expression.id, _NONE)
        arguments = [self.value(child, known) for child in expression.children]
        if name == "AggregateExpression":
            self.decide(arguments, "it is aggregated again")
            is_count = expression.child.name in ("Count", "HyperLogLogPlusPlus")
            return frozenset([expression.id]) if is_count else _NONE
        if name in SUBQUERIES:
            self.decide(arguments, "a subquery is correlated with it")
            rows = self.columns(expression.subquery(), is_shown_whole=False).values()
            if name == "ScalarSubquery":
                return _NONE.union(*rows)
            return self.decide(rows, "a subquery is searched for it")
        if not any(arguments) or self._presents(expression, arguments):
            return _NONE.union(*arguments)
        reason = _USES.get(name) or f"it goes into {expression.label}"
        return self.decide(arguments, reason)

    def _presents(self, call: Node, arguments: list[_Counts]) -> bool:
        place = next(place for place, counts in enumerate(arguments) if counts)
        others = [child for i, child in enumerate(call.children) if i != place]
        if place not in _PRESENTING.get(call.name, ()):
            return False
        if call.name == "Cast":
            return call.is_upcast
        return call.name == "SortOrder" or all(other.is_constant for other in others)
