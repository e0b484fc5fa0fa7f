"""What a Delta or Iceberg table's log says of a day whose files have changed. It needs no Spark.

A day that has had rows all along is made to equal the table, which covers compactions, deletes and
updates. A day that a commit removed whole keeps its history. The log is asked only about a day none
of whose files is left, since any other has had rows all along.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from sparksketch.errors import SketchError
from sparksketch.hashing.murmur import hash_bytes
from sparksketch.parquet.scan import File
from sparksketch.sources.snapshot import Effect, History
from sparksketch.store.ledger import Part, Source, State, source_name, total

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
    days_in: Callable[[Sequence[File]], Collection[int]]  # reads files that the ledger lacks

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
        changes, counted = {}, {}
        for day, parts in days.items():
            counted[day] = [p for p in parts if p.source in owned and p.state == State.OPEN]
            gone = [part for part in counted[day] if owned[part.source].gone]
            if gone:
                changes[day] = Settled(gone, [p for p in counted[day] if p in new], Fate.CORRECTED)
        emptied, renewed = set[int](), set[int]()
        for day, (gone, arrived, _) in changes.items():
            if len(gone) + len(arrived) == len(counted[day]) and total(gone) != total(arrived):
                (renewed if arrived else emptied).add(day)
        fates = self._fates(emptied, renewed, counted, owned)
        return [
            change._replace(fate=fates.get(day, change.fate)) for day, change in changes.items()
        ]

    def _fates(
        self,
        emptied: set[int],
        renewed: set[int],
        days: Mapping[int, Sequence[Part]],
        sources: Mapping[int, Source],
    ) -> dict[int, Fate]:
        """Of days that now have no rows, and of those that have only rows in new files."""
        read = [source for _, source in sorted(sources.items()) if source.table == self.name]
        earlier = [source.version for source in read if source.version != self.history.version]
        since = earlier[-1] if earlier else None
        doubts = emptied | renewed
        commits = self.history.commits_since(since) if doubts and since is not None else None
        fates = dict.fromkeys(doubts, Fate.REMOVED)
        if commits is None:
            return fates
        if all(commit.effect in (Effect.NONE, Effect.REMOVES) for commit in commits):
            doubts = renewed  # nothing else can have emptied the others
        removals = [c for c in commits if c.effect in (Effect.REMOVES, Effect.EITHER)]
        if len(removals) > MOST_COMMITS:
            return fates
        had_rows = self._presence(days, sources)
        for day in doubts:
            try:
                emptying = (c for c in removals if not had_rows(day, c.after))
                commit = next((c for c in emptying if had_rows(day, c.before)), None)
            except SketchError:  # those versions have been cleaned up
                continue
            if commit is None or commit.effect == Effect.EITHER:
                fates[day] = Fate.CORRECTED if commit is None else Fate.IN_DOUBT
        return fates

    def _presence(
        self, days: Mapping[int, Sequence[Part]], sources: Mapping[int, Source]
    ) -> Callable[[int, int], bool]:
        """A test of whether the table had rows for one of these days at some version."""
        known = {(source.name, source.deletions) for source in sources.values()}

        @cache
        def files_at(version: int) -> dict[tuple[str, str | None], File]:
            files = self.history.files_at(version)
            return {(source_name(file.uri), deletions_digest(file)): file for file in files}

        @cache
        def other_days(version: int) -> Collection[int]:
            others = [file for key, file in files_at(version).items() if key not in known]
            return self.days_in(others) if others else ()

        def had_rows(day: int, version: int) -> bool:
            holders = (sources[part.source] for part in days[day])
            is_known = any((s.name, s.deletions) in files_at(version) for s in holders)
            return is_known or day in other_days(version)

        return had_rows
