"""Computing small parts of a query first, so that they can prune what a question reads. It takes

    SELECT * FROM daily WHERE day = (SELECT max(day) FROM a_delta_table)

and makes of it

    SELECT * FROM daily WHERE day = (SELECT * FROM VALUES (DATE'2026-03-31'))

The question below `daily` and the filter above it both need that value. A catalog's table may
change between them, and two values that differ would lose rows.
"""

from __future__ import annotations

from collections.abc import Iterator

from sparksketch.catalyst.branches import SMALL_SIDE
from sparksketch.catalyst.plans import has_fixed_rows
from sparksketch.catalyst.trees import Tree, estimated_bytes
from sparksketch.rewrite.conditions import has_partitions
from sparksketch.rewrite.steps import Step, with_subqueries
from sparksketch.spark.results import on_driver

_MOST_ROWS = 100_000


def with_small_parts_computed(step: Step) -> Tree:
    """Return Catalyst's plan with rows in place of those parts, or the same plan if it has none."""
    builder, children = step.builder, list(map(with_small_parts_computed, step.inputs))
    is_above = step.tree.name in ("Filter", "Join") and any(map(_reads_partitions, _asked(step)))
    if not is_above or step.obstacle:
        return builder.with_children(step.tree, children)
    for place, side in enumerate(step.inputs if step.tree.name == "Join" else ()):
        children[place] = (_is_small(side) and _computed(side)) or children[place]
    plans = {
        part: rows
        for part, query in step.subqueries.items()
        if (part.name == "ScalarSubquery" or _is_small(query)) and (rows := _computed(query))
    }
    return with_subqueries(step, builder.with_children(step.tree, children), plans)


def _asked(step: Step) -> Iterator[Step]:
    return (below for below in step.below() if below.questions)


def _reads_partitions(step: Step) -> bool:
    return has_partitions(step.builder, step.tree)


def _is_small(step: Step) -> bool:
    return 0 < estimated_bytes(step.tree) <= SMALL_SIDE


def _computed(step: Step) -> Tree | None:
    """Return the step's rows as a plan, unless they are fixed already or must be left to Spark."""
    builder, tree = step.builder, step.tree
    if step.refusal or step.questions or any(_asked(step)) or not tree.java.deterministic():
        return None
    if has_fixed_rows(builder.spark, tree.java):
        return None
    rows = builder.plan(on_driver(builder.frame(tree).limit(_MOST_ROWS + 1)))
    return rows if rows.java.data().size() <= _MOST_ROWS else None
