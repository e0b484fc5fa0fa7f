"""Sampling any DataFrame. The rows stay in the JVM: only the candidates' keys cross to Python.

A first job counts, to set a bar that a few more rows than the quota will pass. The second draws
keys, drops the rows over the bar and keeps the rest, from which the exact sample is cut. If the two
did not see the same population, the rows are checkpointed and both jobs run again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparksketch.arrow.buffers import from_numpy
from sparksketch.catalyst.plans import is_repeatable
from sparksketch.engine.routes.dataframe import DataFrameRoute
from sparksketch.errors import SketchError
from sparksketch.measures.measure import Input
from sparksketch.questions.sampling.cutoffs import Keying, Quota, find_cutoffs
from sparksketch.questions.sampling.design import Design
from sparksketch.sketches.reservoir.priorities import seed_word
from sparksketch.sources.source import FrameSource
from sparksketch.spark.columns import Term, all_equal
from sparksketch.spark.results import (
    cache_on_executors,
    cache_with_totals,
    local_frame,
    materialize,
)
from sparksketch.spark.types import nested_types

_FINGERPRINT_ROWS = 1000
_STEPS = 4  # buckets for each unit of key, when weights make the bar a matter of a histogram
_HASHABLE = T.NumericType | T.StringType | T.BinaryType | T.BooleanType | T.DateType
_HASHABLE |= T.TimestampType | T.TimestampNTZType | T.StructType | T.ArrayType


def sample_frame(design: Design) -> DataFrame:
    """Draw a sample in the JVM. It has the columns as c0, c1, …, then any sampling weight."""
    sampler = _Sampler(design)
    rows = sampler.rows()
    result = sampler.attempt(rows, margin=1, repeatable=is_repeatable(rows))
    if result is None:
        result = sampler.attempt(
            cache_on_executors(rows, repeatable=False), margin=4, repeatable=False
        )
    if result is None:
        raise SketchError("the source changed while it was being sampled")
    return result


def _key(chance: Column, weight: Column | None) -> Column:
    """Turn a uniform chance and a weight into a random key, as `priorities.draw` does."""
    key = F.log(-F.log1p(-chance))
    return key if weight is None else key - F.log(weight)


def fingerprint(rows: DataFrame, names: Sequence[str]) -> Column:
    """Hash the leading rows into a salt, so that two days with one seed pick different positions.

    Hashing every row would double the cost.
    """
    hashable = [
        F.col(name)
        for name in names
        if all(isinstance(part, _HASHABLE) for part in nested_types(rows.schema[name].dataType))
    ]
    head = rows.limit(_FINGERPRINT_ROWS).select(F.xxhash64(F.lit(0), *hashable)).collect()
    return F.lit(seed_word(*(row[0] for row in head)) >> 1).cast("long")


def with_group_numbers(rows: DataFrame, groups: Sequence[str], numbers: DataFrame) -> DataFrame:
    """Join each group's numbers to its rows. In `numbers` they follow the group columns."""
    names = numbers.columns[len(groups) :]
    if not groups:
        found = [*map(tuple, numbers.collect()), (None,) * len(names)]
        values = zip(numbers.schema, found[0], strict=True)
        return rows.select("*", *[F.lit(v).cast(f.dataType).alias(f.name) for f, v in values])
    twins = [f"_{name}" for name in groups]
    numbers = F.broadcast(numbers.toDF(*twins, *names))
    return rows.join(numbers, all_equal(groups), "left").drop(*twins)


