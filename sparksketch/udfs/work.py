"""The UDFs' work, from Arrow columns to Arrow columns or bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparksketch.arrow.buffers import (
    Array,
    Columns,
    fixed_view,
    from_numpy,
    offsets_of,
    runs_by_size,
    valid_mask,
)
from sparksketch.errors import SketchError
from sparksketch.hashing.convert import to_text
from sparksketch.hashing.values import Values, positional
from sparksketch.measures.sketched import bounded_columns, bounded_type, entry_columns
from sparksketch.sketches.count_min import CountMinGroups, read_shapes
from sparksketch.sketches.count_min_top_k import CountMinTopK
from sparksketch.sketches.families import FAMILIES, class_of, from_bytes
from sparksketch.sketches.hll.overlap import overlap
from sparksketch.sketches.protocol import Estimate, Ranking, Sketch
from sparksketch.sketches.reservoir import read_reservoirs
from sparksketch.sketches.top_k.groups import rankings_of
from sparksketch.values import items
from sparksketch.values.records import HEADER_BYTES

_SLICE_BYTES = 8 << 20
_MAGIC_BYTES = 5  # that tell a family and its version


def build(sketch: Sketch, names: list[str] | None, weighted: bool, *columns: pa.Array) -> bytes:
    """Sketch one group's columns into bytes. With `weighted`, the last column is the weight."""
    values = list(columns[: len(columns) - weighted])
    table = pa.Table.from_arrays(values, names or positional(len(values)))
    source = table if names or len(values) > 1 else values[0]
    return sketch.for_group().update(source, columns[-1] if weighted else None).to_bytes()


def sketch_column(column: pa.Array) -> pa.Array:
    """Return a UDF's column of sketches as large_binary. Raise if it is not binary."""
    if str(column.type) not in ("binary", "large_binary", "null"):
        raise SketchError(f"expected a column of sketches, which are binary, not {column.type}")
    return items.as_type(column, pa.large_binary())


def merged(column: pa.Array) -> bytes | None:
    """Merge a column of sketches of one family into one, skipping nulls as any aggregate does."""
    column = sketch_column(column).drop_null()
    if not len(column):
        return None
    if len(families := _by_family(column)) > 1:
        names = " and a ".join(sorted(family.__name__ for family in families))
        raise SketchError(f"cannot merge a {names}")
    state = from_bytes(column[0].as_py()).groups()
    state.resize(1)
    for part in runs_by_size([column], _SLICE_BYTES):
        state.absorb_partials(column[part], np.zeros(part.stop - part.start, np.int32))
    return state.partials()[0].as_py()


def _for_distinct(column: pa.Array, kind: pa.DataType, answer: Callable[..., pa.Array]) -> pa.Array:
    """Answer the sketches a slice at a time, each distinct one only once. Null gives null."""
    sketches, parts = sketch_column(column), [pa.nulls(0, kind)]
    for part in runs_by_size([sketches], _SLICE_BYTES):
        coded = sketches[part].dictionary_encode()
        found = answer(coded.dictionary).cast(kind) if len(coded.dictionary) else parts[0]
        parts.append(found.take(coded.indices))
    return pa.concat_arrays(parts)


def _struct(columns: Columns) -> pa.Array:
    return pa.StructArray.from_arrays(list(columns.values()), list(columns))


def hll_bounds(kind: pa.DataType, confidence: float, column: pa.Array) -> pa.Array:
    """Estimate each sketch's distinct count and its bounds, as a struct of this type."""
    return _for_distinct(column, kind, partial(_distinct_counts, confidence))


def _distinct_counts(confidence: float, sketches: pa.Array) -> pa.Array:
    found = np.zeros((3, len(sketches)), np.int64)
    for family, rows in _by_family(sketches).items():
        found[:, rows] = family.distinct_counts(sketches.take(rows), confidence)
    return _struct(bounded_columns(Estimate(*found)))


