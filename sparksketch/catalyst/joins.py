"""Which of Catalyst's joins the scan can do, and which side of one becomes a table."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from pyarrow import types

from sparksketch.catalyst.options import type_of
from sparksketch.catalyst.stand_ins import has_stand_in
from sparksketch.catalyst.trees import Tree, estimated_bytes
from sparksketch.errors import Unscannable

ON_EQUAL_KEYS = ("BroadcastHashJoin", "SortMergeJoin", "ShuffledHashJoin")
ON_ANY_CONDITION = ("BroadcastNestedLoopJoin", "CartesianProduct")
FILTERING = ("semi", "anti", "not in", "exists")  # kinds that need only a set of keys
_KINDS = {
    "Inner": "inner",
    "Cross": "inner",
    "LeftOuter": "left",
    "RightOuter": "left",  # with the sides swapped
    "LeftSemi": "semi",
    "LeftAnti": "anti",
    "ExistenceJoin": "exists",
}


class JoinSides(NamedTuple):
    """A join, as a side that is scanned and a side that its rows are looked up in."""

    kind: str  # as in `steps.Join`
    streamed: Tree  # a physical plan
    keys: list[Tree]  # on its columns. With none, every row meets every row of the table
    side: Tree  # the other physical plan
    logical_side: Tree
    estimate: float  # Spark's, of the bytes of that side's needed columns; 0 if it broadcasts them
    side_keys: list[Tree]
    columns: list[Tree]  # of that side, that the join may pass on
    added: list[Tree]  # the columns that the join adds
    conditions: list[Tree]  # that joined rows must pass besides
    # In place of `side_keys`: Spark pairs each value of the keys with the rows that pass this.
    pairing: Tree | None = None


def describe(step: Tree) -> JoinSides:
    """Describe a physical join for the scan, or raise Unscannable."""
    java, logical = step.java, Tree(step.java.logicalLink().get())
    name = (
        "Inner" if step.name == "CartesianProduct" else java.joinType().toString().partition("(")[0]
    )
    conditions = [Tree(java.condition().get())] if java.condition().isDefined() else []
    if name not in _KINDS:
        raise Unscannable(f"it has a join that the scan cannot do: {name}")
    kind, sides = _KINDS[name], logical.children
    sizes = [math.inf if has_stand_in(side) else estimated_bytes(side) for side in sides]
    small = 0 if name == "RightOuter" or (kind == "inner" and sizes[0] < sizes[1]) else 1
    if sizes[small] == math.inf:
        raise Unscannable("both sides of a join are tables that were given by their paths")
    streamed, pairing = step.children[1 - small], None
    keys: list[list[Tree]] = [[], []]
    if step.name in ON_EQUAL_KEYS:
        keys = [step.parts("leftKeys"), step.parts("rightKeys")]
    elif conditions and (days := _days_compared(conditions[0], streamed)):
        keys[1 - small], pairing = days, conditions.pop()
    if conditions and kind != "inner":
        raise Unscannable("a join that is not an inner one has a condition besides equal keys")
    is_broadcast = step.name == "BroadcastHashJoin"
    is_planned = is_broadcast and java.buildSide().toString() == ("BuildLeft", "BuildRight")[small]
    columns = [] if kind in FILTERING else sides[small].output
    for part in (*keys[small], *columns):
        type_of(part.java)  # raises if Arrow cannot hold it
    return JoinSides(
        kind="not in" if is_broadcast and java.isNullAwareAntiJoin() else kind,
        streamed=streamed,
        keys=keys[1 - small],
        side=step.children[small],
        logical_side=sides[small],
        estimate=0 if is_planned else sizes[small],
        side_keys=keys[small],
        columns=columns,
        added=step.output[-1:] if kind == "exists" else columns,
        conditions=conditions,
        pairing=pairing,
    )


def _days_compared(condition: Tree, streamed: Tree) -> list[Tree]:
    """Return what a condition takes from the scanned side, if that is only dates, which are few."""
    found: list[Tree] = []
    for part in _parts_on(condition, streamed):
        if not types.is_date32(type_of(part.java)):
            return []
        found += [] if any(map(part.means, found)) else [part]
    return found if condition.java.deterministic() else []


def _parts_on(expression: Tree, plan: Tree) -> Iterator[Tree]:
    """Yield the outermost dates in an expression that use only a plan's columns, and any others."""
    if expression.java.references().isEmpty():
        return
    is_date = expression.java.dataType().typeName() == "date"
    if (is_date or not expression.children) and expression.reads_only(plan):
        yield expression
    else:
        for child in expression.children:
            yield from _parts_on(child, plan)
