"""A table and a store in memory, with the real bookkeeping and commits between them.

In the place of sketches, a data file lists its rows, so a test can see just what is counted.
"""

import hashlib
import pickle
from collections import Counter, defaultdict
from functools import cache
from typing import NamedTuple

import pytest

from sparksketch.store import commit
from sparksketch.store.answers import Answers, Undecided
from sparksketch.store.context import Context, Stamp
from sparksketch.store.ledger import BATCH, Ledger, Part, pack_marks
from sparksketch.store.update import Update


class Row(NamedTuple):
    event: int  # tells rows apart for the test alone
    day: int
    value: int


@cache
def row_hash(day, value):
    return int.from_bytes(hashlib.blake2b(b"%d %d" % (day, value), digest_size=8).digest())


def parts_of(source, rows, only=None, timed=None):
    days = defaultdict(list)
    for row in rows:
        days[row.day].append(row_hash(row.day, row.value))
    return [
        Part(
            source,
            day,
            len(hashes),
            sum(h * h >> 32 for h in hashes) % 2**64,
            pack_marks(Counter(hashes))
            if only is None
            else pack_marks(Counter(h for h in hashes if h in only), len(only)),
            timed=timed,
        )
        for day, hashes in days.items()
    ]


class Table:
    """Input files. Their clock ticks every two seconds."""

    def __init__(self):
        self.files, self.times, self.now = {}, {}, 1_000_000

    def write(self, name, rows):
        self.files[name], self.times[name] = list(rows), self.now // 2000 * 2000

    def listing(self):
        return {name: Stamp(len(rows), self.times[name]) for name, rows in self.files.items()}


class Killed(BaseException):
    pass


class Disk:
    """A store's folder. `before` runs ahead of each operation, to kill or to let others in."""

    uri = "the store"

    def __init__(self, files=None, before=lambda: None):
        self.files, self.before = {} if files is None else files, before

    def names(self, folder=""):
        self.before()
        return [n.rpartition("/")[2] for n in self.files if n.rpartition("/")[0] == folder]

    def read(self, name):
        self.before()
        return self.files[name]

    def write(self, name, data):
        self.before()
        self.files[name] = data

    def move(self, name, to):
        self.before()
        if name not in self.files:
            raise FileNotFoundError(name)
        self.files[to] = self.files.pop(name)

    def delete(self, name):
        self.before()
        self.files.pop(name, None)


class State(NamedTuple):
    """Stands for the manifest."""

    generation: int = 0
    ledger: str | None = None
    data: tuple = ()  # source, day, file name
    measures: int = 1


class Store:
    def __init__(self, table, timed=True, disk=None):
        self.table, self.timed, self.disk = table, timed, disk or Disk()
        self.searches = 0

    @property
    def state(self):
        data = self.disk.files.get(commit.MANIFEST)
        return pickle.loads(data) if data else State()

    @property
    def ledger(self):
        name = self.state.ledger
        return Ledger.from_bytes(self.disk.files[f"ledger/{name}"]) if name else Ledger()

    def counted(self):
        """The rows of each part."""
        return {(source, day): self.disk.files[f"data/{n}"] for source, day, n in self.state.data}

    def rows(self):
        return Counter(row for rows in self.counted().values() for row in rows)

    def existing(self, names):
        return [name for name in names if name in self.table.files]

    def read(self, sources):
        return [p for s in sources for p in self._sketch(s.id, self.table.files[s.name])]

    def search(self, sources, marks):
        self.searches += bool(marks)
        return [p for s in sources for p in parts_of(s.id, self.table.files[s.name], marks)]

    def _sketch(self, source, rows):
        parts = parts_of(source, rows, timed=self.timed)
        for part in parts:
            name = commit.file_name(self._commit.prefix, "parquet")
            self.disk.write(f"data/{name}", [row for row in rows if row.day == part.day])
            self._written.append((source, part.day, name))
        return parts

    def rollup(self, batch=None, traced=True, added=0, rebuild=range(0), only=None, **answers):
        """`batch` is a name and the rows that it took from each file, or from None if unknown."""
        state, ledger = self.state, self.ledger
        current = self.disk.files.get(commit.MANIFEST)
        self._commit, self._written = commit.Commit(self.disk, current, state.generation + 1), []
        measures = state.measures + added
        update = Update(
            ledger,
            Context(
                state.generation + 1,
                measures,
                self.table.now,
                Answers(**answers),
                rebuild,
            ),
        )
        listing = {n: s for n, s in self.table.listing().items() if only is None or n in only}
        try:
            if batch:
                self._load(update, *batch, traced)
            else:
                update.from_files(listing, self)
        except Exception:
            self._commit.abandon()
            raise
        dropped = {(part.source, part.day) for part in update.dropped}
        data = tuple(e for e in (*state.data, *self._written) if e[:2] not in dropped)
        name = commit.file_name(self._commit.prefix, "arrows")
        self.disk.write(f"ledger/{name}", update.ledger.to_bytes())
        self._commit.publish(pickle.dumps(State(state.generation + 1, name, data, measures)))
        commit.sweep(self.disk, state.generation + 1, [name, *(entry[2] for entry in data)])
        return update

    def _load(self, update, batch, taken, traced):
        sources = [update.new_source(name, Stamp(0, 0), batch) for name in taken if name]
        if traced:
            parts = [p for s in sources for p in self._sketch(s.id, taken[s.name])]
        else:
            sources.append(update.new_source(BATCH + batch, Stamp(0, 0), batch))
            parts = self._sketch(sources[-1].id, [row for rows in taken.values() for row in rows])
        update.from_batch(batch, sources, parts)

    def as_version_1(self):
        """Lose what version 1 did not keep."""
        ledger = self.ledger
        ledger.parts = [p._replace(marks=b"", generation=0, timed=None) for p in ledger.parts]
        ledger.sources = {n: s._replace(stale=True) for n, s in ledger.sources.items()}
        self.disk.files[f"ledger/{self.state.ledger}"] = ledger.to_bytes()


class Story:
    """A table and its store, for a test that tells what happens step by step."""

    def __init__(self, timed=False):
        self.table = Table()
        self.store = Store(self.table, timed)

    def put(self, name, *days):
        """Each of `days` is a day and its values."""
        self.table.now += 60_000
        self.table.write(f"/t/{name}", [Row(0, day, v) for day, values in days for v in values])

    def remove(self, *names):
        for name in names:
            del self.table.files[f"/t/{name}"]

    def roll(self, **options):
        """Gives the rows counted on each day."""
        self.table.now += 60_000
        self.update = self.store.rollup(**options)
        return Counter(row.day for row in self.store.rows().elements())

    def stops(self, reason, **options):
        before = dict(self.store.disk.files)
        with pytest.raises(Undecided) as stop:
            self.roll(**options)
        assert {question.reason for question in stop.value.questions} == {reason}
        assert self.store.disk.files == before
        return str(stop.value)
