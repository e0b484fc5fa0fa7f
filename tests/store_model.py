"""Random histories of a source, with the store's rule as their oracle.

A history drives a `Source` of any kind, and calls a function that rolls it up.
"""

import datetime
import os
import random
import re
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import table_writers
from store_helpers import snapshot

from sparksketch.days import day_number, day_text
from sparksketch.errors import RollupStopped
from sparksketch.storage.local import LocalStorage
from sparksketch.store.format.folder import Folder
from sparksketch.store.read.query import answer_locally
from sparksketch.store.write import forgetting, loading
from sparksketch.store.write.forgetting import Forgetting
from sparksketch.store.write.sealing import seal_days

FIRST_DAY, HOUR = 20454, 3_600_000_000  # 1 January 2026; in microseconds
ZONE = "Asia/Tokyo"  # nine hours ahead, all year
SETTINGS = {"time": "time", "timezone": ZONE, "by": "tenant", "distinct": "user", "sum": "amount"}


class Row(NamedTuple):
    hour: int  # since 1970, in the store's zone
    loaded: int  # the day on which it arrived
    tenant: str
    user: int
    amount: int

    @property
    def day(self):
        return self.hour // 24


def as_table(rows, precise):
    times = pa.array([row.day for row in rows], pa.int32()).view(pa.date32())
    if precise:
        times = pa.array([(r.hour - 9) * HOUR + r.user for r in rows], pa.timestamp("us", "UTC"))
    columns = {"tenant": pa.string(), "user": pa.int64(), "amount": pa.int64()}
    others = {n: pa.array([getattr(row, n) for row in rows], kind) for n, kind in columns.items()}
    return pa.table({"time": times, **others})


class Oracle:
    """The rule of docs/store.md. An input is a file or a batch, and `seen` has them by day."""

    def __init__(self):
        self.seen, self.sealed, self.rested, self.accepted = {}, {}, {}, set()
        self.seal_after, self.tombstones = None, []
        self.left_out, self.stopped = {}, set()
        # Once a group is forgotten on a sealed day, the store cannot know how many rows of other
        # groups each file had. It may then miss that the day has grown. Its counts are still exact.
        self.unsure = set()

    def rollup(self, inputs, today, rebuild=(), batch=None):
        """Take the source's files, or with `batch` that batch alone, as rows by their keys."""
        self.tombstones = [(d, t) for d, t in self.tombstones if t or d not in rebuild]
        now, limit = self._with(inputs, batch, rebuild), self.seal_after
        self.left_out, self.stopped = {}, set()
        for day in {*self.seen, *now, *self.sealed}:
            old, new = self.seen.get(day, {}), now.get(day, {})
            had, has, is_same = in_files(old), in_files(new), sizes(old) == sizes(new)
            rested = self.rested.pop(day, None)
            if day in rebuild:
                self.sealed.pop(day, None)
            elif day in self.sealed:
                gain = len(flat(new)) - len(flat(old))
                if (gain if batch else gain > 0) and limit is None and day not in self.accepted:
                    self.stopped.add(day)
            elif batch and had and is_same:
                self.rested |= {} if rested is None else {day: rested}
            elif has < had and (limit is None or today - day > limit):
                if has == 0 or (None not in (rested, limit) and rested >= limit):
                    self.sealed[day] = flat(old)
                else:
                    self.stopped.add(day)
            elif is_same and new and limit is not None and today - day > limit:
                self.sealed[day] = flat(new)
            elif is_same and new:
                self.rested[day] = today - day
            arrived = sum(len(rows) for key, rows in new.items() if key not in old)
            self.left_out |= {day: arrived} if arrived and day in self.sealed else {}
        same = {
            day for day in self.accepted if sizes(self.seen.get(day, {})) == sizes(now.get(day, {}))
        }
        self.seen, self.accepted = now, same if batch else set()
        self.unsure -= set(rebuild)

    def _with(self, inputs, batch, rebuild):
        now = defaultdict(dict)
        for day, found in self.seen.items():
            for key, rows in found.items():
                is_replaced = key.batch == batch or (key.batch and day in rebuild)
                now[day] |= {} if is_replaced else {key: rows}
        for key, rows in inputs.items():
            for row in self.visible(rows):
                now[row.day].setdefault(key, []).append(row)
        return {day: found for day, found in now.items() if found}

    def visible(self, rows):
        gone = set(self.tombstones)
        return [r for r in rows if not {(r.day, None), (r.day, r.tenant)} & gone]

    def seal(self, end):
        for day, found in self.seen.items():
            if day <= end:
                self.sealed.setdefault(day, flat(found))
                self.rested.pop(day, None)
        self.accepted |= {day for day in self.sealed if day <= end}

    def forget(self, days, tenant):
        if tenant is None or any(row.tenant == tenant for row in self.rows()):
            self.tombstones += [(day, tenant) for day in days]
        self.unsure |= {day for day in days if day in self.sealed and tenant}
        self.sealed = {
            day: self.visible(rows)
            for day, rows in self.sealed.items()
            if tenant or day not in days
        }
        for day, found in list(self.seen.items()):
            self.seen[day] = {k: self.visible(r) for k, r in found.items() if self.visible(r)}
            if not self.seen[day]:
                del self.seen[day]
                self.rested.pop(day, None)

    def rows(self):
        following = [flat(found) for day, found in self.seen.items() if day not in self.sealed]
        return [row for rows in (*following, *self.sealed.values()) for row in rows]


