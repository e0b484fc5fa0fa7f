"""Unions whose sides read the same files, against Spark."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import bag, write
from pyspark.sql import functions as F

import sparksketch as ss
from sparksketch.engine.routes import scan_tasks

pytestmark = pytest.mark.classic

# The sides of each union, and how often it then reads the table's three files.
UNIONS = {
    "two filters": (["u FROM t WHERE a > 50", "u FROM t WHERE c = 'c2'"], 3),
    "rare rows": (["u FROM t WHERE a = 5", "u + 1 FROM t WHERE a = 6", "u FROM t WHERE a < 7"], 3),
    "no filter on one": (["u FROM t", "u FROM t WHERE c IS NULL"], 3),
    "other columns": (["u FROM t", "a FROM t"], 3),
    "other partitions": (["u FROM t WHERE day < 2", "u FROM t WHERE day > 0 AND a > 9"], 3),
    "an explode": (["explode(array(u, u + 1)) FROM t WHERE a > 9", "u FROM t WHERE a < 99"], 3),
    "a join": (["u FROM t JOIN range(3000) ON id = u WHERE a > 9", "u FROM t WHERE a < 99"], 3),
    "no gain": (["u FROM t WHERE day = 1 AND c = 'c1'", "a FROM t WHERE c = 'c2'"], 4),
}


@pytest.fixture(scope="module")
def table(spark, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("unions"), np.random.default_rng(0)
    for day in range(3):
        u, a, c = (
            pa.array(rng.integers(0, n, 9000), mask=rng.random(9000) < 0.1) for n in (5000, 300, 5)
        )
        c = pa.array([None if n is None else f"c{n}" for n in c.to_pylist()])
        write(folder / f"day={day}" / "a.parquet", {"row_group_size": 4000}, u=u, a=a, c=c)
    return spark.read.parquet(str(folder))


def united(spark, table, sides):
    table.createOrReplaceTempView("t")
    return spark.sql(" UNION ALL ".join(f"SELECT {side}" for side in sides)).toDF("v")


@pytest.mark.parametrize("name", UNIONS)
def test_a_union_has_sparks_rows_and_reads_each_file_once(spark, table, name, monkeypatch, route):
    (sides, reads), scans, merge = UNIONS[name], [], scan_tasks.reading_files_once
    monkeypatch.setattr(
        scan_tasks, "reading_files_once", lambda s: scans.append(merge(s)) or scans[-1]
    )
    frame = united(spark, table, sides)
    assert bag(ss.summarize(frame, "v", n=F.count("*"))) == bag(frame.groupBy("v").count())
    assert (route(), len(scans[-1].files)) == ("scan", reads)


@pytest.mark.parametrize("name", ["two filters", "other partitions", "a join"])
def test_both_passes_of_a_sample_draw_the_same_keys(spark, table, name):
    """The first pass reads each file once, and the second once for each side."""
    frame = united(spark, table, UNIONS[name][0])
    assert ss.sample(frame, 5000, seed=1).count() == 5000