def _by_family(sketches: pa.Array) -> dict[type[Sketch], Array]:
    """Find the rows of each family of sketch in a column, by their first bytes."""
    starts = pc.binary_slice(sketches, 0, _MAGIC_BYTES).dictionary_encode()
    families = [class_of(data.ljust(HEADER_BYTES)) for data in starts.dictionary.to_pylist()]
    numbers = np.array(list(map(FAMILIES.index, families)))[fixed_view(starts.indices, np.int32)]
    return {family: np.flatnonzero(numbers == FAMILIES.index(family)) for family in set(families)}


def hll_estimate(kind: pa.DataType, column: pa.Array) -> pa.Array:
    """Estimate each sketch's distinct count."""
    return hll_bounds(bounded_type(kind), 0.95, column).flatten()[0]


def hll_overlap(
    kind: pa.DataType, measure: str, confidence: float, first: pa.Array, second: pa.Array
) -> pa.Array:
    """Estimate the overlap of each pair of sketches. `measure` names a field of `Overlap`."""
    first, second = sketch_column(first), sketch_column(second)
    valid = valid_mask(first) & valid_mask(second)
    first, second = first.filter(from_numpy(valid)), second.filter(from_numpy(valid))
    left, right = first.dictionary_encode(), second.dictionary_encode()
    pairs = fixed_view(left.indices, np.int32).astype(np.int64) << 32 | fixed_view(
        right.indices, np.int32
    )
    _, distinct, places = np.unique(pairs, return_index=True, return_inverse=True)
    parts = [pa.nulls(0, kind)]
    for rows in map(from_numpy, np.array_split(distinct, 1 + len(distinct) // 256)):
        found = overlap(first.take(rows), second.take(rows), confidence)
        parts.append(_struct(bounded_columns(getattr(found, measure))).cast(kind))
    positions = np.zeros(len(valid), np.int64)
    positions[valid] = places
    return pa.concat_arrays(parts).take(pa.array(positions, mask=~valid))


def count_min_estimate(column: pa.Array, zones: pa.Array, *item: pa.Array) -> pa.Array:
    """Look up each row's item in that row's sketch. `zones` repeats the session's time zone."""
    return _count_min_estimate(column, item, zones[0].as_py() if len(zones) else None)


def count_min_estimate_from_sql(zone: str, column: pa.Array, *item: pa.Array) -> pa.Array:
    """Look up items in the time zone that Spark tells the task, or else that of registration."""
    from pyspark import TaskContext

    context = TaskContext.get()
    current = context.getLocalProperty("spark.sql.session.timeZone") if context else None
    return _count_min_estimate(column, item, current or zone)


def _count_min_estimate(column: pa.Array, item: Sequence[pa.Array], zone: str | None) -> pa.Array:
    if not item:
        raise SketchError("count_min_estimate needs a sketch and an item")
    coded = sketch_column(column).dictionary_encode()
    codes = fixed_view(coded.indices.fill_null(-1), np.int32)
    wanted = Values.of_columns([Values(part) for part in item])
    estimates = np.zeros(len(codes), np.int64)
    sketches = coded.dictionary
    if len(sketches) and class_of(sketches[0].as_py()) is CountMinTopK:
        tables = [CountMinTopK.from_bytes(data).counts.to_bytes() for data in sketches.to_pylist()]
        sketches = pa.array(tables, pa.large_binary())
    shapes = np.stack(read_shapes(sketches), axis=1)
    for shape in np.unique(shapes, axis=0):
        alike = np.flatnonzero((shapes == shape).all(axis=1))
        state = CountMinGroups(*shape.tolist())
        state.resize(len(sketches))
        state.absorb_partials(sketches.take(from_numpy(alike)), alike.astype(np.int32))
        rows = np.flatnonzero(np.isin(codes, alike))
        estimates[rows] = state.look_up(wanted.select(rows), codes[rows], zone)[1]
    return pa.array(estimates, mask=codes < 0)


def _as(found: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind == pa.string() and found.type != pa.large_string():
        return pa.array(to_text(found), kind)
    if pa.types.is_struct(kind) and pa.types.is_struct(found.type):  # by position
        if kind.num_fields != found.type.num_fields:
            raise SketchError(f"the sketch holds {found.type}, not {kind}")
        fields = [_as(part, field.type) for part, field in zip(found.flatten(), kind, strict=True)]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=found.is_null())
    return items.as_type(found, kind)


class _Elements(NamedTuple):
    """Some elements of lists."""

    owners: Array  # the number of each one's list
    values: pa.Array


def _lists(
    kind: pa.DataType, column: pa.Array, elements: Callable[[pa.Array], Iterable[_Elements]]
) -> pa.Array:
    """Make a list for each sketch, from the elements that are read from many sketches at once."""

    def answer(sketches: pa.Array) -> pa.Array:
        found = list(elements(sketches))
        owners = np.concatenate([part.owners for part in found])
        order = from_numpy(np.argsort(owners, kind="stable"))
        starts = offsets_of(np.bincount(owners, minlength=len(sketches))).astype(np.int32)
        values = pa.concat_arrays([part.values for part in found]).take(order)
        return pa.ListArray.from_arrays(from_numpy(starts), values)

    return _for_distinct(column, kind, answer)


def _rankings(sketches: pa.Array) -> Iterator[Ranking]:
    """Rank the items of top-k sketches. A ranking's groups are the numbers of its sketches."""
    for family, rows in _by_family(sketches).items():
        if family is CountMinTopK:
            for row in rows:
                ranking = CountMinTopK.from_bytes(sketches[row].as_py()).ranked()
                yield ranking._replace(groups=np.full(len(ranking.ranks), row))
        else:
            for ranking in rankings_of(sketches.take(from_numpy(rows))):
                yield ranking._replace(groups=rows[ranking.groups])


def top_k_items(kind: pa.DataType, column: pa.Array) -> pa.Array:
    """List each sketch's top values, in this type."""
    entry = kind.value_type

    def elements(ranking: Ranking) -> _Elements:
        if ranking.estimates.dtype == np.float64 and entry.field("estimate").type == pa.int64():
            raise SketchError(
                "this sketch has fractional weights: pass fractional=True, or use ss_top_k_weights"
            )
        found = _as(ranking.items, entry.field("item").type)
        entries = _struct(entry_columns(ranking._replace(items=found))).cast(entry, safe=False)
        return _Elements(ranking.groups, entries)

    return _lists(kind, column, lambda sketches: map(elements, _rankings(sketches)))


def reservoir_items(kind: pa.DataType, column: pa.Array) -> pa.Array:
    """List each reservoir's sample, in this type."""

    def elements(sketches: pa.Array) -> Iterator[_Elements]:
        samples = read_reservoirs(sketches).rows
        for _, alike in groupby(range(len(samples)), lambda number: samples[number].type):
            parts = {number: samples[number] for number in alike}
            owners = np.repeat(list(parts), list(map(len, parts.values())))
            yield _Elements(owners, _as(pa.concat_arrays(list(parts.values())), kind.value_type))

    return _lists(kind, column, elements)


def build_from_sql(
    family: type[Sketch], names: tuple[str, ...], *columns: pa.Array
) -> bytes | None:
    """Sketch SQL's first argument. `names` names the rest, which are constants but for a weight."""
    value, *rest = columns
    if len(rest) > len(names):
        raise SketchError(f"too many arguments; after the value come only: {', '.join(names)}")
    arguments = dict(zip(names, rest, strict=False))
    weight = arguments.pop("weight", None)
    if arguments and not len(value):
        return None  # no row, so the parameters are unknown
    parameters = {name: _constant(name, column) for name, column in arguments.items()}
    if weight is None or pa.types.is_null(weight.type):
        return build(family(**parameters), None, False, value)
    return build(family(**parameters), None, True, value, weight)


def _constant(name: str, column: pa.Array) -> Any:
    if len(pc.unique(column)) > 1:
        raise SketchError(f"{name} must be a constant; for several columns pass struct(a, b)")
    value = column[0].as_py()
    return float(value) if pa.types.is_decimal(column.type) else value
