"""The benchmark's files as a Delta and as an Iceberg table, whole and with 1% of rows deleted."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from deltalake import convert_to_deltalake
from measure import Case, Peer

import sparksketch as ss

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from table_writers import delta_delete, iceberg_delete, iceberg_table


def one_percent(file):
    rows = pq.read_metadata(file).num_rows
    return np.flatnonzero(np.random.default_rng(rows).random(rows) < 0.01)


def linked(plain, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for file in Path(plain).glob("*.parquet"):
        os.link(file, folder / file.name)
    return sorted(map(str, folder.iterdir()))


def delta(plain, folder, deleting):
    linked(plain, folder)
    convert_to_deltalake(folder)
    if deleting:
        delta_delete(folder, one_percent)
    return str(folder)


def iceberg(plain, folder, deleting):
    files = linked(plain, folder)
    table = iceberg_table(folder, pq.read_schema(files[0]))
    table.add_files(files)
    if deleting:
        iceberg_delete(table, one_percent)
    return table.metadata_location


def table_cases(plain, data):
    def count(source):
        return ss.count_distinct(source, "user_id").collect()

    for make in (delta, iceberg):
        for deleting in (False, True):
            table = make(plain, data / "lake", deleting)
            name = make.__name__.title() + ", 1% deleted" * deleting
            yield Case(name, partial(count, table), [Peer("plain Parquet", partial(count, plain))])
