"""Adding `_lower` and `_upper` after each column of a result that is a plain estimate."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

from sparksketch.catalyst.trees import Builder, Tree
from sparksketch.rewrite.steps import PASSING, Bounds


class KnownBounds(NamedTuple):
    """The bounds of a query's estimates, by the ids of their columns."""

    of_answers: dict[int, Bounds]
    of_aggregates: dict[int, Bounds]  # that Spark computes, because their questions failed


class _Exposed(NamedTuple):
    plan: Tree  # with two more columns
    ids: list[int]  # theirs

    def columns(self) -> list[Tree]:
        by_id = {column.id: column for column in self.plan.output}
        return [by_id[id] for id in self.ids]


def with_bound_columns(builder: Builder, plan: Tree, known: KnownBounds) -> Tree:
    """Return the plan with the bounds of each plain estimate as two more columns."""
    columns, bounds = plan.output, []
    for column in columns:
        if found := _exposed(builder, known, plan, column.id):
            plan = found.plan
        bounds.append(found.columns() if found else [])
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


def _exposed(builder: Builder, known: KnownBounds, step: Tree, id: int) -> _Exposed | None:
    """Add the bounds of one of the step's columns, or return None if it is no plain estimate."""
    if bounds := (known.of_aggregates if step.name == "Aggregate" else known.of_answers).get(id):
        aliases = [builder.alias(bound, "bound") for bound in bounds]
        return _Exposed(builder.project([*step.output, *aliases], step), [a.id for a in aliases])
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
            return _Exposed(builder.with_children(step, plans), next(filter(None, sides)).ids)
    elif step.name in PASSING:
        for child in reversed(step.children):  # the last child of a WITH is its query
            if any(column.id == id for column in child.output):
                if found := _exposed(builder, known, child, id):
                    children = [found.plan if c is child else c for c in step.children]
                    return found._replace(plan=builder.with_children(step, children))
                break
    return None
