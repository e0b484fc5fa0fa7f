"""Spelling the size of a set as the distinct count that it is. It takes

    SELECT g, size(collect_set(u)) FROM t GROUP BY g

and makes of it

    SELECT g, CAST(count(DISTINCT u) AS int) FROM t GROUP BY g
"""

from __future__ import annotations

from sparksketch.catalyst.trees import Builder, Tree


def with_sizes_as_counts(builder: Builder, plan: Tree) -> Tree:
    """Return the plan with each such size replaced, or the same plan if it has none."""
    return _changed(builder, plan) if "collect_set(" in plan.java.treeString() else plan


def _changed(builder: Builder, step: Tree) -> Tree:
    changed = builder.with_children(step, [_changed(builder, child) for child in step.children])
    if step.name != "Aggregate":
        return changed
    old = step.parts("aggregateExpressions")
    new = [builder.substituted(item, lambda part: _as_count(builder, part)) for item in old]
    if all(after is before for after, before in zip(new, old, strict=True)):
        return changed
    return builder.with_field(changed, "aggregateExpressions", builder.sequence(new))


def _as_count(builder: Builder, size: Tree) -> Tree | None:
    if size.name != "Size" or (call := size.child).name != "AggregateExpression":
        return None
    collected = call.child
    if collected.name != "CollectSet" or collected.java.dataType().containsNull():
        return None
    if not collected.child.has_plain_type:  # a set tells others apart in another way than a count
        return None
    count = builder.call("aggregate.Count", builder.sequence(collected.children))
    counted = count.java.toAggregateExpression(True, call.java.filter())
    mode = builder.catalyst("expressions.EvalMode").withName("LEGACY")
    return builder.call("Cast", counted, size.java.dataType(), builder.option("UTC"), mode)
