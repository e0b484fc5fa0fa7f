"""Small tables for the tests of `ss.sql`, and ways to compare it with `spark.sql`."""

import logging
import random
from decimal import Decimal

import numpy as np
import pytest
from helpers import bag, write

import sparksketch as ss


@pytest.fixture(scope="module")
def sql_tables(spark, events, tmp_path_factory):
    rng, folder = random.Random(0), tmp_path_factory.mktemp("sql")
    values = {
        "k": ["a", "b", "B", ""],
        "j": [1, 2, 3],
        "u": list(range(40)),
        "s": [f"s{n}" for n in range(12)] + ["s0"] * 9,
        "x": [0.5, -0.0, 0.0, 2.25, float("nan")],
        "m": [Decimal("1.50"), Decimal("7.00"), Decimal("0.01")],
    }
    for p in range(2):
        columns = {name: rng.choices([*some, None], k=150) for name, some in values.items()}
        write(folder / f"p={p}" / "a.parquet", id=np.arange(150) + 150 * p, **columns)
    spark.read.parquet(str(folder)).createOrReplaceTempView("t")
    spark.sql("CREATE OR REPLACE TEMP VIEW counted AS SELECT s, count(*) c FROM t GROUP BY s")
    numbered = "SELECT *, row_number() OVER (PARTITION BY j ORDER BY rand()) rn FROM t"
    spark.sql(numbered).createOrReplaceTempView("shuffled")
    spark.read.parquet(events).createOrReplaceTempView("big")
    spark.sql(
        "CREATE OR REPLACE TEMP VIEW d AS VALUES (1, 'one'), (2, 'two'), (2, 'too') d(j, name)"
    )


@pytest.fixture
def verdicts(caplog):
    """Call it for what has been said of each candidate since the last call."""
    caplog.set_level(logging.INFO, "sparksketch")

    def since():
        found = [line for line in caplog.messages if "rewritten" in line]
        caplog.clear()
        return found

    return since


def rewritten(lines):
    return [line for line in lines if ": rewritten as" in line]


def assert_same(spark, query, **options):
    ours, theirs = ss.sql(query, **options), spark.sql(query, options.get("args"))
    assert ours.schema == theirs.schema, query
    if "ORDER BY" in query.rpartition(")")[2]:
        assert repr(ours.collect()) == repr(theirs.collect()), query
    else:
        assert bag(ours) == bag(theirs), query