class Key(NamedTuple):
    """Tells an input from all others, and from earlier versions of itself."""

    serial: int
    batch: str | None = None


def flat(inputs):
    return [row for rows in inputs.values() for row in rows]


def sizes(inputs):
    return {key: len(rows) for key, rows in inputs.items()}


def in_files(inputs):
    return sum(len(rows) for key, rows in inputs.items() if not key.batch)


class Source:
    """Parquet files in a folder. `files` has each one's key and the rows that count, by name."""

    def __init__(self, folder, precise):
        self.folder, self.precise, self.files, self.serial = folder / "source", precise, {}, 0
        self.folder.mkdir(parents=True)

    @property
    def path(self):
        return str(self.folder)

    def commit(self, add=(), remove=()):
        """Write and remove files. A name that exists is overwritten."""
        add = {name: rows for name, rows in dict(add).items() if rows}
        removed = [self.files.pop(name)[0] for name in {*remove, *add} if name in self.files]
        for name, rows in add.items():
            self.serial += 1
            self.files[name] = Key(self.serial), rows
        self.store(add, {*remove} - {*add}, removed)

    def store(self, add, remove, removed_keys):
        for name in remove:
            (self.folder / f"{name}.parquet").unlink()
        for name, rows in add.items():
            pq.write_table(as_table(rows, self.precise), path := self.folder / f"{name}.parquet")
            age = 0 if self.files[name][0].serial % 5 == 0 else 86_400  # some are very recent
            os.utime(path, (time.time() - age + self.files[name][0].serial / 100,) * 2)

    def delete(self, unwanted, rng):
        """Rewrite each file that has such rows, under a new name."""
        hit = {n: rows for n, (_, rows) in self.files.items() if any(map(unwanted, rows))}
        rest = {
            f"{n}-{self.serial}"[-40:]: [r for r in rows if not unwanted(r)]
            for n, rows in hit.items()
        }
        self.commit(rest, hit)


class Table(Source):
    """A table's files are never overwritten, and rows may be deleted by marking them."""

    def __init__(self, folder, precise):
        super().__init__(folder, precise)
        self.written = {}  # all the rows of each file, by its name on the disk

    def store(self, add, remove, removed_keys):
        added = {f"{self.files[name][0].serial}.parquet": rows for name, rows in add.items()}
        self.written |= added
        if added or removed_keys:
            self.log(added, [f"{key.serial}.parquet" for key in removed_keys])

    def delete(self, unwanted, rng):
        if rng.random() < 0.5 or not any(
            unwanted(r) for _, rows in self.files.values() for r in rows
        ):
            return super().delete(unwanted, rng)
        self.files = {
            n: (k, [r for r in rows if not unwanted(r)]) for n, (k, rows) in self.files.items()
        }
        live = {f"{key.serial}.parquet": set(map(id, rows)) for key, rows in self.files.values()}

        def positions(path):
            name = os.path.basename(path)
            return [i for i, row in enumerate(self.written[name]) if id(row) not in live[name]]

        self.mark(positions)


