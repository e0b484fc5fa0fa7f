"""The Spark jobs of a rollup: sketching files or a batch, and searching files for marks."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparksketch.arrow.zones import zone_named
from sparksketch.engine.query import Finish, Query
from sparksketch.engine.request import Request
from sparksketch.engine.route import Route, finished_groups
from sparksketch.engine.scan_route import ScanRoute
from sparksketch.errors import SketchError
from sparksketch.measures.measure import Input, Intermediate, Measure
from sparksketch.measures.sketched import SketchMeasure
from sparksketch.parquet.scan import File
from sparksketch.sources.source import Source
from sparksketch.spark.columns import Term, resolve_some
from sparksketch.spark.errors import SPARK_ERRORS, plain_errors
from sparksketch.spark.plans import in_session, tuned_session
from sparksketch.spark.results import kept
from sparksketch.store import inputs, ledger, writing
from sparksketch.store.ledger import Part, pack_marks
from sparksketch.store.manifest import DataFile, Manifest
from sparksketch.store.schemas import Schemas, is_type_mismatch
from sparksketch.store.tally import Tally
from sparksketch.store.writing import DAY, FILE, MARK, REPORT, TALLY, TIMED, Writer

# Writing a table copies it about three times, so a rollup's tables are smaller than a question's.
MEMORY_CAP = 32 << 20
_SMALL_BATCHES = {"spark.sql.execution.arrow.maxBytesPerBatch": 8 << 20}
_REPORTS_AT_ONCE = 10_000
Labelled = tuple[Route, dict[str, int]]  # with the column FILE; and the source for each value


class _Key(NamedTuple):
    source: int
    day: int | None
    mark: int | None


class Passes:
    """Runs the jobs, and gathers what they wrote. For files, it is the `Input` of an `Update`."""

    def __init__(
        self,
        source: Source,
        files: Mapping[str, File],
        schemas: Schemas,
        where: str | Column | None,
        spellings: Mapping[str, str],  # the user's name for each of the store's columns
        writer: Writer,
        manifest: Manifest,  # the one to come; its types are widened as columns are read
    ) -> None:
        self._source, self._files, self._schemas, self._where = source, files, schemas, where
        self._spellings, self._writer, self._manifest = spellings, writer, manifest
        self.written: list[DataFile] = []
        self.undated: Counter[int] = Counter()  # each source's rows with a null time
        self.forgotten: Counter[int] = Counter()  # and those left out for a tombstone

    def existing(self, names: Sequence[str]) -> Collection[str]:
        """Those of these files that exist."""
        return inputs.existing(self._source.spark, names)

    def read(self, sources: Sequence[ledger.Source]) -> list[Part]:
        """Sketch these files into new data files."""
        return self._on_files(sources, self._sketch)

    def search(self, sources: Sequence[ledger.Source], marks: Collection[int]) -> list[Part]:
        """Read them without sketching. Each part's marks are those of these that it has."""
        return self._on_files(sources, partial(self._search, np.array(sorted(marks), np.uint64)))

    def days_in(self, files: Sequence[File], days: Collection[int]) -> set[int]:
        """Which of these days have rows in some files of a table, whatever `where` is."""
        ids, source = (
            {ledger.source_name(file.uri): 0 for file in files},
            self._source.with_files(files),
        )
        (time,) = resolve_some(source.outline, [self._spellings[self._writer.settings.time]])
        near = None  # lets statistics rule files out; it allows for any two time zones
        if isinstance(time.type, T.DateType | T.TimestampType | T.TimestampNTZType):
            ends = [F.expr(f"date_from_unix_date({day})") for day in (min(days) - 2, max(days) + 3)]
            near = time.column.between(*[end.cast(time.type) for end in ends])
        unfiltered = copy(self)
        unfiltered._where = near
        with plain_errors():
            label = partial(unfiltered._label_files, ids)
            return {part.day for part in unfiltered._search(np.zeros(0, np.uint64), source, label)}

    def read_batch(self, files: Sequence[ledger.Source], rest: ledger.Source) -> list[Part]:
        """Sketch the whole source. Rows that the scan traces to one of these files go to it."""
        ids = {source.name: source.id for source in files}

        def label(route: Route) -> Labelled:
            if isinstance(route, ScanRoute):
                route, names = inputs.scan_with_names(route, None)
                return route, {value: ids.get(name, rest.id) for value, name in names.items()}
            blank = Term(F.lit(""), "", T.StringType())
            return replace(route, terms={**route.terms, FILE.column: blank}), {"": rest.id}

        return self._sketch(self._source, label)

    def _on_files(
        self, sources: Sequence[ledger.Source], job: Callable[..., list[Part]]
    ) -> list[Part]:
        ids = {source.name: source.id for source in sources}
        if self._source.snapshot:  # whose types hold for all its files
            some = self._source.with_files([self._files[name] for name in ids])
            return job(some, partial(self._label_files, ids))

        def run(files: Sequence[File], stored: Mapping[str, pa.DataType]) -> list[Part]:
            uris = frozenset(file.uri for file in files)
            source = replace(self._schemas.typed_for(self._source, files, stored), focus=uris)
            names = map(ledger.source_name, uris)
            return job(source, partial(self._label_files, {n: ids[n] for n in names}))

        parts = []
        for files in self._schemas.readable_together([self._files[name] for name in ids]):
            stored = {name: self._manifest.type_of(name) for name, _ in self._manifest.types}
            try:
                parts += run(files, stored)
            except SPARK_ERRORS as error:  # a file in the middle has other types than both ends
                if not is_type_mismatch(error) or len(kinds := self._schemas.by_type(files)) < 2:
                    raise
                parts += [part for alike in kinds for part in run(alike, {})]
        return parts

    def _label_files(self, ids: Mapping[str, int], route: Route) -> Labelled:
        route, names = inputs.only_files(route, ids)
        missing = ids.keys() - names.values()
        if missing and self._where is None:  # with a `where`, the scan skips whole partitions
            raise SketchError(f"{min(missing)} was listed but is gone; run again")
        return route, {value: ids[name] for value, name in names.items()}

    def _request(self, source: Source, names: Iterable[str]) -> tuple[Request, dict[str, Input]]:
        request = Request(source, where=self._where)
        names = list(names)
        terms = resolve_some(source.outline, [self._spellings[name] for name in names])
        return request, dict(zip(names, request.inputs(terms), strict=True))

    def _sketch(self, source: Source, label: Callable[[Route], Labelled]) -> list[Part]:
        settings = self._writer.settings
        request, columns = self._request(source, settings.columns)
        self._manifest.types = self._manifest.widened([(n, c.type) for n, c in columns.items()])
        measures: dict[str, Measure] = {TALLY: _tally([columns[name] for name in settings.hashed])}
        for place, measure in enumerate(settings.measures):
            measures[str(place)] = SketchMeasure(
                sketch=settings.sketch(measure.kind),
                inputs=tuple(columns[name] for name in measure.columns),
                weight=columns[measure.weight] if measure.weight else None,
            )
        prepare = partial(writing.with_days, columns[settings.time], zone_named(settings.timezone))
        keys = [FILE, DAY, *(columns[name] for name in settings.by)]
        query = Query(measures, keys, prepare=prepare, memory_cap=MEMORY_CAP)
        places, tally = self._gather(_run(request, label, query, self._writer.write))
        parts, rows = [], tally.rows.tolist()
        for key, place in places.items():
            if key.day is None:
                self.undated[key.source] += rows[place]
            else:
                marks = pack_marks(tally.marks(place))
                part = Part(key.source, key.day, rows[place], tally.checksum(place), marks)
                parts.append(part._replace(timed=tally.is_timed(place)))
        return parts

    def _search(self, marks: Any, source: Source, label: Callable[[Route], Labelled]) -> list[Part]:
        settings = self._writer.settings
        request, columns = self._request(source, settings.hashed)
        hashed, zone = list(columns.values()), zone_named(settings.timezone)
        prepare = partial(writing.with_marks, columns[settings.time], zone, hashed, marks)
        query = Query({TALLY: _tally(hashed)}, [FILE, DAY, MARK], prepare=prepare)
        places, tally = self._gather(_run(request, label, query, writing.report_search))
        pieces: dict[tuple[int, int], list[Part]] = {}
        found: dict[tuple[int, int], dict[int, int]] = {}
        for (number, day, mark), rows, place in zip(
            places, tally.rows.tolist(), places.values(), strict=True
        ):
            if day is not None:
                piece = Part(number, day, rows, tally.checksum(place))
                pieces.setdefault((number, day), []).append(piece)
                counts = found.setdefault((number, day), {})
                if mark is not None:
                    counts[mark % 2**64] = rows
        return [
            Part(*key, *ledger.total(parts), pack_marks(found[key], len(marks)))
            for key, parts in pieces.items()
        ]

    def _gather(self, reports: DataFrame | None) -> tuple[dict[_Key, int], Tally]:
        """Sum the tasks' reports, a few at a time: each task may report on every part."""
        places: dict[_Key, int] = {}
        tally, rows = Tally(), iter(()) if reports is None else reports.toLocalIterator()
        while some := list(islice(rows, _REPORTS_AT_ONCE)):
            groups = [places.setdefault(_Key(r.source, r.day, r.mark), len(places)) for r in some]
            tally.resize(len(places))
            tallies = pa.array([bytes(row.tally) for row in some], pa.large_binary())
            tally.absorb_partials(tallies, np.array(groups, np.int32))
            self.written += [DataFile(**json.loads(row.file)) for row in some if row.file]
            for row in some:
                self.forgotten[row.source] += row.forgotten
        return places, tally


def _tally(hashed: Sequence[Input]) -> Measure:
    return Intermediate(make_states=Tally, inputs=tuple(hashed), weight=TIMED)


def _run(
    request: Request, label: Callable[[Route], Labelled], query: Query, finish: Callable[..., Any]
) -> DataFrame | None:
    """The tasks' reports; None if there is no file to read."""

    def action(route: Route) -> DataFrame | None:
        route, ids = label(route)
        if not ids:
            return None
        partials = route.partials(query)
        if isinstance(route, ScanRoute):  # no step of the user's is there to be affected
            partials = in_session(tuned_session(route.spark, _SMALL_BATCHES), partials)
        reports = finished_groups(partials, query, Finish(REPORT, partial(finish, ids)))
        return kept(reports, repeatable=route.is_repeatable())

    return request.run(action)
