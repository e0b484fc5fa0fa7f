"""Splits: exact sizes, whole units, and the same labels at every action."""

import math
from collections import Counter

import numpy as np
import pytest
from helpers import OLD_SPARK, bag, derived, rows, write
from pyspark.sql import Window
from pyspark.sql import functions as F
from scipy import stats

import sparksketch as ss

SHARES = {"train": 0.8, "unused": 0, "valid": 0.13, "test": 0.07}


@pytest.fixture(params=["path", "DataFrame"])
def source(request, spark):
    return lambda path: path if request.param == "path" else derived(spark.read.parquet(path))


def labels(frame, key="id"):
    return dict(rows(frame.select(key, "split")))


def assert_exact(names):
    sizes = Counter(names)
    assert sizes.keys() <= SHARES.keys()
    for name, share in SHARES.items():
        wanted = round(share * sizes.total(), 9)
        assert math.floor(wanted) <= sizes[name] <= math.ceil(wanted)


def test_exact_sizes_and_the_same_labels_in_any_layout(spark, events, source, setting):
    parts, frame = ss.split(source(events), SHARES, seed=1), spark.read.parquet(events)
    assert (parts.drop("split").schema, bag(parts.drop("split"))) == (frame.schema, bag(frame))
    found = labels(parts)
    assert Counter(found.values()) == {"train": 24_000, "valid": 3900, "test": 2100}
    with setting("spark.sql.files.maxPartitionBytes", "50000"):
        assert labels(parts.where("id % 7 = 0")) == {n: found[n] for n in range(0, 30_000, 7)}
    assert labels(ss.split(source(events), SHARES, seed=1)) == found
    other = labels(ss.split(source(events), SHARES, seed=2))
    for pairs in (
        [(found[n], other[n]) for n in found],
        [(found[n], str(n // 2500)) for n in found],
        [(found[n], found[n + 10_000]) for n in range(20_000)],  # the same place in the next file
    ):
        table = stats.contingency.crosstab(*zip(*pairs, strict=True)).count
        assert stats.chi2_contingency(table).pvalue > 0.001


def test_each_stratum_is_exact_and_tiny_ones_fill_every_part(events, source):
    for by in ("country", ["user", "quantity"]):
        parts = ss.split(source(events), SHARES, by=by, where="id >= 5000", seed=3)
        strata = [names for *_, names in rows(parts.groupBy(by).agg(F.collect_list("split")))]
        for names in strata:
            assert_exact(names)
        sizes = Counter(name for names in strata for name in names)
        assert sizes.total() == 25_000 and abs(sizes["test"] - 1750) < 160


def test_a_unit_stays_whole_and_does_not_depend_on_the_layout_or_a_sample(spark, events):
    parts = ss.split(events, SHARES, unit="product", seed=4)
    found = labels(parts, "product")
    assert parts.select("product", "split").distinct().count() == len(found)
    shuffled = spark.read.parquet(events).orderBy(F.rand(1))
    assert labels(ss.split(shuffled, SHARES, unit="product", seed=4), "product") == found
    assert found.pop(None) is None
    assert_exact(found.values())
    drawn = set(rows(ss.sample(events, fraction=0.1, unit="product", seed=4).select("product")))
    assert {found[product] for (product,) in drawn} == {"train", "valid", "test"}


def test_units_in_strata(events):
    with pytest.raises(ss.SketchError, match="rows in several strata"):
        ss.split(events, SHARES, by="country", unit="user")
    most = F.max("quantity").over(Window.partitionBy("user"))
    users = ss.split(events, SHARES, by=most, unit="user", seed=5).groupBy("user")
    users = users.agg(F.max("quantity").alias("most"), F.collect_set("split").alias("names"))
    for _, names in rows(users.groupBy("most").agg(F.collect_list("names"))):
        assert_exact(name for (name,) in names)


def test_a_source_that_changes_at_each_reading_is_split_once(spark):
    fickle = F.udf(lambda: __import__("random").random(), "double").asNondeterministic()
    frame = spark.range(500).withColumn("x", fickle())
    for options in ({}, {"unit": "x"}):
        parts = ss.split(frame, SHARES, **options)
        assert_exact(labels(parts, "x").values())
        assert labels(parts, "x") == labels(parts, "x")


@pytest.mark.parametrize("size", [0, 1, 2, 7])
def test_few_rows_and_a_file_listed_twice(tmp_path, size):
    path = write(tmp_path / "a.parquet", id=np.arange(size))
    for paths, shares in (([path], SHARES), ([path, path], SHARES), ([path], {"train": 1})):
        names = [name for _, name in rows(ss.split(paths, shares, seed=6))]
        assert len(names) == size * len(paths)
        assert_exact(names if len(shares) > 1 else [name for name in names if name != "train"])


def test_awkward_columns(spark, tmp_path):
    write(tmp_path / "a.parquet", _metadata=[1, 2], key=np.int8([1, 2]), bucket=[0, 0])
    write(tmp_path / "b.parquet", _metadata=[3, 4], key=np.int16([300, 400]), bucket=[0, 0])
    parts = ss.split(str(tmp_path), {"a'`": 0.5, "${b}": 0.5}, by="bucket")
    assert sorted(labels(parts, "key")) == [1, 2, 300, 400]
    assert Counter(labels(parts, "key").values()) == {"a'`": 2, "${b}": 2}
    with pytest.raises(ss.SketchError, match="already has a column 'split'"):
        ss.split(parts, SHARES)
    kind = "'x'" if OLD_SPARK else "IF(id < 1, 'x', 'X') COLLATE UTF8_LCASE"
    frame = spark.sql(f"SELECT id, id, map(id, 1) AS m, {kind} AS g FROM range(2)")
    assert sorted(row[-1] for row in rows(ss.split(frame, {"a": 0.5, "b": 0.5}, by="g"))) == [
        "a",
        "b",
    ]


def test_the_command(spark, events, run, tmp_path):
    shares = "--share", "train=80%,valid=0.1", "--share", "test=10%"
    result = run("split", events, *shares, "--by", "quantity", "--output", tmp_path / "out")
    seed = int(result.err.rpartition("--seed ")[2])
    same = ss.split(events, {"train": 0.8, "valid": 0.1, "test": 0.1}, by="quantity", seed=seed)
    assert labels(spark.read.parquet(str(tmp_path / "out"))) == labels(same)
    assert run("split", events, "--share", "a=0.5,a=0.5").code == 2
    assert "add up to 1" in run("split", events, "--share", "a=0.5").err


@pytest.mark.parametrize("pattern", ["", "/*"])
def test_labels_stay_when_a_table_moves_and_differ_between_its_days(tmp_path, pattern):
    def split(folder):
        return labels(ss.split(str(folder), {"train": 0.8, "test": 0.2}, seed=1))

    for day in range(2):  # files of the same name and size
        ids = np.arange(2000) + 2000 * day
        write(tmp_path / "a" / f"day={day}" / "part.parquet", {"compression": "none"}, id=ids)
    found = split(f"{tmp_path}/a{pattern}")
    (tmp_path / "deeper é").mkdir()
    moved = (tmp_path / "a").rename(tmp_path / "deeper é" / "b 1")
    assert split(f"{moved}{pattern}") == found
    for day in range(2):  # snapshots of the same ids
        write(
            tmp_path / str(day) / "a", id=np.arange(2000), x=np.random.default_rng(day).random(2000)
        )
    later = {n + 2000: label for n, label in split(tmp_path / "1").items()}
    for days in (found, split(tmp_path / "0") | later):
        assert 40 < sum(days[n] == days[n + 2000] == "test" for n in range(2000)) < 125


def test_folds_are_numbered_and_equal_under_any_name(events, lines):
    folds = ss.split(events, 7, name="my fold", seed=1)
    sizes = dict(folds.groupBy("my fold").count().collect())
    assert (sorted(sizes), set(sizes.values())) == (list(range(7)), {4285, 4286})
    found = lines("split", events, "--where", "id < 4", "--folds", 2, "--name", "f")
    assert sorted(row["f"] for row in found) == [0, 0, 1, 1]
    for arguments, options in (([1], {}), ([2.5], {}), ([True], {}), ([2], {"name": "ID"})):
        with pytest.raises(ss.SketchError, match=r"number of folds|already has"):
            ss.split(events, *arguments, **options)
