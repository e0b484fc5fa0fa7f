"""The conditions that a step's rows must pass further up the plan.

Spark would push these down to the files. A question runs before Spark's optimiser sees the query,
so the rules push them down instead. The filters above stay as they are.
"""

from __future__ import annotations

from collections.abc import Iterator

from sparksketch.catalyst.branches import SMALL_SIDE
from sparksketch.catalyst.nodes import LABELS
from sparksketch.catalyst.plans import has_fixed_rows
from sparksketch.catalyst.trees import SUBQUERIES, Builder, Tree, estimated_bytes
from sparksketch.spark.jvm import elements, file_relation

_KEEPS_EVERY_ROW = {*LABELS, "Sort", "Repartition", "RepartitionByExpression"}
# For each type of join, the sides that may be filtered by a condition above it, and by its own.
_ABOVE_JOIN = {"Inner": (0, 1), "Cross": (0, 1), "LeftOuter": (0,), "RightOuter": (1,)}
_ABOVE_JOIN |= {"LeftSemi": (0,), "LeftAnti": (0,)}
_IN_JOIN = {"Inner": (0, 1), "LeftSemi": (0, 1), "LeftOuter": (1,), "RightOuter": (0,)}


def conditions_above(builder: Builder, step: Tree) -> list[Tree]:
    """Return the conditions further up that the step's rows must pass, on its own columns."""
    parent = step.parent
    if parent is None:
        return []
    found = list(_passed_down(builder, parent, parent.children.index(step)))
    if not found or not parent.is_deterministic():
        return []
    return [c for c in found if c.reads_only(step) and is_steady(builder, c)]


def conditions_on_keys(builder: Builder, step: Tree) -> list[Tree]:
    """Return the conditions above an Aggregate that drop whole groups, on its input's columns."""
    if not step.parts("groupingExpressions"):
        return []
    items = step.parts("aggregateExpressions")
    found = [builder.expanded(condition, items) for condition in conditions_above(builder, step)]
    return [
        c
        for c in found
        if c.java.deterministic() and all(part.name != "AggregateExpression" for part in c.walk())
    ]


def is_steady(builder: Builder, condition: Tree) -> bool:
    """Say whether a condition that we test now will have the same values when Spark does."""
    if builder.has_pattern(condition, "PYTHON_UDF", "SCALA_UDF"):
        return False
    parts = condition.walk() if builder.has_pattern(condition, "PLAN_EXPRESSION") else ()
    subqueries = [part for part in parts if part.name in SUBQUERIES]
    return all(
        not part.java.isCorrelated() and has_fixed_rows(builder.spark, part.java.plan())
        for part in subqueries
    )


def _passed_down(builder: Builder, step: Tree, side: int) -> Iterator[Tree]:
    if step.name in _KEEPS_EVERY_ROW:
        yield from conditions_above(builder, step)
    elif step.name == "Filter":
        yield from conjuncts(builder, Tree(step.java.condition()))
        yield from conditions_above(builder, step)
    elif step.name == "Project":
        for condition in conditions_above(builder, step):
            yield builder.expanded(condition, step.parts("projectList"))
    elif step.name == "Union":
        pairs = zip(step.output, step.children[side].output, strict=True)
        renamed = [builder.alias_as(theirs, column) for column, theirs in pairs]
        yield from (builder.expanded(c, renamed) for c in conditions_above(builder, step))
    elif step.name == "Window":  # a whole partition passes or does not
        keys = {key.id for key in step.parts("partitionSpec") if _is_plain_column(key)}
        for condition in conditions_above(builder, step):
            if all(part.id in keys for part in condition.walk() if part.is_column):
                yield condition
    elif step.name == "Join":
        kind, above = step.java.joinType().toString(), conditions_above(builder, step)
        if side in _IN_JOIN.get(kind, ()):
            own = [c for whole in step.parts("expressions") for c in conjuncts(builder, whole)]
            yield from own
            yield from _across(builder, step, side, own, above)
        if side in _ABOVE_JOIN.get(kind, ()):
            yield from above


def _is_plain_column(key: Tree) -> bool:
    return key.is_column and key.has_plain_type


def _across(
    builder: Builder, join: Tree, side: int, own: list[Tree], above: list[Tree]
) -> Iterator[Tree]:
    """Carry what is known of a join's other side over its equal keys."""
    ours, other = join.children[side], join.children[1 - side]
    equal = [
        c.children for c in own if c.name == "EqualTo" and all(map(_is_plain_column, c.children))
    ]
    pairs = [
        (a, b)
        for pair in equal
        for a, b in (pair, pair[::-1])
        if a.reads_only(ours) and b.reads_only(other)
    ]
    if not pairs:
        return
    tests = [c for c in (*own, *above) if c.reads_only(other) and c.java.deterministic()]
    known = [*tests, *(Tree(c) for c in elements(other.java.constraints()))]
    renamed = [builder.alias_as(key, theirs) for key, theirs in pairs]
    carried = [builder.expanded(c, renamed) for c in known if c.name != "IsNotNull"]
    yield from carried
    # Spark prunes partitions by the keys of a small side that is filtered in any way.
    is_filtered = tests or any(step.name in ("Filter", "LocalRelation") for step in other.walk())
    is_covered = carried and all(condition.reads_only(ours) for condition in carried)
    is_small = is_filtered and not is_covered and 0 < estimated_bytes(other) <= SMALL_SIDE
    if is_small and has_partitions(builder, ours):
        for key, theirs in pairs:
            yield builder.is_in(key, builder.project([theirs], builder.filtered(tests, other)))


def has_partitions(builder: Builder, plan: Tree) -> bool:
    """Say whether a plan may read a partitioned table."""
    relations = [file_relation(builder.spark, leaf.java) for leaf in plan.parts("collectLeaves")]
    return any(found is None or found.partitionSchema().nonEmpty() for found in relations)


def conjuncts(builder: Builder, condition: Tree) -> Iterator[Tree]:
    """Yield the parts of a condition that AND joins."""
    if condition.name == "And":
        for part in condition.children:
            yield from conjuncts(builder, part)
    elif condition.name == "Between":  # its one child says the same with AND
        yield from conjuncts(builder, condition.child)
    elif condition.name == "With":
        named = {part.id: part.child for part in condition.parts("defs")}
        plain = builder.substituted(
            condition.child,
            lambda part: named.get(part.id) if part.name == "CommonExpressionRef" else None,
        )
        yield from conjuncts(builder, plain)
    else:
        yield condition
