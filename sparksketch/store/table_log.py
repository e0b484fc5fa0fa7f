"""What a Delta or Iceberg table's log says of a day whose files have changed. It needs no Spark.

A day that has had rows all along is made to equal the table, which covers compactions, deletes and
updates. A day that a commit removed whole keeps its history. The log is asked only about a day none
of whose files is left, since any other has had rows all along.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from sparksketch.errors import SketchError
from sparksketch.hashing.murmur import hash_bytes
from sparksketch.parquet.scan import File
from sparksketch.sources.snapshot import Commit, Effect, History
from sparksketch.store.ledger import Part, Source, State, source_name, total

_FileKey = tuple[str, str | None]  # a name, and the digest of its deletions
MOST_COMMITS = 50  # that may have removed a day; each costs up to two readings of the table's files


class Fate(enum.Enum):
    """Of the rows that a day had in files that have left the table."""

    CORRECTED = "the table's rows for the day take their place"
    REMOVED = "the day was removed whole, or the log cannot tell that it was not"
    IN_DOUBT = "the commit that emptied the day may have moved its rows to another"


class Settled(NamedTuple):
    """What happened to one day of a table."""

    gone: list[Part]
    arrived: list[Part]
    fate: Fate


def deletions_digest(file: File) -> str | None:
    """Changes when the file's deleted rows may have."""
    text = repr([tuple(deletion) for deletion in file.deletions])
    return hash_bytes(text.encode()).tobytes().hex() if file.deletions else None


@dataclass
class TableLog:
    """A table, as one rollup sees it."""

    history: History
    days_in: Callable[[Sequence[File], Collection[int]], Collection[int]]  # see `Passes.days_in`
    is_filtered: bool  # whether the rollup has a `where`

    @property
    def name(self) -> str:
        """The table's name in the ledger. It shows no path, which `forget` would have to hide."""
        text = f"{source_name(self.history.root)}\0{self.history.id}"
        return hash_bytes(text.encode()).tobytes().hex()

    def owns(self, source: Source) -> bool:
        """Whether a file is this table's to remove, even if it stays on the disk."""
        is_inside = source.name.startswith(f"{source_name(self.history.root)}/")
        return not source.batch and (source.table == self.name or is_inside)

    def settled(
        self, days: Mapping[int, Sequence[Part]], sources: Mapping[int, Source], new: Set[Part]
    ) -> list[Settled]:
        """For those of these days on which the table has lost some parts."""
        owned = {number: source for number, source in sources.items() if self.owns(source)}
        parts = {day: [p for p in found if p.source in owned] for day, found in days.items()}
        past = _Past(self, parts, owned)
        found = (self._of_day(day, parts[day], owned, new, past) for day in days)
        return [settled for settled in found if settled.gone]

    def _of_day(
        self,
        day: int,
        parts: list[Part],
        sources: Mapping[int, Source],
        new: Set[Part],
        past: _Past,
    ) -> Settled:
        counted = [part for part in parts if part.state == State.OPEN]
        gone = [part for part in counted if sources[part.source].gone]
        arrived = [part for part in counted if part in new]
        has_unchanged = len(gone) + len(arrived) < len(counted)
        if not gone:
            history = [part for part in parts if part.state == State.EXPIRED] if arrived else []
            return Settled(past.restored(day, history), arrived, Fate.CORRECTED)
        if has_unchanged or total(gone) == total(arrived):
            return Settled(gone, arrived, Fate.CORRECTED)
        return Settled(gone, arrived, past.fate(day, has_rows=bool(arrived)))


class _Past:
    """The table's versions since its files were last read."""

    def __init__(
        self, table: TableLog, parts: Mapping[int, Sequence[Part]], sources: Mapping[int, Source]
    ) -> None:
        self._table, self._parts, self._sources = table, parts, sources
        read = [source for _, source in sorted(sources.items()) if source.table == table.name]
        earlier = [source.version for source in read if source.version != table.history.version]
        self._since = earlier[-1] if earlier else None
        self._files_at, self._days_at = cache(self._list), cache(self._read_days)

    @cached_property
    def _commits(self) -> list[Commit] | None:
        return None if self._since is None else self._table.history.commits_since(self._since)

    def fate(self, day: int, *, has_rows: bool) -> Fate:
        """Of a day none of whose files is left, which may have rows in new ones."""
        if (commits := self._commits) is None:
            return Fate.REMOVED
        has_rows = has_rows or (
            self._table.is_filtered and self._had_rows(day, self._table.history.version)
        )
        if not has_rows and all(c.effect in (Effect.NONE, Effect.REMOVES) for c in commits):
            return Fate.REMOVED  # nothing else can have emptied it
        return self._fate_after(day, commits)

    def restored(self, day: int, history: Sequence[Part]) -> list[Part]:
        """Those parts of a removed day that came back, and have been corrected since."""
        if not history or (commits := self._commits) is None or self._since is None:
            return []
        last = max((i for i, c in enumerate(commits) if c.effect == Effect.UNDOES), default=-1)
        start = commits[last].after if last >= 0 else self._since
        with suppress(SketchError):
            back = [part for part in history if self._key(part) in self._files_at(start)]
            if back and self._fate_after(day, commits[last + 1 :]) == Fate.CORRECTED:
                return back
        return []

    def _fate_after(self, day: int, commits: Sequence[Commit]) -> Fate:
        removals = [c for c in commits if c.effect in (Effect.REMOVES, Effect.EITHER)]
        if len(removals) > MOST_COMMITS:
            return Fate.REMOVED
        try:
            for commit in removals:
                if not self._had_rows(day, commit.after) and self._had_rows(day, commit.before):
                    return Fate.IN_DOUBT if commit.effect == Effect.EITHER else Fate.REMOVED
        except SketchError:  # those versions have been cleaned up
            return Fate.REMOVED
        return Fate.CORRECTED

    def _had_rows(self, day: int, version: int) -> bool:
        is_known = any(self._key(part) in self._files_at(version) for part in self._parts[day])
        return is_known or day in self._days_at(version)

    def _key(self, part: Part) -> _FileKey:
        return self._sources[part.source].name, self._sources[part.source].deletions

    def _list(self, version: int) -> dict[_FileKey, File]:
        files = self._table.history.files_at(version)
        return {(source_name(file.uri), deletions_digest(file)): file for file in files}

    def _read_days(self, version: int) -> Collection[int]:
        """From the files whose days the ledger lacks. It has none of rows that `where` drops."""
        sources = () if self._table.is_filtered else self._sources.values()
        known = {(source.name, source.deletions) for source in sources}
        others = [file for key, file in self._files_at(version).items() if key not in known]
        return self._table.days_in(others, self._parts.keys()) if others else ()