class Delta(Table):
    def __init__(self, folder, precise):
        super().__init__(folder, precise)
        kinds = {"time": "timestamp" if precise else "date", "tenant": "string"}
        kinds |= {"user": "long", "amount": "long"}
        fields = [
            {"name": n, "type": t, "nullable": True, "metadata": {}} for n, t in kinds.items()
        ]
        protocol = table_writers.delta_protocol("deletionVectors")
        table_writers.delta_commit(self.folder, protocol, table_writers.delta_metadata(fields))

    def log(self, added, removed):
        actions = table_writers.delta_actions(self.folder)
        adds = {action["add"]["path"]: action["add"] for action in actions if "add" in action}
        olds = [
            {k: v for k, v in adds[n].items() if k in ("path", "deletionVector")} for n in removed
        ]
        table_writers.delta_commit(
            self.folder,
            *[{"remove": {**old, "dataChange": True}} for old in olds],
            *[
                table_writers.delta_add(self.folder, name, as_table(rows, self.precise))
                for name, rows in added.items()
            ],
        )

    def mark(self, positions):
        table_writers.delta_delete(self.folder, positions)


class Iceberg(Table):
    def __init__(self, folder, precise):
        super().__init__(folder, precise)
        self.table = table_writers.iceberg_table(self.folder, as_table([], precise).schema)

    @property
    def path(self):
        return self.table.metadata_location

    def log(self, added, removed):
        for name, rows in added.items():
            pq.write_table(as_table(rows, self.precise), self.folder / name)
        tasks = list(self.table.scan().plan_files()) if removed else []
        with self.table.transaction() as change:
            if removed:
                with change.update_snapshot().overwrite() as overwrite:
                    for task in tasks:
                        if os.path.basename(task.file.file_path) in removed:
                            overwrite.delete_data_file(task.file)
            if added:
                paths = [str(self.folder / name) for name in added]
                change.add_files(paths, check_duplicate_files=False)

    def mark(self, positions):
        table_writers.iceberg_delete(self.table, positions)


class Killed(BaseException):
    pass


