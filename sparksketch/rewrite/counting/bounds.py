"""Adding `_lower` and `_upper` after each column of a result that is a plain count."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from sparksketch.catalyst.nodes import PASSING, SELECTING
from sparksketch.catalyst.trees import Builder, Tree
from sparksketch.rewrite.aggregation import APPROXIMATE_COUNT, Call
from sparksketch.rewrite.counting.distinct_rows import distinct_columns, only_counts_rows
from sparksketch.rewrite.steps import Bounded, Bounds


class _Exposed(NamedTuple):
    plan: Tree  # with two more columns
    ids: list[int]  # theirs
    is_sparks_exact_count: bool = False

    def columns(self) -> list[Tree]:
        by_id = {column.id: column for column in self.plan.output}
        return [by_id[id] for id in self.ids]


def with_bounds_last(
    builder: Builder, plan: Tree, *, known: Mapping[int, Bounds], asked: Tree
) -> Bounded:
    """Add two columns at the end for each plain count, or keep the plan if it has none.

    `known` has the bounds of our own answers, by the ids of their columns. `asked` is the whole
    query, before those answers took the place of its steps.
    """
    search = _Search(builder=builder, known=known, asked=asked)
    columns, pairs = plan.output, {}
    for place, column in enumerate(columns):
        if found := search.exposed(plan, column.id):
            plan, pairs[place] = found.plan, found.columns()
    labels = bound_names([column.label for column in columns], pairs) if pairs else {}
    added = [bound for place in pairs for bound in map(builder.alias, pairs[place], labels[place])]
    return Bounded(builder.project([*columns, *added], plan) if added else plan, list(pairs))


def with_bounds_beside(builder: Builder, bounded: Bounded) -> Tree:
    """Move each count's bounds to just after it."""
    columns = bounded.plan.output
    bounds = bounded.bounds_among(columns)
    own = enumerate(columns[: len(columns) - bounded.added])
    items = [item for place, column in own for item in (column, *bounds.get(place, ()))]
    return builder.project(items, bounded.plan) if bounds else bounded.plan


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


@dataclass(frozen=True, kw_only=True)
class _Search:
    """A search down a plan for the count that one of its columns shows."""

    builder: Builder
    known: Mapping[int, Bounds]  # of our own answers, by the ids of their columns
    asked: Tree  # the plan before any part of it was answered

    def exposed(self, step: Tree, id: int) -> _Exposed | None:
        """Add the bounds of one of the step's columns, or return None if it is no plain count."""
        builder = self.builder
        if step.name == "Aggregate":
            return self._of_aggregate(step, id)
        if id in self.known:
            return self._beside(step, self.known[id])
        if step.name == "Project":
            items = step.parts("projectList")
            source = next(item for item in items if item.id == id).unaliased.uncast
            if source.is_column and (found := self.exposed(step.child, source.id)):
                return found._replace(plan=builder.project([*items, *found.columns()], found.plan))
        elif step.name == "Union":
            place = _place(step, id)
            sides = [self.exposed(child, child.output[place].id) for child in step.children]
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
                    if found := self.exposed(child, id):
                        children = [found.plan if c is child else c for c in step.children]
                        return found._replace(plan=builder.with_children(step, children))
                    break
        elif behind := self._behind(step):
            # The query is only looked at, so that the step still reads the shared rows.
            place = _place(step, id)
            if found := behind.search.exposed(behind.query, behind.query.output[place].id):
                return self._of_sparks_count(step, place, found.is_sparks_exact_count)
        return None

    def _behind(self, step: Tree) -> _Behind | None:
        """Find the query whose rows the step reads, if those are a cache or a shared WITH table."""
        if step.name == "InMemoryRelation" and (query := self.builder.cached_query(step)):
            return _Behind(query, replace(self, known={}, asked=query))
        for table in self.asked.walk() if step.name == "CTERelationRef" else ():
            if table.name == "CTERelationDef" and table.java.id() == step.java.cteId():
                return _Behind(table.child, replace(self, known={}))
        return None

    def _beside(self, step: Tree, bounds: Bounds) -> _Exposed:
        aliases = [self.builder.alias(bound, "bound") for bound in bounds]
        plan = self.builder.project([*step.output, *aliases], step)
        return _Exposed(plan, [alias.id for alias in aliases])

    def _of_sparks_count(self, step: Tree, place: int, is_exact: bool) -> _Exposed:
        """An exact count is its own bounds, and Spark's approximate one has none."""
        bound = step.output[place] if is_exact else self.builder.null_like(step.output[place])
        exposed = self._beside(step, Bounds(lower=bound, upper=bound))
        return exposed._replace(is_sparks_exact_count=is_exact)

    def _of_aggregate(self, step: Tree, id: int) -> _Exposed | None:
        place = _place(step, id)
        value = step.parts("aggregateExpressions")[place].unaliased.uncast
        if value.name != "AggregateExpression":
            return None
        call = Call(value, [value.id])
        is_exact = call.function.name == "Count" and (
            call.is_distinct or (only_counts_rows(step) and self._has_distinct_rows(step.child))
        )
        if is_exact or call.function.name == APPROXIMATE_COUNT:
            return self._of_sparks_count(step, place, is_exact)
        return None

    def _has_distinct_rows(self, step: Tree) -> bool:
        if step.name in SELECTING:
            return self._has_distinct_rows(step.children[-1])
        if behind := self._behind(step):
            return behind.search._has_distinct_rows(behind.query)
        return bool(distinct_columns(step))


class _Behind(NamedTuple):
    """The query whose rows a cache or a shared WITH table holds."""

    query: Tree
    search: _Search  # for that query, in which nothing has been answered


def _place(step: Tree, id: int) -> int:
    return [column.id for column in step.output].index(id)
