"""The part of a rollup that runs in tasks.

Chunks are: time, groups…, sketched columns…, input file. Groups are: input file, day, groups….
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparksketch.engine.fold import Columns
from sparksketch.engine.reader import Chunk
from sparksketch.hashing.values import Values
from sparksketch.native import from_numpy
from sparksketch.store.folder import Folder
from sparksketch.store.manifest import Settings


def with_days(timezone: str, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Append each row's day. A date, or a timestamp with no zone, is taken as it stands."""
    for chunk in chunks:
        times = chunk.columns[0].array
        if pa.types.is_dictionary(times.type):
            days = pa.DictionaryArray.from_arrays(times.indices, _days(times.dictionary, timezone))
        else:
            days = _days(times, timezone)
        yield Chunk([*chunk.columns, Values(days)], chunk.rows)


def _days(times: pa.Array, timezone: str) -> pa.Array:
    if pa.types.is_timestamp(times.type) and times.type.tz:
        times = times.view(pa.timestamp("us", None if timezone == "UTC" else timezone))
        times = pc.local_timestamp(times) if times.type.tz else times
    return times.cast(pa.date32(), safe=False)


def write_groups(
    folder: Folder, settings: Settings, ids: Mapping[str, int], keys: Columns, states: list[Any]
) -> Columns:
    """Write one data file, and report it with what each input gave to each day, as JSON.

    Each attempt writes under a new name, and only a reported file enters the manifest.
    """
    inputs, days, *groups = keys
    tally, *sketches = states
    coded = inputs.dictionary_encode()
    sources = pa.array([ids[name] for name in coded.dictionary.to_pylist()]).take(coded.indices)
    rows, checksums = (from_numpy(np.array(tally.sums[:, i])) for i in (0, 2))
    columns = [days, *groups, sources, rows, *(state.to_bytes() for state in sketches)]
    names = ["day", *settings.group_columns, "source", "rows", *(m.name for m in settings.measures)]
    table = pa.Table.from_arrays(columns, names).filter(days.is_valid())
    with folder.errors():
        files = [asdict(folder.write_data(table))] if len(table) else []
    sums = pa.table({"source": sources, "day": days.view(pa.int32()), "n": rows, "sum": checksums})
    sums = sums.group_by(["source", "day"], use_threads=False).aggregate(
        [("n", "sum"), ("sum", "sum")]
    )
    report = {"files": files, "sums": sums.to_pylist()}
    return [pa.array([json.dumps(report)])]
