"""The benchmark table: 40 million rows in 8 Snappy files, row groups of 1 million."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

FILES = 8
ROWS = 40_000_000
DAYS = 100
START = np.datetime64("2026-01-01", "us")
DAY = 86_400_000_000


def zipf(rng, exponent, keys, size):
    """Ranks from 1 to `keys`, each as likely as rank ** -exponent."""
    cumulative = np.cumsum(np.arange(1, keys + 1) ** -exponent)
    return np.searchsorted(cumulative, rng.random(size) * cumulative[-1]) + 1


def labelled(prefix, numbers, digits=0):
    text = pc.utf8_lpad(pa.array(numbers).cast(pa.string()), digits, "0")
    return pc.binary_join_element_wise(prefix, text, "")


def events(seed, rows, first_day, days):
    rng = np.random.default_rng(seed)
    pid = zipf(rng, 1.1, 5_000_000, rows)
    micros = np.sort(rng.integers(int(first_day * DAY), int((first_day + days) * DAY), rows))
    return pa.table(
        {
            "user_id": rng.integers(0, 10_000_000, rows),
            "session": labelled("s-", rng.integers(0, 10_000_000, rows) * 99_999_999_977, 18),
            "product": labelled("product-", pid),
            "pid": pid,
            "country": labelled("c", zipf(rng, 1.5, 200, rows)),
            "shop": rng.integers(0, 100_000, rows, dtype=np.int32),
            "amount": rng.lognormal(3, 1, rows),
            "ts": pa.array(START + micros, pa.timestamp("us", "UTC")),
        }
    )


def generate(folder: Path, files=FILES, rows=ROWS):
    """Write the table, in time order, unless it is there already."""
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for index in range(files):
            table = events(index, rows // files, index * DAYS / files, DAYS / files)
            pq.write_table(table, folder / f"part-{index:03}.parquet", row_group_size=1_000_000)
        (folder / "_SUCCESS").touch()
    return str(folder)
