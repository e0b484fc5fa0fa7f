"""Running a query through a shuffle of blobs, for exact counts and for groups that are tiny.

`groups/slices.py` has the two ways to cut the work. This chooses between them and starts the jobs.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from math import ceil
from typing import TYPE_CHECKING

import mmh3
from pyspark.sql import DataFrame

from sparksketch.engine.groups import chunks, slices
from sparksketch.engine.groups.merge import combine_if_few, table_if_few
from sparksketch.engine.groups.table import GroupTable
from sparksketch.engine.obstacles import Obstacle
from sparksketch.engine.query import Query
from sparksketch.engine.routes import few_groups
from sparksketch.engine.routes.route import (
    Work,
    by_group,
    finished_groups,
    finished_on_driver,
    with_casts,
)
from sparksketch.engine.routes.scan_tasks import tasks_of
from sparksketch.engine.routes.survey import Survey, survey
from sparksketch.errors import OutOfRoom, Unscannable, log
from sparksketch.measures.exact import Sum
from sparksketch.parquet.batch_sizes import BATCH_ROWS
from sparksketch.spark.arrow_batches import in_short_batches
from sparksketch.spark.bundles import materialize_in_bundles
from sparksketch.spark.results import materialize
from sparksketch.spark.session import reaches_files
from sparksketch.spark.tasks import map_batches, map_tasks, reduce_partitions, reduce_tasks

if TYPE_CHECKING:
    from sparksketch.engine.routes.scan import ScanRoute

FEW_ENTRIES = (
    500_000  # pairs of a group and a value. Up to this, tasks send their sets to the driver
)
MANY_GROUPS = 300_000  # past this, a task's table of them fills up before it has merged much
_KEY_BYTES, _STATE_BYTES = 64, 128  # that a group takes in a table, and for each other measure
_MORE_SLICES, _MOST_INCREASES = 4, 5
_SPARK_SEED = 42  # of the hash by which it partitions


def exact_answer(route: ScanRoute, query: Query) -> DataFrame:
    """Run a query that has exact counts, by the quickest way that its data seems to allow."""
    may_be_few = not route.facts.has_many_values
    found = None if may_be_few and few_groups.is_small(route.scan) else _survey(route, query)
    if may_be_few and (found is None or _is_few(query, found)):
        if (table := few_groups.gathered(route.spark, route.scan, query)) is None:
            raise Obstacle(has_many_values=True)
        log.debug("the distinct values were few, so they were merged on the driver")
        return finished_on_driver(route.spark, table, query.finish)
    flat = chunks.with_a_row_for_each_subtotal(query)
    if query.subtotals:
        found = _survey(route, flat, most_rows=BATCH_ROWS // len(query.grouping_ids()))
    if found and _has_tiny_groups(route, query, found):
        return _by_group(route, flat, found)
    return _by_value(route, flat, found)


def answer_for_tiny_groups(route: ScanRoute, query: Query) -> DataFrame | None:
    """Run a query that estimates distinct counts, if its groups seem tiny; or return None."""
    if (
        not query.distinct_counts
        or query.prepare
        or query.subtotals
        or few_groups.is_small(route.scan)
    ):
        return None
    found = _survey(route, query)
    return (
        _by_group(route, query, found) if found and _has_tiny_groups(route, query, found) else None
    )


def _is_few(query: Query, found: Survey) -> bool:
    groups = found.groups.likely * (1 + len(query.grouping_ids()))
    return found.entries.likely <= FEW_ENTRIES and groups <= query.most_groups


def _survey(route: ScanRoute, query: Query, most_rows: int = BATCH_ROWS) -> Survey | None:
    look = partial(survey, route.scan, most_rows=most_rows)
    if reaches_files(route.spark):
        return look(query)
    return reduce_tasks(route.spark, [query], look, lambda found, _: found)


def _has_tiny_groups(route: ScanRoute, query: Query, found: Survey) -> bool:
    """Say whether to cut by group. That loses the order of the rows, which a sample needs."""
    needs_order = any(
        not m.ignores_order and not isinstance(m, Sum) for m in query.measures.values()
    )
    if needs_order or route.facts.has_large_groups or not query.keys:
        return False
    rarely_repeats = found.entries.likely > found.rows / 4
    return found.groups.likely > (query.most_groups if rarely_repeats else MANY_GROUPS)


def _slices(route: ScanRoute, query: Query, found: Survey | None) -> slices.Slices:
    """Choose enough slices for each to fit a task, and for the last wave to fill the cluster."""
    size = float(sum(file.size for file in route.scan.files))
    if found:
        groups = min(found.groups.at_most, 2 * found.groups.likely)
        size = groups * (
            _KEY_BYTES + _STATE_BYTES * (len(query.measures) - len(query.exact_counts))
        )
        size += found.entries.at_most * (found.text_bytes + (16 if query.keys else 10))
    wanted = max(1, ceil(size / query.slice_cap / 0.8)) * _MORE_SLICES**route.facts.full_slices
    at_once = min(route.scan.parallelism, len(route.scan.tasks()))
    return slices.Slices(_labels(ceil(wanted / at_once) * at_once))


def _labels(partitions: int) -> list[int]:
    """Find an int for each partition that Spark's hash sends there. It matters only for speed."""
    labels: dict[int, int] = {}
    numbers = count()
    while len(labels) < partitions:
        number = next(numbers)
        labels.setdefault(mmh3.hash(number.to_bytes(4, "little"), _SPARK_SEED) % partitions, number)
    return list(labels.values())


