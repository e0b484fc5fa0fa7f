"""Adding `_lower` and `_upper` after each column of a result that is a plain count."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from sparksketch.catalyst.trees import Builder, Tree
from sparksketch.rewrite.aggregation import APPROXIMATE_COUNT, Call
from sparksketch.rewrite.counting.distinct_rows import distinct_rows
from sparksketch.rewrite.steps import PASSING, Bounds


class _Exposed(NamedTuple):
    plan: Tree  # with two more columns
    ids: list[int]  # theirs
    is_sparks_exact_count: bool = False

    def columns(self) -> list[Tree]:
        by_id = {column.id: column for column in self.plan.output}
        return [by_id[id] for id in self.ids]


def with_bound_columns(builder: Builder, plan: Tree, known: Mapping[int, Bounds]) -> Tree:
    """Return the plan with two more columns for each plain count, or as it is if it has none.

    `known` has the bounds of our own answers, by the ids of their columns.
    """
    columns, bounds = plan.output, []
    for column in columns:
        if found := _exposed(builder, known, plan, column.id):
            plan = found.plan
        bounds.append(found.columns() if found else [])
    if not any(bounds):
        return plan
    labels = bound_names([c.label for c in columns], [i for i, pair in enumerate(bounds) if pair])
    items = []
    for place, (column, pair) in enumerate(zip(columns, bounds, strict=True)):
        items += [column, *map(builder.alias, pair, labels.get(place, ()))]
    return builder.project(items, plan)


def bound_names(names: Sequence[str], places: Iterable[int]) -> dict[int, list[str]]:
    """Name the bounds of the columns at these places, with underscores added to avoid a clash."""
    taken = {name.lower() for name in names}
    found: dict[int, list[str]] = {}
    for place, suffix in product(places, Bounds._fields):
        label = f"{names[place]}_{suffix}"
        while label.lower() in taken:
            label += "_"
        taken.add(label.lower())
        found.setdefault(place, []).append(label)
    return found


def _exposed(builder: Builder, known: Mapping[int, Bounds], step: Tree, id: int) -> _Exposed | None:
    """Add the bounds of one of the step's columns, or return None if it is no plain count."""
    if step.name == "Aggregate":
        return _of_aggregate(builder, step, id)
    if id in known:
        return _beside(builder, step, known[id])
    if step.name == "InMemoryRelation":
        return _of_cached(builder, step, id)
    if step.name == "Project":
        items = step.parts("projectList")
        source = next(item for item in items if item.id == id).unaliased.uncast
        if source.is_column and (found := _exposed(builder, known, step.child, source.id)):
            return found._replace(plan=builder.project([*items, *found.columns()], found.plan))
    elif step.name == "Union":
        place = [column.id for column in step.output].index(id)
        sides = [_exposed(builder, known, child, child.output[place].id) for child in step.children]
        if all(sides):
            plans = [
                builder.project([*child.output, *side.columns()], side.plan)
                for child, side in zip(step.children, filter(None, sides), strict=True)
            ]
            is_exact = all(side.is_sparks_exact_count for side in filter(None, sides))
            ids = next(filter(None, sides)).ids
            return _Exposed(builder.with_children(step, plans), ids, is_exact)
    elif step.name in PASSING:
        for child in reversed(step.children):  # the last child of a WITH is its query
            if any(column.id == id for column in child.output):
                if found := _exposed(builder, known, child, id):
                    children = [found.plan if c is child else c for c in step.children]
                    return found._replace(plan=builder.with_children(step, children))
                break
    return None


def _beside(builder: Builder, step: Tree, bounds: Bounds) -> _Exposed:
    aliases = [builder.alias(bound, "bound") for bound in bounds]
    return _Exposed(builder.project([*step.output, *aliases], step), [a.id for a in aliases])


def _of_sparks_count(builder: Builder, step: Tree, column: Tree, is_exact: bool) -> _Exposed:
    """An exact count is its own bounds, and Spark's approximate one has none."""
    bound = column if is_exact else builder.null_like(column)
    exposed = _beside(builder, step, Bounds(lower=bound, upper=bound))
    return exposed._replace(is_sparks_exact_count=is_exact)


def _of_aggregate(builder: Builder, step: Tree, id: int) -> _Exposed | None:
    place = [column.id for column in step.output].index(id)
    value = step.parts("aggregateExpressions")[place].unaliased.uncast
    if value.name != "AggregateExpression":
        return None
    call = Call(value, [value.id])
    is_exact = call.function.name == "Count" and bool(call.is_distinct or distinct_rows(step))
    if is_exact or call.function.name == APPROXIMATE_COUNT:
        return _of_sparks_count(builder, step, step.output[place], is_exact)
    return None


def _of_cached(builder: Builder, step: Tree, id: int) -> _Exposed | None:
    """Look for the count in the query that was cached, and still read the cached rows."""
    place = [column.id for column in step.output].index(id)
    query = builder.cached_query(step)
    found = _exposed(builder, {}, query, query.output[place].id) if query else None
    return found and _of_sparks_count(
        builder, step, step.output[place], found.is_sparks_exact_count
    )
