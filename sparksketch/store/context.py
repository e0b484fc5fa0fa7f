"""What an update of the ledger is given: a listing, a way to read files, and its options."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from sparksketch.store.answers import Answers
from sparksketch.store.ledger import Part, Source
from sparksketch.store.table_log import TableLog


class Stamp(NamedTuple):
    """What a listing tells about a file."""

    size: int
    modified: int
    deletions: str | None = None  # as in `Source`

    @classmethod
    def of(cls, source: Source) -> Stamp:
        """As it was when the source was read."""
        return cls(source.size, source.modified, source.deletions)


class Input(Protocol):
    """The files of a rollup."""

    def existing(self, names: Sequence[str]) -> Collection[str]:
        """Those of these files, which are not in the listing, that exist."""

    def read(self, sources: Sequence[Source]) -> list[Part]:
        """Sketch these files into new data files."""

    def search(self, sources: Sequence[Source], marks: Collection[int]) -> list[Part]:
        """Read them without sketching. Each part's marks are those of these that it has."""


@dataclass(frozen=True)
class Context:
    """What a rollup is asked to do, and what it must know of the store."""

    generation: int  # of the commit to come
    measures: int  # how many the store now has
    started: int  # when the rollup began, in milliseconds
    answers: Answers = field(default_factory=Answers)
    rebuild: range = range(0)
    forgotten: Sequence[Sequence[int]] = ()  # runs of days that are not counted
    table: TableLog | None = None  # if the files are those of one
