"""What is to be drawn, with its columns and seed resolved."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparksketch.errors import SketchError, log, whole_number
from sparksketch.questions.sampling.cutoffs import Quota
from sparksketch.sketches.reservoir import MAX_SEED
from sparksketch.sources.source import Source
from sparksketch.spark.columns import ColumnsLike, Term, require_portable, resolve

WEIGHT_COLUMN = "sampling_weight"


def chosen_seed(seed: int | None) -> int:
    """Check and return the user's seed. If there is none, draw a new one and log it."""
    if seed is None:
        seed = secrets.randbits(48)
        log.info("sampling with seed=%d", seed)
    return whole_number("seed", seed, 0, MAX_SEED)


def resolve_units(frame: DataFrame, unit: ColumnsLike | None) -> list[Term]:
    """Resolve a unit's columns, and refuse the types that Spark's hash cannot tell apart."""
    terms = require_portable(resolve(frame, unit))
    for term in terms:
        if isinstance(term.type, T.StructType | T.ArrayType):  # Spark's hash skips nulls inside
            raise SketchError(
                f"the unit '{term.name}' is nested; list a struct's fields as columns, "
                "or pass to_json(…) of an array"
            )
    return terms


def as_hashed(unit: Term) -> Column:
    """Return a unit's column for hashing, with any integer as a long so that widths agree."""
    return unit.column.cast("long") if isinstance(unit.type, T.IntegralType) else unit.column


@dataclass(frozen=True)
class Design:
    """The arguments of `sample`."""

    source: Source
    where: str | Column | None
    quota: Quota
    by: list[Term]
    weight: Term | None
    unit: list[Term]
    seed: int  # already mixed
    with_weights: bool
    carried: int = 0  # how many of the last columns have no say in which rows are drawn

    @property
    def unit_columns(self) -> list[Column]:
        """The units as they are hashed."""
        return list(map(as_hashed, self.unit))

    def random_bits(self, parts: Sequence[Column]) -> Column:
        """Hash these columns with the seed, into a long that depends on nothing else."""
        return F.xxhash64(F.lit(self.seed >> 1).cast("long"), *parts)