def _shuffled(route: ScanRoute, query: Query, cut: Work, cuts: slices.Slices) -> DataFrame:
    tasks = tasks_of(route.scan, cut, ignores_repeats=query.ignores_repeats)
    blobs = map_tasks(route.spark, *tasks, slices.BLOBS)
    return in_short_batches(blobs).repartition(len(cuts.labels), slices.LABEL)


def _by_value(route: ScanRoute, query: Query, found: Survey | None) -> DataFrame:
    cuts, tallied = _slices(route, query, found), query.tallied
    blobs = _shuffled(route, query, partial(slices.cut_by_value, query, cuts), cuts)
    log.debug("the distinct values are shuffled in %d slices", len(cuts.labels))
    is_few = found and found.groups.likely <= query.most_groups
    with _with_more_slices_if_full(route):
        if not query.keys or (is_few and not route.facts.has_many_groups):
            return finished_on_driver(route.spark, _on_driver(query, blobs, cuts), tallied.finish)
        work = partial(slices.tallied_slice, query)
        partials = by_group(map_batches(blobs, work, tallied.partial_schema), len(cuts.labels))
        groups = finished_groups(partials, tallied, tallied.finish)
        return materialize(groups, repeatable=True, spark=route.spark)


def _on_driver(query: Query, blobs: DataFrame, cuts: slices.Slices) -> GroupTable:
    work = partial(slices.gathered_slice, query)
    combine = partial(combine_if_few, query.tallied)
    found = reduce_partitions(blobs, work, combine, partitions=len(cuts.labels))
    if (table := table_if_few(query.tallied, found)) is None:
        raise Obstacle(has_many_groups=True)
    return table


@contextmanager
def _with_more_slices_if_full(route: ScanRoute) -> Iterator[None]:
    try:
        yield
    except OutOfRoom as error:
        if route.facts.full_slices == _MOST_INCREASES:
            raise Unscannable("an exact count's values do not fit its tasks") from error
        raise Obstacle(full_slices=route.facts.full_slices + 1) from error


def _by_group(route: ScanRoute, query: Query, found: Survey) -> DataFrame:
    """Cut by group. Any groups that would burden one slice have a pass of their own."""
    cuts = _slices(route, query, found)
    large = found.common_keys[found.common_shares * len(cuts.labels) > 0.25]
    tiny = chunks.of_some_groups(query, large, are_wanted=False) if len(large) else query
    blobs = _shuffled(route, tiny, partial(slices.cut_by_group, tiny, cuts), cuts)
    log.debug("the groups are tiny, so their rows are shuffled in %d slices", len(cuts.labels))
    work, finish = partial(slices.finished_slice, query), query.finish
    try:
        rows = materialize_in_bundles(
            route.spark, blobs, work, finish.schema, partial(with_casts, finish)
        ).frame
    except OutOfRoom as error:
        raise Obstacle(has_large_groups=True) from error
    if not len(large):
        return rows
    rest = chunks.of_some_groups(query, large, are_wanted=True)
    if rest.exact_counts:
        return rows.union(_by_value(route, rest, _survey(route, rest)))
    return rows.union(route.answer(rest))
