"""A rollup of a Delta or Iceberg table follows its log."""

import datetime
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from helpers import write
from table_writers import delta_delete, iceberg_delete, iceberg_table, needs_iceberg_writer

import sparksketch as ss
from sparksketch import SketchError
from sparksketch.store.reading import answer_locally


def events(day, first, count):
    """With dates only, so that the rows themselves show little of what became of them."""
    days = [datetime.date(2026, 1, day)] * count
    return pa.table({"day": days, "id": np.arange(first, first + count), "one": [1] * count})


class Delta:
    def __init__(self, folder):
        self.path = folder / "table"

    def append(self, *parts):
        write_deltalake(self.path, pa.concat_tables(parts).combine_chunks(), mode="append")

    def overwrite(self, *parts):
        write_deltalake(self.path, pa.concat_tables(parts), mode="overwrite")

    def delete(self, predicate):
        DeltaTable(self.path).delete(predicate)

    def compact(self):
        DeltaTable(self.path).optimize.compact()

    def mark(self, choose):
        delta_delete(self.path, choose)


class Iceberg:
    def __init__(self, folder):
        self.table = iceberg_table(folder, events(1, 0, 1).schema)
        self.delete = self.table.delete

    @property
    def path(self):
        return self.table.metadata_location

    def append(self, *parts):
        self.table.append(pa.concat_tables(parts))

    def overwrite(self, *parts):
        self.table.overwrite(pa.concat_tables(parts))

    def compact(self):
        self.table.overwrite(self.table.scan().to_arrow())

    def mark(self, choose):
        iceberg_delete(self.table, choose)


@pytest.fixture(params=[Delta, pytest.param(Iceberg, marks=needs_iceberg_writer)])
def table(request, tmp_path, spark):
    return request.param(tmp_path)


@pytest.fixture
def rolled(tmp_path):
    """Roll a table up, and give the store's rows for each day."""

    def roll(table, **options):
        ss.rollup(table.path, tmp_path / "store", time="day", distinct="id", top="one", **options)
        found = answer_locally(str(tmp_path / "store"), None, top="one", every="day").to_pylist()
        return {row["period"].day: row["estimate"] for row in found}

    return roll


def test_compactions_deletes_and_expiry(table, rolled, tmp_path):
    table.append(events(1, 0, 10), events(2, 0, 10))
    table.append(events(2, 0, 10), events(3, 0, 10))
    assert rolled(table) == {1: 10, 2: 20, 3: 10}
    assert not ss.rollup(table.path, tmp_path / "store", time="day", distinct="id", top="one").read
    table.append(events(3, 5, 10))
    table.compact()
    assert rolled(table) == {1: 10, 2: 20, 3: 20}
    table.delete("id < 2")
    assert rolled(table) == {1: 8, 2: 16, 3: 18}
    table.delete("day < '2026-01-02'")
    assert rolled(table) == {1: 8, 2: 16, 3: 18}
    table.overwrite(events(3, 100, 18), events(4, 0, 1))
    assert rolled(table) == {1: 8, 2: 16, 3: 18, 4: 1}


def test_rows_that_are_only_marked_as_deleted(table, rolled, either_route):
    table.append(events(1, 0, 4), events(2, 0, 6))
    assert rolled(table) == {1: 4, 2: 6}
    table.mark(lambda file: [0, 9])
    assert rolled(table) == {1: 3, 2: 5}
    table.mark(lambda file: [0, 1, 2, 3, 8, 9])
    assert rolled(table) == {1: 3, 2: 4}


def test_a_removed_day_and_late_rows_between_two_rollups(table, rolled):
    """The same files at the end as after a correction. Only the versions between can tell."""
    table.append(events(1, 0, 50), events(2, 0, 50))
    rolled(table)
    table.delete("day = '2026-01-01'")
    table.append(events(1, 100, 3), events(2, 100, 3))
    table.compact()
    table.delete("day = '2026-01-02' and id < 100")
    assert rolled(table) == {1: 53, 2: 3}


def test_a_day_that_is_removed_and_loaded_again(table, rolled):
    table.append(events(1, 0, 50), events(2, 0, 5))
    rolled(table)
    table.delete("day = '2026-01-01'")
    assert rolled(table) == {1: 50, 2: 5}
    table.append(events(1, 0, 50))
    assert rolled(table) == {1: 50, 2: 5}


def test_an_update_that_moves_a_whole_day(tmp_path, spark, rolled):
    table = Delta(tmp_path)
    table.append(events(1, 0, 5), events(2, 0, 6), events(3, 0, 7))
    rolled(table)
    DeltaTable(table.path).update({"day": "'2026-01-03'"}, predicate="day = '2026-01-02'")
    table.delete("day = '2026-01-01'")
    assert rolled(table) == {1: 5, 3: 13}
    table.append(events(4, 0, 9))
    rolled(table)
    DeltaTable(table.path).restore(2)
    assert rolled(table) == {1: 5, 3: 13}


@needs_iceberg_writer
def test_iceberg_cannot_tell_such_an_update_from_an_overwrite(tmp_path, spark, rolled):
    table = Iceberg(tmp_path)
    table.append(events(1, 0, 5))
    rolled(table)
    table.overwrite(events(2, 0, 5))
    with pytest.raises(SketchError, match="may have been an update"):
        rolled(table)
    assert rolled(table, replace="*@2026-01-01") == {2: 5}
    before = table.table.current_snapshot().snapshot_id
    table.append(events(3, 0, 9))
    rolled(table)
    table.table.manage_snapshots().rollback_to_snapshot(before).commit()
    assert rolled(table) == {2: 5}


def test_a_folder_that_becomes_a_table_and_a_table_that_is_made_again(tmp_path, spark, rolled):
    from deltalake import convert_to_deltalake

    table = Delta(tmp_path)
    for day in (1, 2):
        write(table.path / f"{day}.parquet", **events(day, 0, 40).to_pydict())
    rolled(table)
    convert_to_deltalake(table.path)
    table.compact()
    assert rolled(table) == {1: 40, 2: 40}
    (uri,) = DeltaTable(table.path).file_uris()
    last_day = pq.read_table(uri).filter(pc.field("day") == datetime.date(2026, 1, 2))
    shutil.rmtree(table.path)
    table.append(last_day)
    assert rolled(table) == {1: 40, 2: 40}


def test_a_day_that_loses_only_the_rows_that_pass_is_corrected(table, rolled):
    table.append(events(1, 0, 4), events(2, 1, 4), events(3, 2, 1))
    assert rolled(table, where="id < 3") == {1: 3, 2: 2, 3: 1}
    table.delete("(day = '2026-01-01' and id < 3) or day = '2026-01-02'")
    assert rolled(table, where="id < 3") == {2: 2, 3: 1}


def test_a_removed_day_that_is_restored_and_then_updated(tmp_path, spark, rolled):
    table = Delta(tmp_path)
    table.append(events(1, 0, 3), events(2, 0, 1))
    rolled(table)
    table.delete("day = '2026-01-01'")
    rolled(table)
    DeltaTable(table.path).restore(0)
    DeltaTable(table.path).update({"id": "id + 100"})
    assert rolled(table) == {1: 3, 2: 1}


@needs_iceberg_writer
def test_an_upsert_that_may_have_moved_a_day_stops(tmp_path, spark, rolled):
    table = Iceberg(tmp_path)
    table.append(events(1, 0, 2))
    table.append(events(2, 9, 1))
    rolled(table)
    table.table.upsert(events(2, 0, 3), join_cols=["id"])
    with pytest.raises(SketchError, match="may have been an update"):
        rolled(table)
