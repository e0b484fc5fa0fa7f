"""Replacing the manifest, when nothing keeps two writers apart."""

import itertools
from contextlib import suppress

from sparksketch.storage.local import LocalStorage
from sparksketch.store.format import commit


class Disk(LocalStorage):
    """A folder. `before` runs ahead of each operation, to kill or to let others in."""

    def __init__(self, files=None, before=lambda: None):
        self.files, self.before = {} if files is None else files, before

    def names(self, folder):
        self.before()
        return [n.rpartition("/")[2] for n in self.files if n.rpartition("/")[0] == folder]

    def read(self, name):
        self.before()
        return self.files[name]

    def write(self, name, data, like=None):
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


MANIFEST = f"store/{commit.MANIFEST}"


def test_two_commits_in_every_order_never_both_succeed():
    """Without a lock. The second writer runs whole between any two steps of the first."""
    outcomes = set()
    for step, lasting in itertools.product(range(10), range(10)):
        files = {MANIFEST: (start := b"start")}
        winners = []

        def publish(name, before, files=files, winners=winners, start=start):
            with suppress(StopIteration):
                if Disk(files, before).replace(MANIFEST, start, name):
                    winners.append(name)

        def interrupt(steps=itertools.count(), step=step, lasting=lasting):  # noqa: B008
            if next(steps) == step:
                publish(b"second", iter(range(lasting)).__next__)  # which may die

        publish(b"first", interrupt)
        assert len(winners) <= 1
        assert files[MANIFEST] == (winners or [start])[0]
        outcomes.add(tuple(winners))
    assert outcomes == {(b"first",), (b"second",), ()}


def test_a_sweep_leaves_the_files_of_a_writer_that_may_yet_commit():
    disk = Disk()
    names = [commit.file_name(commit.Commit(disk, None, n).prefix, "parquet") for n in (1, 1, 2)]
    disk.files = {f"data/{name}": b"" for name in [*names, f"part-{'0' * 32}.parquet", "theirs"]}
    commit.sweep(disk, 1, names[:1])
    assert sorted(disk.names("data")) == sorted([names[0], names[2], "theirs"])