class _Sampler:
    def __init__(self, design: Design) -> None:
        self.design = design
        self.columns = [f"c{i}" for i in range(len(design.source.outline.columns))]
        self.groups = [f"g{i}" for i in range(len(design.by))]
        self.units = [f"u{i}" for i in range(len(design.unit))]
        self.weight = F.col("w") if design.weight else None

    def rows(self) -> DataFrame:
        """Select the source's columns, and then the groups, the units and the weight."""
        design = self.design
        weight = design.weight.checked_weight().cast("double") if design.weight else F.lit(1.0)
        rows = design.source.where(design.where).frame
        rows = rows.select("*", *[term.column for term in design.by], *design.unit_columns, weight)
        return rows.toDF(*self.columns, *self.groups, *self.units, "w")

    def _drawable(self, rows: DataFrame, *salt: Column) -> DataFrame:
        """Keep the rows that can be drawn, and give each a uniform random `chance`."""
        for name in self.units:
            rows = rows.where(F.col(name).isNotNull())
        if self.weight is not None:
            rows = rows.where(self.weight > 0)
        parts = [*map(F.col, self.units)] or [*salt, F.monotonically_increasing_id()]
        bits = self.design.random_bits(parts)
        return rows.withColumn("chance", (F.shiftrightunsigned(bits, 12) + 0.5) * 2.0**-52)

    def _quota(self) -> Column:
        quota = self.design.quota
        if not quota.is_share:
            return F.lit(quota.most).cast("long")
        fraction = "fraction" if quota.fraction is None else f"{quota.fraction:f}BD"
        return F.expr(f"CAST(round(population * {fraction}) AS BIGINT)")

    def _with_fractions(self, counts: DataFrame) -> DataFrame:
        """Add the column `fraction`, if the quota gives each group its own."""
        if (shares := self.design.quota.shares) is None:
            return counts
        columns = dict(zip(self.groups, shares.keys, strict=True))
        columns["fraction"] = pa.array(shares.fractions, pa.decimal128(18, 17))
        given = local_frame(counts.sparkSession, pa.table(columns))
        joined = with_group_numbers(
            counts, self.groups, given.select(*self._restored(), "fraction")
        )
        return joined.withColumn("fraction", F.expr("coalesce(fraction, 0BD)"))

    def _restored(self) -> list[Column]:
        """Cast the group columns back to their own types, after a trip through Arrow."""
        pairs = zip(self.design.by, self.groups, strict=True)
        return [term.restore(F.col(name)).alias(name) for term, name in pairs]

    def _checksum(self) -> Column:
        """Build an aggregate that changes with any group's population, and cannot overflow."""
        return F.sum(F.shiftright(F.xxhash64(F.lit(0), *self._identity()), 40))

    def _identity(self) -> list[Column]:
        names = [*self.groups, *self.units]
        return [part for name in names for part in (F.col(name), F.isnull(name))]

    def _bars(self, rows: DataFrame, margin: int, checked: bool) -> DataFrame:
        """Find each group's population, checksum, and bar for keys (null lets all pass)."""
        checksum = (self._checksum() if checked else F.lit(0)).alias("checksum")
        design, rows = self.design, self._drawable(rows)
        enough = self._quota() + margin * (10 * F.sqrt(self._quota()) + 60)
        if self.weight is None:
            if not self.units:
                population = F.count("*")
            elif design.quota.is_share or design.with_weights:
                population = F.count_distinct(*self.units)
            else:  # it only sets the bar, so a rough count will do
                population, enough = F.approx_count_distinct("chance"), enough * 1.5
            counts = rows.groupBy(*self.groups).agg(population.alias("population"), checksum)
            bar = F.when(enough < F.col("population"), _key(enough / F.col("population"), None))
            return self._with_fractions(counts).withColumn("bar", bar)
        edge = (F.floor(_key(F.col("chance"), self.weight) * _STEPS) + 1) / _STEPS
        # `whole` is never false; without it Spark warns of a window over one partition.
        buckets = rows.groupBy(*self.groups, edge.alias("edge"))
        counts = buckets.agg(F.count("*").alias("count"), checksum)
        window = Window.partitionBy(*self.groups, (F.col("count") > 0).alias("whole"))
        counts = counts.withColumn("population", F.sum("count").over(window))
        reached = F.sum("count").over(window.orderBy("edge")) >= enough
        counts = self._with_fractions(counts).withColumn("bar", F.when(reached, F.col("edge")))
        totals = F.max("population").alias("population"), F.min("bar").alias("bar")
        bars = counts.groupBy(*self.groups).agg(*totals, F.sum("checksum").alias("checksum"))
        return self._with_fractions(bars)

    def _candidates(
        self, rows: DataFrame, bars: DataFrame, checked: bool, repeatable: bool
    ) -> DataFrame | None:
        """Cache the rows under their group's bar. Return None if the checksum has changed."""
        odds = F.exp(F.greatest(F.col("bar"), F.lit(-700.0)) + 1e-9)
        salting = self.columns[: len(self.columns) - self.design.carried]
        salt = [] if self.units else [fingerprint(rows, salting), F.col("population")]
        rows = with_group_numbers(rows, self.groups, bars.drop("checksum").withColumn("odds", odds))
        rows = self._drawable(rows, *salt)
        key = _key(F.col("chance"), self.weight)
        cheap = F.col("chance") <= F.col("odds") * F.col("w")  # spares most rows the logarithms

        def passing(rows: DataFrame) -> DataFrame:
            rows = rows.where(F.col("bar").isNull() | (cheap & (key < F.col("bar"))))
            return rows.withColumn("key", key).drop("chance", "odds")

        if not checked:
            return cache_on_executors(passing(rows), repeatable=repeatable)
        candidates, checksum = cache_with_totals(
            rows, self._checksum(), passing, repeatable=repeatable
        )
        return candidates if checksum == bars.agg(F.sum("checksum")).collect()[0][0] else None

    def attempt(self, rows: DataFrame, *, margin: int, repeatable: bool) -> DataFrame | None:
        """Try to draw the sample. Return None if the rows changed between readings."""
        design = self.design
        # Only a fraction and the weights of an even draw are worked out from the population.
        checked = design.quota.is_share or (design.with_weights and not design.weight)
        bars = materialize(self._bars(rows, margin, checked), repeatable=repeatable)
        candidates = self._candidates(rows, bars, checked, repeatable)
        if candidates is None:
            return None
        by = {g: replace(t, column=F.col(g)) for t, g in zip(design.by, self.groups, strict=True)}
        quota = design.quota
        if quota.is_share:  # a share of all the rows, not of the candidates
            by["quota"] = Term(F.coalesce(self._quota(), F.lit(0)), "", T.LongType())
            quota = Quota()
        keyed = candidates.dropDuplicates([*self.groups, *self.units]) if self.units else candidates
        route = DataFrameRoute(
            FrameSource(keyed), {**by, "key": Term(F.col("key"), "", T.DoubleType())}
        )
        groups = [Input(name, term.name, term.arrow_type) for name, term in by.items()]
        cutoffs = find_cutoffs(route, Keying(groups, key=Input("key", "", pa.float64())), quota)

        arrays = {"cutoff": cutoffs.limits, "first_out": cutoffs.first_out, "quota": cutoffs.quotas}
        columns = dict(zip(self.groups, cutoffs.keys, strict=False))
        columns |= {name: from_numpy(array) for name, array in arrays.items()}
        numbers = local_frame(rows.sparkSession, pa.table(columns))
        restored = self._restored()
        chosen = with_group_numbers(
            candidates, self.groups, numbers.select(*restored, "cutoff", "first_out", "quota")
        )
        chosen = chosen.where(F.col("key") < F.col("cutoff"))
        # A group with a bar must have had more candidates than its quota.
        filled = numbers.where(F.col("first_out") < float("inf")).select(*restored)
        filled = filled.toDF(*[f"_{name}" for name in self.groups])
        if bars.where(F.col("bar").isNotNull()).join(filled, all_equal(self.groups), "anti").head():
            return None
        if self.weight is None:
            inverse = F.col("population") / F.col("quota")
        else:
            inverse = -1 / F.expm1(-F.exp(F.log(self.weight) + F.col("first_out")))
        weights = [inverse.alias("inverse")] if design.with_weights else []
        return materialize(chosen.select(*self.columns, *weights), repeatable=repeatable)
