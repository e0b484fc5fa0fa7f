"""One rollup's transaction, once its arguments have been checked."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from dataclasses import replace as updated

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, SparkSession

from sparksketch.arrow.buffers import Array, fixed_view, whole
from sparksketch.parquet.scan import File
from sparksketch.sources.source import Source
from sparksketch.store import inputs, tombstones
from sparksketch.store.answers import Answers, matches, read_before
from sparksketch.store.context import Context, Stamp
from sparksketch.store.folder import Folder
from sparksketch.store.ledger import BATCH, Ledger, Part
from sparksketch.store.manifest import DataFile
from sparksketch.store.names import as_listed, hidden, is_hidden
from sparksketch.store.passes import Passes
from sparksketch.store.periods import day_text
from sparksketch.store.schemas import Schemas
from sparksketch.store.settings import Settings, different
from sparksketch.store.summary import RollupSummary
from sparksketch.store.table_log import TableLog, deletions_digest
from sparksketch.store.transaction import Transaction, changing
from sparksketch.store.update import Update
from sparksketch.store.writing import Writer


@dataclass
class Load:
    """One rollup's input and options."""

    source: Source
    files: Mapping[str, File]
    schemas: Schemas
    spellings: Mapping[str, str]  # the user's name for each of the store's columns
    where: str | Column | None
    batch: str | None
    rebuild: range
    answers: Answers
    started: int

    def run(self, change: Transaction, wanted: Settings) -> RollupSummary:
        """Read what the store lacks, and commit if anything has changed."""
        old = change.manifest
        settings = self._with_where(old.settings.extended(wanted), change.ledger)
        forgotten = tombstones.after_rebuild(old.forgotten, self.rebuild)
        new = updated(old, settings=settings, forgotten=forgotten)
        writer = Writer(change.folder, change.prefix, settings, forgotten)
        passes = Passes(
            self.source, self.files, self.schemas, self.where, self.spellings, writer, new
        )
        context = Context(
            generation=change.generation,
            measures=len(settings.measures),
            started=self.started,
            answers=self.answers,
            rebuild=self.rebuild,
            forgotten=tombstones.whole_days(forgotten),
            table=None if self.batch else self._table(passes),
        )
        listing = inputs.files_behind(self.source) if self.batch else self.files.keys()
        update = Update(as_listed(change.ledger, listing, self.batch), context)
        if self.batch:
            self._load_batch(self.batch, set(listing), update, passes)
        else:
            stamps = {
                name: Stamp(file.size, file.modified, deletions_digest(file))
                for name, file in self.files.items()
            }
            update.from_files(stamps, passes)
        summary = self._summary(update, passes)
        # Equal checksums say nothing of a column that was added after they were defined.
        comparable = settings.hashed == settings.columns and not self.rebuild
        if comparable and update.repeats_batch:
            return updated(summary, replaced=[])
        if update.changed or settings != old.settings or self.rebuild:
            new.files = _without(change, [*old.files, *passes.written], update.dropped)
            nameless = {s.id for s in change.ledger.sources.values() if is_hidden(s.name)}
            if forgotten:
                nameless |= _wholly_forgotten(update, passes)
            change.commit(new, hidden(update.ledger, nameless))
        return summary

    def _table(self, passes: Passes) -> TableLog | None:
        history = self.source.snapshot and self.source.snapshot.history
        return TableLog(history, passes.days_in, self.where is not None) if history else None

    def _with_where(self, settings: Settings, ledger: Ledger) -> Settings:
        if self.batch:
            return settings
        where = None if self.where is None else str(self.where).strip()
        if where != settings.where and any(not s.batch for s in ledger.sources.values()):
            raise different(f"where={settings.where!r}, not {where!r}")
        return updated(settings, where=where)

    def _load_batch(self, batch: str, read: set[str], update: Update, passes: Passes) -> None:
        known = read & {s.name for s in update.sources.values() if not s.batch and not s.gone}
        if twice := [name for name in known if not matches(self.answers.keep, name)]:
            raise read_before(min(twice))
        files = [update.new_source(name, Stamp(0, 0), batch) for name in sorted(read - known)]
        rest = update.new_source(BATCH + batch, Stamp(0, 0), batch)
        update.from_batch(batch, [*files, rest], passes.read_batch(files, rest))

    def _summary(self, update: Update, passes: Passes) -> RollupSummary:
        ids = {source.id for source in update.incoming}
        parts = [part for part in update.added if part.source in ids]
        undated = sum(passes.undated[number] for number in ids)
        return RollupSummary(
            read=list(dict.fromkeys(source.label for source in update.incoming)),
            replaced=update.replaced,
            unchanged=0 if self.batch else len(self.files) - len(ids),
            rows=sum(part.rows for part in parts) + undated,
            null_times=undated,
            days=[day_text(day) for day in sorted({part.day for part in parts})],
            refreshed=len(update.refreshed),
            forgotten=sum(passes.forgotten[number] for number in ids),
            unused_patterns=[p for p in self.answers.replace if p not in update.used],
        )


@dataclass
class _NoFiles:
    """The `Input` of an update when the paths are empty."""

    spark: SparkSession

    def existing(self, names: Sequence[str]) -> Collection[str]:
        return inputs.existing(self.spark, names)

    def read(self, sources: Sequence[object]) -> list[Part]:
        return []

    def search(self, sources: Sequence[object], marks: Collection[int]) -> list[Part]:
        return []


def follow_expiry(
    spark: SparkSession, folder: Folder, answers: Answers, started: int
) -> RollupSummary:
    """A rollup of paths whose files have all expired. There is nothing to read, so no settings."""
    with changing(folder) as change:
        old = change.manifest
        measures, forgotten = len(old.settings.measures), tombstones.whole_days(old.forgotten)
        context = Context(change.generation, measures, started, answers, forgotten=forgotten)
        update = Update(change.ledger, context)
        update.from_files({}, _NoFiles(spark))
        if update.changed:
            files = _without(change, old.files, update.dropped)
            change.commit(updated(old, files=files), update.ledger)
    unused = [pattern for pattern in answers.replace if pattern not in update.used]
    return RollupSummary(replaced=update.replaced, unused_patterns=unused)


def _wholly_forgotten(update: Update, passes: Passes) -> set[int]:
    """The sources that were just read, and of whose rows the tombstones left none."""
    rows: Counter[int] = Counter()
    for part in update.added:
        rows[part.source] += part.rows
    read = (source.id for source in (*update.incoming, *update.refreshed))
    return {number for number in read if rows[number] == passes.forgotten[number]}


def _without(change: Transaction, files: list[DataFile], dropped: Sequence[Part]) -> list[DataFile]:
    """The data files with the sketches of these parts taken out."""
    if not dropped:
        return files
    sources, days = np.array([[p.source for p in dropped], [p.day for p in dropped]], np.int64)

    def unwanted(table: pa.Table) -> Array:
        theirs = fixed_view(whole(table["source"]), np.int64) << 32
        return np.isin(theirs + fixed_view(whole(table["day"]), np.int32), (sources << 32) + days)

    result = []
    for file in files:
        near = (sources >= file.sources[0]) & (sources <= file.sources[1])
        near &= (days >= file.days[0]) & (days <= file.days[1])
        result += change.without(file, ["source", "day"], unwanted) if near.any() else [file]
    return result
