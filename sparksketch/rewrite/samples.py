"""The rule that turns the first rows in a random order into a sample. It takes

    SELECT * FROM t ORDER BY rand() LIMIT 5
    SELECT * FROM t QUALIFY row_number() OVER (PARTITION BY g ORDER BY rand()) <= 5

and replaces only the input, so that the query's own sort or window shuffles the sample:

    SELECT * FROM sample(t, 5) ORDER BY rand() LIMIT 5
    SELECT * FROM sample(t, 5, by g) QUALIFY row_number() OVER (PARTITION BY g ORDER BY rand()) <= 5

>>> plan = read_plan(spark.sql("SELECT id FROM range(9) ORDER BY rand() LIMIT 5"))
>>> plan = random_limits(plan, Options())
>>> [step.findings[0].subjects for step in plan.below() if step.questions]
[['ORDER BY rand() LIMIT 5']]
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from pyspark.sql import DataFrame

from sparksketch.catalyst.nodes import LABELS, PASSING
from sparksketch.catalyst.trees import Builder, Tree
from sparksketch.engine.request import Request
from sparksketch.questions.sample import sample_carrying
from sparksketch.rewrite.aggregation import Rows
from sparksketch.rewrite.conditions import conditions_above
from sparksketch.rewrite.limits import row_numbers_taken, rows_taken
from sparksketch.rewrite.seeds import has_users_seed, seed_of, seeds_in
from sparksketch.rewrite.steps import Bounded, Options, Question, Replacement, Step
from sparksketch.sketches.reservoir import MAX_SEED

_CHEAP_LIMIT = 100_000  # up to here, Spark keeps the first rows in one pass with no shuffle
_SHUFFLES = {
    "Aggregate",
    "Window",
    "Sort",
    "Distinct",
    "Deduplicate",
    "Join",
    "Except",
    "Intersect",
}
_SEED_STEP = 0x1E3779B97F4A7C15  # between the seeds of one query's samples


class _RandomOrder(NamedTuple):
    between: list[Tree]  # the steps below the sort or window, down to the one that draws
    key: Tree  # that step's alias of `rand()`


def random_limits(plan: Step, options: Options) -> Step:
    """Give a question to each sort or window by `rand()` of which only the first rows are taken."""
    seeds = None if options.seed is None else count(options.seed, _SEED_STEP)
    return plan.transformed(partial(_with_sample, Counter(seeds_in(plan.tree)), seeds))


def _with_sample(uses: Counter[int], seeds: Iterator[int] | None, planned: Step) -> Step:
    """Plan a sample for one step. `uses` counts each seed's `rand()`; `seeds` come from `seed=`."""
    builder, step = planned.builder, planned.tree
    if step.name not in ("Sort", "Window") or not (order := _random_order(step)):
        return planned
    is_sort = step.name == "Sort"
    size = rows_taken(step) if is_sort else row_numbers_taken(builder, step)
    if size is None:
        return planned
    rand = order.key.child
    items = [item for below in order.between for item in below.parts("expressions")]
    obstacle = None
    if has_users_seed(rand):
        obstacle = (
            "it has a seed, and so must give Spark's own rows. For a faster sample that repeats, "
            "write rand() and pass seed=; for parts that do not overlap, use ss.split"
        )
    elif _is_used_elsewhere(order, step):
        obstacle = "the random number itself is used"
    elif uses[seed_of(rand)] > 1:
        obstacle = "another part of the query uses the same random order, and the two must agree"
    elif any(item is not order.key and not item.java.deterministic() for item in items):
        obstacle = "another value that is not deterministic is computed beside the random number"
    subject = "ORDER BY rand() LIMIT" if is_sort else "row_number() by rand(), up to"

    def ask(**common: Any) -> Question:
        seed = (seed_of(rand) if seeds is None else next(seeds)) & MAX_SEED
        return _Sample(
            size=size, seed=seed, conditions=_conditions_on_keys(builder, step), **common
        )

    finding = planned.finding([f"{subject} {size:,}"], obstacle, ask)
    return replace(planned, findings=(*planned.findings, finding))


