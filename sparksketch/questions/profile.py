"""What is in each column of a table, from one reading of it."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import types as T

from sparksketch.engine.asking import question
from sparksketch.engine.groups.table import GroupTable
from sparksketch.engine.query import Query
from sparksketch.engine.request import Request
from sparksketch.engine.resolver import Resolver
from sparksketch.engine.routes.route import Route
from sparksketch.engine.routes.scan import ScanRoute
from sparksketch.errors import SketchError
from sparksketch.hashing.convert import to_text
from sparksketch.measures.distinct import EstimatedCount
from sparksketch.measures.exact import Count
from sparksketch.measures.extremes import Extreme, is_ordered
from sparksketch.measures.measure import Input, Measure
from sparksketch.measures.sketched import (
    BOUNDED,
    SampleList,
    TopValues,
    bounded_type,
)
from sparksketch.naming import backticked, listed
from sparksketch.questions.histograms import BIN_TYPE, histogram
from sparksketch.shortening import shortened
from sparksketch.sketches.hll import HyperLogLog
from sparksketch.sketches.reservoir import Reservoir
from sparksketch.sketches.top_k import TopK
from sparksketch.sources.source import Source
from sparksketch.spark.columns import ColumnsLike, Term, resolve, top_level
from sparksketch.spark.results import local_frame
from sparksketch.spark.types import is_collated
from sparksketch.values import items

TOP_VALUES = 5
SAMPLED_ROWS = 5
HISTOGRAM_ROWS = 2000
_HAS_HISTOGRAM = T.NumericType, T.DateType, T.TimestampType, T.TimestampNTZType
MAX_TEXT = 200  # characters shown of a value
_SCAN_COLUMNS = 50  # a decoder holds megabytes for each column, so a wide table goes in strips

# Measures never fill their sketch, and one that all columns share is pickled once.
_DISTINCT, _TOP = HyperLogLog(), TopK(TOP_VALUES)
_LONG, _TEXT = pa.int64(), pa.string()
SCHEMA = pa.schema(
    [
        *(("column", _TEXT), ("type", _TEXT), ("rows", _LONG), ("nulls", _LONG)),
        *bounded_type(_LONG),
        ("top", pa.list_(pa.struct([("value", _TEXT), *bounded_type(_LONG)]))),
        *(("sample", pa.list_(_TEXT)), ("note", _TEXT), ("min", _TEXT), ("max", _TEXT)),
        ("histogram", pa.list_(BIN_TYPE)),
    ]
)


class _Profiled(NamedTuple):
    term: Term
    obstacle: str | None  # why it cannot be sketched
    input: Input  # its values; or with an obstacle, whether each is not null


@question(HyperLogLog, TopK)
def profile(
    source: Source, columns: ColumnsLike | None = None, *, where: str | Column | None = None
) -> Request[DataFrame]:
    """Describe each column, and each field of a struct.

    Args:
        source: A DataFrame, the path of a Delta or Iceberg table, or Parquet paths.
        columns: The columns to describe; by default, all.
        where: A predicate on the rows.

    Returns:
        A row for each: `column, type, rows, nulls`; the distinct `estimate, lower, upper`; the
        `top` values with bounds; a `sample`, in which position i is the same row in every column; a
        `note` if the column could not be sketched; the exact `min` and `max`; and for numbers and
        times, a `histogram` of 2,000 sampled rows. Values are text.

    Example:
        >>> ss.profile("/data/events").select("column", "nulls", "estimate", "min", "max").show()
    """
    resolver = Resolver(source, None, where)
    frame = resolver.frame
    given = (
        map(top_level, frame.schema) if columns is None else resolve(frame, columns, counted=False)
    )
    unread = resolver.source.unreadable if columns is None else {}
    terms = _with_fields(term for term in given if term.name not in unread)
    profiled = [_profiled(resolver, term) for term in terms]
    if not profiled:
        raise SketchError("there are no columns to profile")
    if columns is not None and len(listed(columns)) > 1:
        resolver.refuse_generators()
    seed = secrets.randbits(48)  # one for all strips, so that they draw the same rows

    def work(route: Route) -> DataFrame:
        if isinstance(route, ScanRoute):
            starts = range(0, len(profiled), _SCAN_COLUMNS)
            strips = [profiled[start : start + _SCAN_COLUMNS] for start in starts]
            report = [row for strip in strips for row in _report(route, strip, seed)]
        else:  # a seed would only cost a hash of every row
            report = _report(route, profiled, None)
        for name, reason in unread.items():
            facts = {"column": name, "type": "unknown", "rows": report[0]["rows"]}
            report.append({**facts, "note": f"not read: {reason}"})
        return local_frame(source.spark, pa.RecordBatch.from_pylist(report, SCHEMA))

    return resolver.request(work)


def _with_fields(terms: Iterable[Term]) -> Iterator[Term]:
    """Yield each term, and after a struct its fields, if their names are distinct."""
    for term in terms:
        yield term
        kind = term.type
        if isinstance(kind, T.StructType) and len(set(map(str.lower, kind.names))) == len(kind):
            yield from _with_fields(map(term.member, kind))


def _profiled(resolver: Resolver, term: Term) -> _Profiled:
    obstacle = term.obstacle()
    if obstacle is None:
        try:
            items.item_type(term.arrow_type)
        except SketchError as error:
            obstacle = str(error)
    if obstacle is None:
        return _Profiled(term, None, resolver.input(term))
    text = f"{backticked(term.name)} IS NOT NULL" if len(term.path) == 1 else None
    present = Term(term.column.isNotNull(), term.name, T.BooleanType(), predicate=text)
    return _Profiled(term, obstacle, resolver.input(present))


def _measures(column: _Profiled) -> dict[str, Measure]:
    inputs = (column.input,)
    if column.obstacle:
        return {"present": Count(condition=column.input)}
    measures: dict[str, Measure] = {
        "present": Count(inputs=inputs),
        "distinct": EstimatedCount(sketch=_DISTINCT, inputs=inputs),
        "top": TopValues(sketch=_TOP, inputs=inputs),
    }
    if is_ordered(column.input.type) and not is_collated(column.term.type):
        measures["min"] = Extreme(inputs=inputs, greatest=False)
        measures["max"] = Extreme(inputs=inputs, greatest=True)
    return measures


def _report(route: Route, columns: Sequence[_Profiled], seed: int | None) -> list[dict[str, Any]]:
    inputs = tuple(Input(c.input.column, str(i), c.input.type) for i, c in enumerate(columns))
    measures: dict[str, Measure] = {
        "rows": Count(),
        "sample": SampleList(sketch=Reservoir(SAMPLED_ROWS, seed), inputs=inputs, as_rows=True),
    }
    drawn = [i for i, c in enumerate(columns) if isinstance(c.term.type, _HAS_HISTOGRAM)]
    if drawn:
        sketch, numbers = Reservoir(HISTOGRAM_ROWS, seed), tuple(inputs[i] for i in drawn)
        measures["drawn"] = SampleList(sketch=sketch, inputs=numbers, as_rows=True)
    for i, column in enumerate(columns):
        measures |= {f"{name}{i}": measure for name, measure in _measures(column).items()}
    table = route.select(given.column for given in inputs).totals(Query(measures))
    rows = _presented(table, "rows")["value"][0].as_py()
    sampled = _presented(table, "sample")["sample"].flatten()
    values = _presented(table, "drawn")["sample"].flatten().flatten() if drawn else []
    histograms = dict(zip(drawn, map(histogram, values), strict=True))
    report = []
    for i, column in enumerate(columns):
        term = column.term
        facts = {
            "column": ".".join(term.path) or term.name,
            "type": term.type.simpleString(),
            "rows": rows,
            "nulls": rows - _presented(table, f"present{i}")["value"][0].as_py(),
        }
        if column.obstacle:
            report.append({**facts, "note": f"not sketched: {column.obstacle}"})
            continue
        facts |= {name: c[0].as_py() for name, c in _presented(table, f"distinct{i}").items()}
        top = _presented(table, f"top{i}")
        entries = {"value": _shown(term, top["item0"]), **{name: top[name] for name in BOUNDED}}
        facts |= {"top": pa.table(entries).to_pylist(), "sample": _shown(term, sampled.field(i))}
        for end in ("min", "max"):
            if f"{end}{i}" in measures:
                (facts[end],) = _shown(term, _presented(table, f"{end}{i}")["value"])
        report.append({**facts, "histogram": histograms.get(i)})
    return report


def _presented(table: GroupTable, name: str) -> dict[str, pa.Array]:
    return table.query.measures[name].present(table.states[name]).columns


def _shown(term: Term, values: pa.Array) -> list[str | None]:
    if isinstance(term.type, T.YearMonthIntervalType):  # it travels as a number of months
        return [
            None if n is None else f"{'-' * (n < 0)}{abs(n) // 12}-{abs(n) % 12}"
            for n in values.to_pylist()
        ]
    return [text and shortened(text, MAX_TEXT) for text in to_text(values)]