@contextmanager
def killed_after(steps):
    """After so many changes to the store's folder, this process makes no more."""
    left = [steps]

    def dying(real):
        def call(*arguments):
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            return real(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        patch.setattr(os, "fsync", dying(os.fsync))
        for name in ("move", "delete"):
            patch.setattr(LocalStorage, name, dying(getattr(LocalStorage, name)))
        yield


class History:
    """`roll(source_path, store, **options)` must roll up with SETTINGS."""

    def __init__(self, source, roll, seed, monkeypatch):
        self.source, self._roll, self.rng = source, roll, random.Random(seed)
        self.store, self.oracle = source.folder.with_name("store"), Oracle()
        self.today, self.names, self.originals = FIRST_DAY + 4, 0, []
        self.ways_on = ["rebuild", "seal", "wait"]
        for module in (loading, forgetting):
            monkeypatch.setattr(module, "today", lambda zone: self.today)

    def rows(self, day, most=6):
        rng = self.rng  # few users, so that equal rows are common
        return [
            Row(
                day * 24 + rng.randrange(24),
                self.today,
                rng.choice("ab"),
                rng.randrange(9),
                rng.randrange(-5, 50),
            )
            for _ in range(rng.randint(1, most))
        ]

    def name(self):
        self.names += 1
        return f"f{self.names}"

    def some_files(self, most=3):
        names = sorted(self.source.files.keys() - set(self.originals))
        return self.rng.sample(names, min(len(names), self.rng.randint(1, most)))

    def rows_of(self, names):
        return [row for name in names for row in self.source.files[name][1]]

    def some_day(self):
        return self.today - self.rng.choice([-1, 0, 1, 1, 2, 2, 3, 3, 4, 5, 6, 8])

    def delete(self, unwanted):
        self.source.delete(unwanted, self.rng)

    # What happens to the source.

    def append(self):
        self.source.commit({self.name(): self.rows(self.today) + self.rows(self.today - 1, 2)})

    def late_rows(self):
        self.source.commit({self.name(): self.rows(self.some_day())})

    def compact(self):
        names = self.some_files(5)
        self.source.commit({self.name(): self.rows_of(names)}, names)

    def start_or_end_a_compaction(self):
        if self.originals:
            self.source.commit(remove=self.source.files.keys() & set(self.originals))
            self.originals = []
        else:
            self.originals = self.some_files()
            self.source.commit({self.name(): self.rows_of(self.originals)})

    def correct(self):
        names, shift = self.some_files(1), self.rng.choice([0, 0, 5, 24])
        rows = [r._replace(hour=r.hour + shift, amount=r.amount + 1) for r in self.rows_of(names)]
        self.source.commit({self.name(): rows[self.rng.randrange(2) :]}, names)

    def erase_a_user(self):
        user = self.rng.randrange(9)
        self.delete(lambda row: row.user == user)

    def backfill(self):
        day = self.some_day()
        self.delete(lambda row: row.day == day)
        self.source.commit({self.name(): self.rows(day, 20)})

    def reload_with_a_rollup_between(self):
        day = self.some_day()
        rows = [row for row in self.rows_of(self.source.files) if row.day == day]
        self.delete(lambda row: row.day == day)
        self.rollup()
        self.source.commit({self.name(): rows})

    def rename(self):
        names = self.some_files()
        self.source.commit({self.name(): self.rows_of([name]) for name in names}, names)

    def reuse_a_name(self):
        self.source.commit({"latest": self.rows(self.some_day())})

    def expire(self, days=None, how=None):
        """Keep the last so many days: whole, to the hour, by their loads, or by UTC's calendar."""
        first = self.today - (days or self.rng.randint(2, 5))
        self.delete(RETENTIONS[how or self.rng.choice(list(RETENTIONS))](first))

    def tick(self):
        self.today += self.rng.choice([1, 1, 1, 2, 5])

    # What the user does to the store.

    def change_seal_after(self):
        self.rollup(seal_after=self.rng.randint(0, 3))

    def rebuild(self):
        day = self.some_day()
        self.rollup(rebuild=(day_text(day), day_text(day + self.rng.randrange(2))))

    def batch(self):
        """From a landing folder that is emptied, and whose file has the same name each time."""
        rows, landing = self.rows(self.some_day()), self.store.with_name("landing")
        landing.mkdir(exist_ok=True)
        pq.write_table(as_table(rows, self.source.precise), landing / "load.parquet")
        self.source.serial += 1
        key = Key(self.source.serial, self.rng.choice("xyz"))
        self.rollup(str(landing), {key: rows}, batch=key.batch)
        (landing / "load.parquet").unlink()

    def forget(self):
        first, tenant = self.some_day(), self.rng.choice(["a", None])
        where = tenant and f"tenant = '{tenant}'"
        request = Forgetting(Folder(self.store), where, day_text(first), day_text(first + 1))
        self._maybe_killed(request.run, lambda: self.oracle.forget([first, first + 1], tenant))

    def seal(self):
        end = self.today - self.rng.randint(1, 5)
        self._maybe_killed(
            lambda: seal_days(Folder(self.store), None, day_text(end), None),
            lambda: self.oracle.seal(end),
        )

    def killed_rollup(self):
        expected = self._expected(self._files(), {})

        def work():
            with suppress(RollupStopped):
                self._roll(self.source.path, self.store)

        self._maybe_killed(work, lambda: setattr(self, "oracle", expected), always=True)

    def _maybe_killed(self, work, in_oracle, always=False):
        before = self._generation()
        with killed_after(self.rng.randrange(12) if always or self.rng.random() < 0.3 else 10**6):
            work()
        if self._generation() > before:
            in_oracle()
        self.check()

    def _generation(self):
        manifest = Folder(self.store).manifest()
        return manifest.generation if manifest else 0

    def _files(self):
        return dict(self.source.files.values())

    def _expected(self, inputs, options):
        oracle, pairs = deepcopy(self.oracle), options.get("rebuild", [])
        pairs = [pairs] if isinstance(pairs, tuple) else pairs
        ends = [[day_number("day", text, 0) for text in pair] for pair in pairs]
        oracle.seal_after = options.get("seal_after", oracle.seal_after)
        rebuild = {day for first, last in ends for day in range(first, last + 1)}
        oracle.rollup(inputs, self.today, rebuild, options.get("batch"))
        return oracle

    def rollup(self, path=None, inputs=None, may_stop=True, **options):
        """Roll up, and at a stop usually follow one of the ways on that the message gives."""
        path, inputs = path or self.source.path, inputs or self._files()
        expected, before = self._expected(inputs, options), self._generation()
        files = snapshot(self.store)
        try:
            summary = self._roll(path, self.store, **options)
        except RollupStopped as stop:
            assert may_stop, stop
            days = {day_number("day", t, 0) for t in re.findall(r"^  ([\d-]+): ", str(stop), re.M)}
            assert expected.stopped - expected.unsure <= days <= expected.stopped, stop
            assert snapshot(self.store).items() <= files.items()
            return self._go_on(str(stop), path, inputs, options)
        assert expected.stopped <= expected.unsure
        assert summary.left_out == {day_text(d): rows for d, rows in expected.left_out.items()}
        if self._generation() == before:  # such a rollup is not remembered, and need not be
            limit = expected.seal_after
            assert limit is None or settled(expected, limit) == settled(self.oracle, limit)
            expected.rested = self.oracle.rested
        self.oracle = expected
        self.check()

    def _go_on(self, message, path, inputs, options):
        way = self.rng.choice(self.ways_on)
        if way == "rebuild" and "rebuild=" in message and "rebuild" not in options:
            options |= eval("dict({})".format(re.search(r"rebuild=.*", message)[0]))
        elif way == "seal" and "start=" not in message:
            end = re.search(r'ss.seal\(.*, end="(.*)"\)', message)[1]
            seal_days(Folder(self.store), None, end, None)
            self.oracle.seal(day_number("end", end, 0))
        else:
            return self.check()
        self.rollup(path, inputs, may_stop=False, **options)

    def check(self):
        asked = {"distinct": "user", "rows": True, "sum": "amount", "by": "tenant", "every": "day"}
        found = answer_locally(str(self.store), None, **asked).to_pylist()
        groups = defaultdict(list)
        for row in self.oracle.rows():
            groups[datetime.date.fromisoformat(day_text(row.day)), row.tenant].append(row)
        assert {
            (r["period"], r["tenant"]): (r["rows"], r["estimate"], r["sum_amount"]) for r in found
        } == {
            key: (len(rows), len({r.user for r in rows}), sum(r.amount for r in rows))
            for key, rows in groups.items()
        }
        folder = Folder(self.store)
        stored = [r for f in folder.manifest().files for r in folder.read_data(f).to_pylist()]
        sealed = [r for r in stored if day_number("day", r["day"], 0) in self.oracle.sealed]
        assert len(sealed) == len({(r["day"], r["tenant"]) for r in sealed})

    def start(self, **options):
        for age in range(5):
            self.source.commit({self.name(): self.rows(self.today - age)})
        self.rollup(**options)

    def live(self, steps):
        """Do anything, in any order."""
        self.start(**self.rng.choice([{}, {}, {"seal_after": 1}]))
        to_source = [
            *(self.append, self.append, self.late_rows, self.compact, self.correct),
            *(self.start_or_end_a_compaction, self.start_or_end_a_compaction, self.erase_a_user),
            *(self.backfill, self.reload_with_a_rollup_between, self.rename, self.reuse_a_name),
            *(self.expire, self.expire, self.tick, self.tick, self.tick),
        ]
        to_store = [self.batch, self.batch, self.forget, self.seal, self.rebuild]
        to_store += [self.killed_rollup, self.killed_rollup, *[self.rollup] * 12]
        for step in range(steps):
            for _ in range(self.rng.randrange(3)):
                self.rng.choice(to_source)()
            self.rng.choice(to_store + [self.change_seal_after] * (step > steps // 2))()

    def nightly(self, nights, seal_after, retention, how, compacted_at):
        """Append, correct the days that may change, compact a day's files, expire, and roll up."""
        self.start(seal_after=seal_after)
        self.ways_on = ["seal"]  # the second rollup may find a day cut that it has seen only once
        for night in range(nights):
            self.today += 1
            for age in range(seal_after + 1):
                if not age or self.rng.random() < 0.5:
                    self.source.commit({self.name(): self.rows(self.today - age)})
            day = self.today - self.rng.randint(0, seal_after)
            self.delete(lambda row, day=day: row.day == day and row.user == 0)
            day = self.today - compacted_at
            names = [n for n, (_, rows) in self.source.files.items() if rows and rows[0].day == day]
            self.source.commit({self.name(): self.rows_of(names)}, names)
            self.expire(retention, how)
            self.rollup(may_stop=night < 1)


def settled(oracle, limit):
    return {day for day, age in oracle.rested.items() if age >= limit}


RETENTIONS = {
    "whole days": lambda first: lambda row: row.day < first,
    "to the hour": lambda first: lambda row: row.hour < first * 24 + 15,
    "by load date": lambda first: lambda row: row.loaded < first,
    "in another zone": lambda first: lambda row: (row.hour - 9) // 24 < first,
}