def _random_order(step: Tree) -> _RandomOrder | None:
    orders = step.parts("order" if step.name == "Sort" else "orderSpec")
    if not orders or not orders[0].child.is_column or step.java.deterministic():
        return None
    between = []
    while (step := step.child).name in {*LABELS, "Project"}:
        between.append(step)
        for item in step.parts("expressions") if step.name == "Project" else ():
            if item.name == "Alias" and item.id == orders[0].child.id:
                return _RandomOrder(between, item) if item.child.name == "Rand" else None
    return None


def _is_used_elsewhere(order: _RandomOrder, sorting: Tree) -> bool:
    """Say whether the random number itself is used. A sample's would not be the lowest ones."""
    key = order.key.java.toAttribute()
    for step in order.between[-1].ancestors():
        users = step.parts("expressions")
        if step.name == "Project":
            users = [item for item in users if not item.is_column]
        elif step is sorting:
            users = step.parts("partitionSpec") if step.name == "Window" else []
        if any(user.java.references().contains(key) for user in users):
            return True
        if step.name not in {*PASSING, "Project", "Aggregate"}:
            return True
        if not step.java.outputSet().contains(key):
            return False
    return True


def _conditions_on_keys(builder: Builder, step: Tree) -> list[Tree]:
    """Return the conditions above a window that drop whole partitions."""
    if step.name != "Window":
        return []
    keys = {key.id for key in step.parts("partitionSpec") if key.is_column}
    return [
        condition
        for condition in conditions_above(builder, step)
        if all(part.id in keys for part in condition.walk() if part.is_column)
    ]


@dataclass(frozen=True, kw_only=True)
class _Sample(Question):
    """A sort or a window by `rand()`, with a sample in the place of its input."""

    size: int
    seed: int
    conditions: Sequence[Tree]
    bounded: Bounded | None = None  # its input, if the bounds of its counts are drawn with it

    method = "a sample"

    def keeping_bounds(self, step: Tree, add_bounds: Callable[[Tree], Bounded]) -> Question:
        order = _random_order(step)
        assert order
        return replace(self, bounded=add_bounds(order.between[-1].child))

    def _input(self, order: _RandomOrder) -> Bounded:
        return self.bounded or Bounded(order.between[-1].child, places=())

    def request(self, step: Tree) -> Request[DataFrame]:
        builder, order = self.builder, _random_order(step)
        assert order

        def lowered(expression: Tree) -> Tree:
            for below in order.between:
                expression = builder.expanded(expression, below.parts("expressions"))
            return expression

        keys = step.parts("partitionSpec") if step.name == "Window" else []
        plan = builder.filtered(map(lowered, self.conditions), self._input(order).plan)
        rows = Rows(builder, plan, list(map(lowered, keys)))
        by = list(map(rows.column, rows.keys))
        request = sample_carrying.request(
            rows.frame, self.size, by=by, seed=self.seed, carried=self._input(order).added
        )
        # Off the scan, a sample computes its input more than once.
        is_cheap_for_spark = step.name == "Sort" and self.size <= _CHEAP_LIMIT
        is_costly = any(below.name in _SHUFFLES for below in plan.walk())
        return replace(request, needs_scan=is_costly and is_cheap_for_spark)

    def replacement(self, step: Tree, answer: DataFrame) -> Replacement:
        builder, order = self.builder, _random_order(step)
        assert order
        *above, drawing = order.between
        found = builder.typed_like(answer, drawing.child.output)
        renamed = map(builder.alias_as, found.output, drawing.child.output)
        rand = builder.call("Rand", builder.literal(self.seed))
        reseeded = builder.with_children(order.key, [rand])
        items = [reseeded if item is order.key else item for item in drawing.parts("expressions")]
        plan = builder.project(items, builder.project(renamed, found))
        for below in [*reversed(above), step]:
            plan = builder.with_children(below, [plan])
        bounds = self._input(order).bounds_among(found.output)
        return Replacement(plan, {found.output[place].id: pair for place, pair in bounds.items()})
