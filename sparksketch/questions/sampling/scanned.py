"""Sampling on the scan: choose rows by position, then decode only row groups that hold one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparksketch.arrow.buffers import Array, Columns, decoded, from_numpy
from sparksketch.engine.groups.merge import coalesced
from sparksketch.engine.routes.few_groups import rows_if_few
from sparksketch.engine.routes.route import Route
from sparksketch.engine.routes.scan import ScanRoute
from sparksketch.errors import SketchError
from sparksketch.expressions.steps import Keep
from sparksketch.parquet.opening import metered_row_groups, naming_the_file, opened_in_turn
from sparksketch.parquet.reader import Chunk, ParquetPiece
from sparksketch.parquet.scan import Piece, ReadSpec
from sparksketch.questions.sampling.cutoffs import ONE_PASS_QUOTA, Cutoffs, Keying, find_cutoffs
from sparksketch.questions.sampling.design import WEIGHT_COLUMN, Design
from sparksketch.questions.sampling.units import distinct_units
from sparksketch.sketches.reservoir.priorities import bars_of, groups_at
from sparksketch.spark.bundles import materialize_in_bundles
from sparksketch.spark.results import local_frame
from sparksketch.spark.tasks import numbered

_FEW_ROWS = 10_000  # up to this, tasks try to send a sample straight to the driver


def sample_scan(design: Design, route: ScanRoute, keying: Keying, columns: list[str]) -> DataFrame:
    """Draw a sample on the scan, and return these columns and any sampling weight."""
    keyed = route.select(keying.columns)
    drawn_from: Route = keyed
    if keying.unit:  # a fraction or a weight needs every unit counted, and a quota only the first
        most = design.quota.most
        enough = None if most is None or most > ONE_PASS_QUOTA or design.with_weights else most + 1
        drawn_from = distinct_units(keyed, keying.by, keying.unit, enough)
    cutoffs = find_cutoffs(drawn_from, keying, design.quota)
    fields = [(name, route.terms[name].arrow_type) for name in columns]
    schema = pa.schema(fields + [(WEIGHT_COLUMN, pa.float64())] * design.with_weights)
    work = partial(_sampled, keying, cutoffs, route.scan.spec_for_a_pass(), columns)
    spark, tasks, expected = route.spark, route.scan.tasks(), cutoffs.quotas.sum()
    is_few = expected <= _FEW_ROWS and not keying.unit
    rows = rows_if_few(spark, tasks, work, schema) if is_few else None
    if rows is None:
        frame, size = materialize_in_bundles(spark, *numbered(spark, tasks, work), schema)
    else:
        frame, size = local_frame(spark, rows), len(rows)
    if not keying.unit and size != expected:
        raise SketchError("the source changed while it was being sampled")
    return frame.withColumns({name: route.terms[name].restore(F.col(name)) for name in columns})


class _Winners(NamedTuple):
    chunk: Chunk
    rows: Array
    weights: Array  # their sampling weights


def _sampled(
    keying: Keying, cutoffs: Cutoffs, spec: ReadSpec, columns: list[str], pieces: Iterable[Piece]
) -> Iterator[Columns]:
    winners = partial(_winners, keying, cutoffs, bars_of(cutoffs.limits))

    def parts(file: ParquetPiece, group: int) -> Iterator[tuple[Columns, Array]]:
        outputs = file.read.outputs
        if all(isinstance(step, Keep) for step in file.read.steps):
            chunks = file.chunks(group, {name: outputs[name] for name in keying.columns})
            picks = ((w.chunk.origin.positions(w.rows), w.weights) for w in map(winners, chunks))  # type: ignore[union-attr]
            yield from file.take(group, picks, {name: outputs[name] for name in columns})
        else:  # a position in the file does not give a joined or exploded row
            for found in map(winners, file.chunks(group, outputs)):
                yield {n: found.chunk.columns[n].take(found.rows) for n in columns}, found.weights

    def rows() -> Iterator[Columns]:
        for file in opened_in_turn(spec, pieces, expects_all=False):
            with naming_the_file(spec, file.piece):
                for group in metered_row_groups(file):
                    for taken, weights in parts(file, group):
                        plain = {name: decoded(column) for name, column in taken.items()}
                        yield {**plain, WEIGHT_COLUMN: from_numpy(weights)}

    return coalesced(rows())


def _winners(keying: Keying, cutoffs: Cutoffs, bars: Array, chunk: Chunk) -> _Winners:
    groups = keying.groups(chunk, cutoffs.index)
    rows = keying.below(chunk, groups, cutoffs.limits, bars)[0]
    groups, weights = groups_at(groups, rows), keying.weights(chunk)
    if weights is None:
        inverse = cutoffs.counts[groups] / cutoffs.quotas[groups]
    else:  # given the other rows' keys, this one is drawn with chance 1 - exp(-weight × τ)
        with np.errstate(over="ignore"):
            inverse = -1 / np.expm1(-np.exp(np.log(weights[rows]) + cutoffs.first_out[groups]))
    return _Winners(chunk, rows, inverse)
