"""How many of a sort's rows, or of each partition's in a window, the rest of the query looks at."""

from __future__ import annotations

import math
from collections.abc import Collection

from sparksketch.catalyst.nodes import LABELS
from sparksketch.catalyst.trees import Builder, Tree
from sparksketch.rewrite.conditions import conditions_above

_SIGNS = {
    "LessThan": "<",
    "LessThanOrEqual": "<=",
    "EqualTo": "=",
    "GreaterThanOrEqual": ">=",
    "GreaterThan": ">",
}


def rows_taken(sort: Tree) -> int | None:
    """Return the LIMIT plus the OFFSET above an ORDER BY, or None if it has no limit."""
    if sort.name != "Sort" or not getattr(sort.java, "global")():
        return None
    skipped = 0
    for step in sort.ancestors():
        if step.name == "LocalLimit":
            return skipped + int(Tree(step.java.limitExpr()).number() or 0)
        if step.name == "Offset":
            skipped += int(Tree(step.java.offsetExpr()).number() or 0)
        elif step.name not in {*LABELS, "Project"} or not step.is_deterministic():
            break
    return None


def row_numbers_taken(
    builder: Builder, window: Tree, kinds: Collection[str] = ("RowNumber",)
) -> int | None:
    """Return the highest number that the filters above let through, if a window only numbers rows.

    `kinds` are the functions that it may have.
    """
    items = window.parts("windowExpressions")
    if any(
        item.unaliased.name != "WindowExpression" or item.unaliased.child.name not in kinds
        for item in items
    ):
        return None
    tests = _tests_of(builder, window, {item.id for item in items})
    highest = [
        math.floor(value) - (sign == "<") for sign, value in tests if sign in ("<", "<=", "=")
    ]
    return max(min(highest), 0) if highest else None


def least_passing(builder: Builder, step: Tree, columns: set[int]) -> int | None:
    """Return the lowest whole number that the filters above let through in these columns."""
    tests = _tests_of(builder, step, columns)
    lowest = [
        math.floor(value) + (sign == ">") for sign, value in tests if sign in (">", ">=", "=")
    ]
    return max(lowest, default=None)


def _tests_of(builder: Builder, step: Tree, columns: set[int]) -> list[tuple[str, float]]:
    tests = (_comparison(condition, columns) for condition in conditions_above(builder, step))
    return [test for test in tests if test and math.isfinite(test[1])]


def _comparison(condition: Tree, numbers: set[int]) -> tuple[str, float] | None:
    """Read a comparison of such a column with a constant as (sign, constant), the column first."""
    if (sign := _SIGNS.get(condition.name)) is None:
        return None
    left, right = condition.children
    mirrored = sign.translate(str.maketrans("<>", "><"))
    for reading, column, limit in ((sign, left, right), (mirrored, right, left)):
        if column.name == "Cast" and column.java.dataType().typeName() == "long":
            column = column.child
        if column.is_column and column.id in numbers and (value := limit.number()) is not None:
            return reading, value
    return None
