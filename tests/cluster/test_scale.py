"""Large and lopsided inputs: right answers, with no worker over 500 MB. They need Linux."""

import shutil
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, derived, rows, write
from pyspark.sql import functions as F

import sparksketch as ss

sys.path.append(str(ROOT / "benchmarks"))
from measure import end_workers, peak_megabytes

pytestmark = [pytest.mark.slow, pytest.mark.classic]


@pytest.fixture(autouse=True)
def small_workers(spark, tmp_path):
    end_workers()
    yield
    shutil.rmtree(tmp_path)
    assert 0 < peak_megabytes() < 500


def test_20_000_small_files(tmp_path, route):
    for number in range(20_000):
        write(tmp_path / f"p={number % 50}" / f"{number}.parquet", v=[number % 1000, -1])
    assert rows(ss.top_k(tmp_path, "v", 2).select("v", "estimate")) == [(-1, 20_000), (0, 20)]
    assert route() == "scan"


@pytest.mark.parametrize("row_groups", [1, 32])
def test_one_file_of_2_gb(tmp_path, route, row_groups):
    block, count = pa.array(np.random.default_rng(0).integers(0, 2**63, 2**23)), 2**28
    table = pa.table({"v": pa.chunked_array([block] * 32)})
    options = {"compression": None, "use_dictionary": False}
    with pq.ParquetWriter(tmp_path / "a", table.schema, **options) as writer:
        writer.write_table(table, count // row_groups)
    assert (tmp_path / "a").stat().st_size > 2 * 10**9
    found = ss.aggregate(tmp_path, d=ss.HyperLogLog().of("v"), f=ss.CountMin().of("v"))
    assert (found["d"].to_bytes(), found["f"].total) == (
        ss.HyperLogLog().update(block).to_bytes(),
        count,
    )
    assert route() == "scan"


def test_5_million_groups(tmp_path):
    for part in range(2):
        write(tmp_path / str(part), g=np.arange(5_000_000), v=np.arange(5_000_000) % 2 * part)
    result = ss.count_distinct(tmp_path, "v", by="g")
    assert sorted(rows(result.groupBy("estimate").count())) == [(1, 2_500_000), (2, 2_500_000)]
    assert ss.top_k(tmp_path, "v", by="g").agg(F.count("*"), F.sum("estimate")).first()[:] == (
        7_500_000,
        10**7,
    )


def test_a_sample_of_100_000_groups(tmp_path):
    path = write(tmp_path / "a", g=np.arange(5_000_000) % 100_000)
    for options in ({"n": 5}, {"fraction": 0.1}):
        sizes = ss.sample(path, by="g", **options).groupBy("g").count().toDF("g", "n")
        assert rows(sizes.groupBy("n").count()) == [(5, 100_000)]


def test_one_key_with_90_percent_of_the_rows(tmp_path):
    ids = np.arange(20_000_000)
    path = write(tmp_path / "a", key=np.where(ids % 10, -1, ids % 100_000), v=ids)
    assert ss.top_k(path, "key", 1, exact=True).first()[1:3] == (-1, 18_000_000)
    hot = ss.count_distinct(path, "v", by="key", confidence=0.999).where("key = -1").first()
    assert hot.lower <= 18_000_000 <= hot.upper
    assert ss.sample(path, 3, by="key").count() == 3 * 10_001


@pytest.mark.parametrize(
    "distinct, options", [(5, {"dictionary_pagesize_limit": 2**24}), (1500, {})]
)
def test_strings_of_1_mb(spark, tmp_path, distinct, options):
    values = pa.array([f"{i:08}" * 2**17 for i in range(distinct)], pa.large_string())
    column = pa.chunked_array([values] * (1500 // distinct))
    path = write(
        tmp_path / "a", {"write_batch_size": 4, "row_group_size": 500, **options}, v=column
    )
    assert ss.count_distinct(path, "v").first().estimate == distinct
    assert [len(row.v) for row in ss.top_k(path, "v", 2, capacity=16).collect()] == [2**20] * 2
    assert ss.sample(path, 3).count() == 3
    made = spark.range(1500, numPartitions=2).select(
        F.repeat(F.format_string("%08d", F.col("id") % 5), 2**17).alias("v")
    )
    assert ss.top_k(derived(made), "v", 1).first().estimate == 300


def test_2000_partitions_through_tree_reduce(data, setting):
    wanted = {"d": ss.HyperLogLog().of("id"), "f": ss.CountMin().of("user")}
    expected = [sketch.to_bytes() for sketch in ss.aggregate(data, **wanted).values()]
    with setting("spark.sql.files.minPartitionNum", 2000):
        assert [sketch.to_bytes() for sketch in ss.aggregate(data, **wanted).values()] == expected


def test_exact_counts_of_long_values(tmp_path):
    for part in range(8):
        ids = np.arange(50_000) + 50_000 * part
        texts = pc.utf8_lpad(pa.array(ids).cast(pa.string()), 2000, "x")
        write(tmp_path / str(part), id=ids, text=texts, common=texts.take(ids % 100 + 100))
    assert ss.count_distinct(tmp_path, "text", exact=True).first().estimate == 400_000
    assert ss.count_distinct(tmp_path, "text", by="id", exact=True).count() == 400_000
    pairs = ["common", F.col("id") % 3]
    assert ss.count_distinct(tmp_path, pairs, exact=True).first().estimate == 2400


def test_an_exact_count_of_one_huge_group_among_tiny_ones(tmp_path):
    for part in range(4):
        ids = np.arange(10_000_000) + 10_000_000 * part
        write(tmp_path / str(part), key=np.where(ids % 10, -1, ids // 20), v=ids * 7919)
    counts = ss.count_distinct(tmp_path, "v", by="key", exact=True).groupBy("estimate").count()
    assert sorted(rows(counts)) == [(2, 2_000_000), (36_000_000, 1)]


def test_many_exact_counts_at_once(tmp_path):
    path = write(tmp_path / "a", id=np.arange(6_000_000))
    counts = {f"n{step}": F.count_distinct(F.col("id") + step) for step in range(24)}
    assert rows(ss.summarize(path, **counts)) == [(6_000_000,) * 24]
