"""Random orders in the user's own queries, which become samples."""

import random

import numpy as np
import pytest
from helpers import OLD_SPARK, bag, rows
from pyspark.sql import functions as F
from sql_cases import assert_same, rewritten

import sparksketch as ss
from sparksketch.rewrite.seeds import could_be_made_up

pytestmark = [pytest.mark.classic, pytest.mark.usefixtures("sql_tables")]


def test_a_random_limit_is_the_sample_of_that_seed_in_a_random_order(spark):
    big = spark.table("big")
    drawn = ss.sql("SELECT * FROM big ORDER BY rand() LIMIT 200", seed=42)
    assert drawn.schema == big.schema
    assert bag(drawn) == bag(ss.sample(big, 200, seed=42))
    ids = [row.id for row in drawn.collect()]
    assert abs(np.corrcoef(ids, range(200))[0, 1]) < 0.25


def test_a_dataframe_with_a_seed_of_its_own_is_left_to_spark(spark):
    def first(order):
        return spark.table("t").orderBy(order).limit(5)

    for seed in (0, 42, -7, 1767225600000, 1767225600123456789, -(2**63)):
        frame = first(F.rand(seed))
        assert ss.approximate(frame, seed=1) is frame
    assert ": rewritten" in ss.explain(first(F.rand()))


@pytest.mark.skipif(OLD_SPARK, reason="its uuid and shuffle take no seed")
@pytest.mark.parametrize("draw", ["uuid({})", "shuffle(sequence(1, 9){})"])
def test_other_seeded_functions_are_drawn_for_sparks_own_rows(spark, draw):
    query = "SELECT * FROM (SELECT u, count(DISTINCT j) FROM t GROUP BY u) ORDER BY {} LIMIT 5"
    assert_same(spark, query.format(draw.format(7 if "uuid" in draw else ", 7")))
    assert "seeded draw" in ss.explain(query.format(draw.format(7 if "uuid" in draw else ", 7")))
    assert ": rewritten" in ss.explain(query.format(draw.format("")))


def test_every_seed_that_java_makes_up_is_recognised_and_few_others_are(spark):
    java, rng = spark._jvm.java.util.Random(1), random.Random(1)
    assert all(could_be_made_up(java.nextLong()) for _ in range(200))
    assert not any(could_be_made_up(rng.getrandbits(64) - 2**63) for _ in range(200))


def test_a_seed_repeats_the_samples_and_keeps_them_apart(spark):
    one = "(SELECT id FROM big ORDER BY rand() LIMIT 5)"
    first, second = (rows(ss.sql(f"{one} UNION ALL {one}", seed=7)) for _ in range(2))
    assert first == second and len(set(first)) == 10
    frame = spark.table("big").withColumn("r", F.rand()).orderBy("r").limit(5).select("id")
    assert rows(ss.approximate(frame, seed=7)) == first[:5]
    assert rows(ss.sql(one)) != rows(ss.sql(one))


@pytest.mark.parametrize(
    "condition, numbers", [("rn <= 3", [1, 2, 3]), ("3 > rn", [1, 2]), ("rn BETWEEN 2 AND 2", [2])]
)
def test_the_first_rows_of_each_random_window_are_a_sample(spark, verdicts, condition, numbers):
    numbered = "SELECT *, row_number() OVER (PARTITION BY j + 1 ORDER BY rand()) rn FROM t"
    found = ss.sql(f"SELECT * FROM ({numbered}) WHERE {condition}")
    assert rewritten(verdicts())
    assert bag(found.select("j", "rn")) == bag(
        spark.table("t").select("j").distinct().select("j", F.explode(F.lit(numbers)))
    )
    assert found.drop("rn").exceptAll(spark.table("t")).isEmpty()


def test_a_window_that_needs_every_row_is_not_sampled(spark):
    for other in ("count(*) OVER (PARTITION BY j)", "count(*) OVER w", "count(*) OVER ()"):
        window = "WINDOW w AS (PARTITION BY j ORDER BY rand(1))"
        query = f"SELECT j, c FROM (SELECT j, row_number() OVER w rn, {other} c FROM t {window})"
        assert_same(spark, f"{query} WHERE rn = 1")
