"""The first pass of an exact top-k or threshold, for a caller that has the SQL to fall back on."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparksketch.engine.asking import question
from sparksketch.engine.query import Query
from sparksketch.engine.request import Request
from sparksketch.engine.resolver import Resolver
from sparksketch.engine.routes.route import Route
from sparksketch.engine.routes.scan import ScanRoute
from sparksketch.engine.routes.survey import survey
from sparksketch.errors import SketchError
from sparksketch.measures.candidates import Candidates, Threshold
from sparksketch.questions.recount import RETRY_CAPACITY, Recount
from sparksketch.sketches.top_k import TopK
from sparksketch.sources.source import Source
from sparksketch.spark.columns import ColumnLike, ColumnsLike

MOST_CERTIFIED = 5000  # the largest k whose summary is faster than the SQL
_MOST_GROUPS = 5000  # each of which has a summary
_TOO_EVEN = "the counts are too even for a small summary to certify the top ones"


class Certified(NamedTuple):
    """Every value that can reach a threshold, ties included, and perhaps some more."""

    frame: DataFrame  # key0, …, item0, …, and `count`, which is never too high
    exact: bool  # whether every count is exact
    positive: int  # how many counts are above 0


@question()
def certified_top(
    source: Source,
    column: ColumnsLike,
    threshold: Threshold,
    *,
    by: ColumnsLike | None,
    where: Column | None,
    weight: ColumnLike | None,
) -> Request[Certified]:
    """Find the values that may reach the threshold in their group.

    It raises Unscannable off the scan, and SketchError if no small summary can certify the values.
    """
    resolver = Resolver(source, by, where)
    wanted = TopK(threshold.k or 1).of(column, weight=weight)
    measure = resolver.measure(Candidates, wanted, threshold=threshold)

    def work(route: Route) -> Certified:
        assert isinstance(route, ScanRoute)
        recount = Recount(resolver, _sized(route, Recount(resolver, measure)))
        if (found := recount.candidates(route)) is None:
            raise SketchError(_TOO_EVEN)
        outputs = [*recount.query.key_outputs, *measure.item_outputs()]
        columns = [resolver.restored(output).alias(output.name) for output in outputs]
        frame = found.frame.select(*columns, F.col("lower").alias("count"))
        return Certified(frame, found.settled, found.positive)

    return replace(resolver.request(work), needs_scan=True)


def _sized(route: ScanRoute, recount: Recount) -> Candidates:
    """Judge from a few batches which summary will do, and raise if a pass would be in vain."""
    measure, threshold = recount.measure, recount.measure.threshold
    capacity: int = measure.sketch.capacity  # type: ignore[attr-defined]
    if recount.groups:
        found = survey(route.scan, Query({}, recount.query.keys), places=2)
        if found and found.groups.likely > _MOST_GROUPS:
            raise SketchError(f"it seems to have over {_MOST_GROUPS:,} partitions")
    if measure.weight or not (found := survey(route.scan, Query({}, recount.inputs), places=2)):
        return measure
    if threshold.least:
        needed = min(found.rows / threshold.least, found.groups.at_most)
    else:  # where no value has been seen thrice, the first are far too rare
        needed = found.groups.likely if found.most_repeats < 3 else 0
    if needed > RETRY_CAPACITY:
        raise SketchError(_TOO_EVEN)
    return replace(
        measure, sketch=TopK(1, max(capacity, math.ceil(min(2 * needed, RETRY_CAPACITY))))
    )
