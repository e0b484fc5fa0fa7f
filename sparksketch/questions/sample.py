"""ORDER BY rand() LIMIT n, with weights, strata and units."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparksketch.catalyst.trees import with_nullability
from sparksketch.engine.asking import question
from sparksketch.engine.groups.table import index_of
from sparksketch.engine.request import Request
from sparksketch.engine.resolver import Resolver
from sparksketch.engine.routes.route import Route
from sparksketch.engine.routes.scan import ScanRoute
from sparksketch.errors import SketchError, proportion, whole_number
from sparksketch.questions.sampling.cutoffs import Keying, Quota, Shares
from sparksketch.questions.sampling.design import WEIGHT_COLUMN, Design, chosen_seed, resolve_units
from sparksketch.questions.sampling.in_jvm import sample_frame
from sparksketch.questions.sampling.scanned import sample_scan
from sparksketch.questions.shares import exact_share
from sparksketch.sketches.reservoir.priorities import seed_word
from sparksketch.sources.source import Source
from sparksketch.spark import lookups
from sparksketch.spark.columns import (
    ColumnLike,
    ColumnsLike,
    Term,
    require_portable,
    resolve,
    resolve_weight,
    top_level,
)
from sparksketch.spark.types import has_arrow_form

MAX_ROWS = 2**62


@question()
def sample(
    source: Source,
    n: int | Mapping[Any, int] | None = None,
    *,
    fraction: float | Mapping[Any, float] | None = None,
    by: ColumnsLike | None = None,
    where: str | Column | None = None,
    weight: ColumnLike | None = None,
    unit: ColumnsLike | None = None,
    seed: int | None = None,
    with_weights: bool = False,
) -> Request[DataFrame]:
    """Draw a random sample of exact size from each group, without replacement.

    Args:
        source: A DataFrame, the path of a Delta or Iceberg table, or Parquet paths.
        n: How many rows, or all if there are fewer; or a mapping from each group to its number.
        fraction: In place of `n`, this share of the rows, rounded half up; or a mapping from
            groups to their shares, in which a group that is left out gives no rows.
        by: The columns to group by.
        where: A predicate on the rows.
        weight: A numeric column. Each draw is in proportion to it.
        unit: Columns whose distinct values are drawn in place of rows, each with all its rows.
        seed: Repeats a sample. With none, one is drawn and logged.
        with_weights: Add `sampling_weight`, which makes sums over the sample unbiased.

    Returns:
        The source's columns, untouched. Every action on the result sees the same rows.

    Example:
        >>> ss.sample("/data/events", 100, by="country", seed=1).show()
    """
    if (n is None) == (fraction is None):
        raise SketchError("give either n or fraction")
    if weight is not None and unit is not None:
        raise SketchError("weight is a property of rows, so it cannot be combined with unit")
    seed = seed_word(chosen_seed(seed))
    frame = source.outline
    if with_weights and WEIGHT_COLUMN in map(str.lower, frame.columns):
        raise SketchError(f"the source already has a column '{WEIGHT_COLUMN}'; rename it")
    groups, units = resolve(frame, by), resolve_units(frame, unit)
    quota = _quota(source, n, fraction, groups)
    weighing = resolve_weight(frame, weight)
    return _named_drawing(Design(source, where, quota, groups, weighing, units, seed, with_weights))


@question()
def sample_carrying(
    source: Source, n: int, *, by: ColumnsLike, seed: int, carried: int
) -> Request[DataFrame]:
    """Draw the rows that `sample` would if the source lacked its last `carried` columns."""
    groups = resolve(source.outline, by)
    design = Design(
        source=source,
        where=None,
        quota=_quota(source, n, None, groups),
        by=groups,
        weight=None,
        unit=[],
        seed=seed_word(seed),
        with_weights=False,
        carried=carried,
    )
    return _named_drawing(design)


def _named_drawing(design: Design) -> Request[DataFrame]:
    """Return the request for a design's rows, with the source's names and metadata."""
    frame, drawing = design.source.outline, _drawing(design)

    def work(route: Route) -> DataFrame:
        result = drawing.work(route)
        if any(field.metadata for field in frame.schema):
            pairs = zip(result.columns, frame.schema, strict=False)
            labelled = [F.col(name).alias(name, metadata=field.metadata) for name, field in pairs]
            result = result.select(*labelled, *result.columns[len(labelled) :])
        return result.toDF(*frame.columns, *[WEIGHT_COLUMN] * design.with_weights)

    return replace(drawing, work=work)


def _drawing(design: Design) -> Request[DataFrame]:
    source = design.source
    for term in design.unit:  # null is not a unit
        source = source.where(term.column.isNotNull())
    resolver = Resolver(source, where=design.where)
    if obstacle := _scan_obstacle(design):
        return replace(resolver.request(lambda _: sample_frame(design)), against_scan=obstacle)
    keying = Keying(resolver.inputs(design.by), design.seed)
    if design.weight:
        keying = replace(keying, weight=resolver.input(design.weight))
    if design.unit:
        bits = Term(design.random_bits(design.unit_columns), "", T.LongType())
        keying = replace(keying, unit=resolver.input(bits))
    columns = [given.column for given in resolver.inputs(map(top_level, resolver.frame.schema))]

    def work(route: Route) -> DataFrame:
        if not isinstance(route, ScanRoute):
            return sample_frame(design)
        return with_nullability(sample_scan(design, route, keying, columns), resolver.frame)

    return resolver.request(work)


def _scan_obstacle(design: Design) -> str | None:
    fields = design.source.outline.schema.fields
    if len({field.name.lower() for field in fields}) < max(len(fields), 1):
        return "its column names are not distinct"
    if not all(has_arrow_form(field.dataType) for field in fields):
        return "a column's type needs Spark's reader"
    return None


def _quota(source: Source, n: Any, fraction: Any, by: list[Term]) -> Quota:
    if isinstance(fraction, Mapping):
        shares = [_group_share(group, share) for group, share in fraction.items()]
        keys = _groups(source, "fraction", list(fraction), by)
        return Quota(shares=Shares(keys, shares))
    if fraction is not None:
        share = proportion("fraction", fraction, allow_one=True)
        return Quota(fraction=round(Decimal(repr(share)), 17))
    if isinstance(n, Real) and 0 < float(n) < 1:
        raise SketchError(f"n is a number of rows; for a share of them, pass fraction={n}")
    if not isinstance(n, Mapping):
        return Quota(whole_number("n", n, 0, MAX_ROWS))
    sizes = np.array([whole_number("a quota", size, 0, MAX_ROWS) for size in n.values()], np.int64)
    return Quota(table=(index_of(_groups(source, "n", list(n), by)), sizes))


def _group_share(group: Any, share: Any) -> Decimal:
    exact = exact_share(group, share)
    return round(Decimal(exact.numerator) / exact.denominator, 17)


def _groups(source: Source, argument: str, given: list[Any], by: list[Term]) -> list[pa.Array]:
    """Convert a mapping's keys to values of the `by` columns. Refuse two for one group."""
    if not by:
        raise SketchError("a quota for each group needs by")
    keys = lookups.as_columns(source.spark, given, require_portable(by))
    if index_of(keys).size < len(given):
        raise SketchError(f"two keys of {argument} stand for the same group")
    return keys
