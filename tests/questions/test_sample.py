from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from helpers import OLD_SPARK, bag, derived, rows, write
from pyspark.sql import functions as F
from scipy import stats

import sparksketch as ss
from sparksketch.questions.sampling import cutoffs


def ids(frame):
    return sorted(row[0] for row in frame.select("id").collect())


@pytest.mark.parametrize("n", [0, 1, 500, 29_999, 10**9])
def test_exact_size_of_real_rows_and_the_same_at_each_action(spark, events, on_route, n):
    frame, drawn = spark.read.parquet(events), ss.sample(on_route(events), n)
    assert drawn.schema == frame.schema
    assert len(set(ids(drawn))) == drawn.count() == min(n, 30_000)
    assert ids(drawn) == ids(drawn.join(frame.select("id", "ts"), ["id", "ts"]))


def test_every_type_is_untouched_and_duplicates_are_separate(spark, every_type, tmp_path, on_route):
    frame = spark.read.parquet(every_type).drop("months", "duration")
    frame.selectExpr("*", "map(1, array(struct)) AS map").write.parquet(str(tmp_path / "t"))
    frame = spark.read.parquet(str(tmp_path / "t"))
    drawn = ss.sample(on_route(str(tmp_path / "t")), 120)
    assert (drawn.schema, bag(drawn)) == (frame.schema, bag(frame))


def test_schemas_that_arrow_cannot_carry(spark):
    extra = "1 AS x" if OLD_SPARK else "parse_json('[1]') AS x, 'a' COLLATE UTF8_LCASE AS y"
    frame = spark.sql(f"SELECT id, id, make_ym_interval(1) AS m, {extra} FROM range(9)")
    frame = frame.withMetadata("m", {"comment": "kept"}) if not OLD_SPARK else frame
    drawn = ss.sample(frame, 4)
    assert (drawn.schema, drawn.count()) == (frame.schema, 4)


def test_groups_quotas_and_fractions(spark, events, on_route):
    sizes = dict(spark.read.parquet(events).groupBy("country").count().collect())

    def drawn(*n, **options):
        result = ss.sample(on_route(events), *n, by="country", with_weights=True, **options)
        found = rows(result.groupBy("country").agg(F.count("*"), F.sum("sampling_weight")))
        assert all(total == pytest.approx(sizes[country]) for country, _, total in found)
        return {country: count for country, count, _ in found}

    assert drawn(100) == {country: min(100, size) for country, size in sizes.items()}
    assert drawn({"de": 5, "fr": 0, "us": 10**6, None: 2, "xx": 1}) == {
        "de": 5,
        "us": sizes["us"],
        None: 2,
    }
    assert drawn(fraction=0.25) == {country: int(size / 4 + 0.5) for country, size in sizes.items()}
    assert ss.sample(on_route(events), fraction=0.35, where="id < 90").count() == 32
    with pytest.raises(ss.SketchError, match="the group None has no quota"):
        drawn({"de": 5, "fr": 1, "us": 1})


def test_two_passes_draw_the_rows_that_one_pass_does(events, on_route, monkeypatch):
    def draw():
        return [
            ids(ss.sample(on_route(events), 700, by=by, weight="amount", seed=1))
            for by in (None, "country")
        ]

    expected = draw()
    monkeypatch.setattr(cutoffs, "ONE_PASS_QUOTA", 0)
    monkeypatch.setattr(cutoffs, "ONE_PASS_GROUP_QUOTA", 0)
    assert draw() == expected


def test_a_seed_repeats_on_any_cluster_and_its_neighbour_does_not(events, setting):
    expected = ids(ss.sample(events, 300, seed=42))
    with setting("spark.sql.files.minPartitionNum", 7):
        assert ids(ss.sample(events, 300, seed=42)) == expected
    assert len(set(ids(ss.sample(events, 300, seed=43))) & set(expected)) < 15


def test_a_drawn_seed_is_logged(events, on_route, caplog):
    first = ids(ss.sample(on_route(events), 50))
    (seed,) = [int(text.split("=")[1]) for text in caplog.messages if "seed=" in text]
    assert ids(ss.sample(on_route(events), 50, seed=seed)) == first


def test_rows_and_pairs_are_fair_over_skewed_and_empty_files(tmp_path, on_route):
    trials = 3000  # a group for each, with 6 rows
    for name, members in {"a": [0], "b": [], "c": [1, 2, 3, 4], "d": [5]}.items():
        member = np.tile(np.array(members, np.int64), trials)
        write(tmp_path / name, member=member, trial=np.repeat(np.arange(trials), len(members)))
    drawn = ss.sample(on_route(str(tmp_path)), 2, by="trial", seed=0).groupBy("trial")
    pairs = Counter(
        tuple(row[1]) for row in drawn.agg(F.sort_array(F.collect_list("member"))).collect()
    )
    assert len(pairs) == 15
    assert stats.chisquare(list(pairs.values())).pvalue > 0.001


@pytest.mark.parametrize("scale", [1e-300, 1e298])
def test_weighted_draws_match_exact_enumeration(tmp_path, on_route, scale):
    trials = 4000
    weights = pa.array([100 * scale, scale, scale, 0, None] * trials)
    path = write(
        tmp_path / "a",
        member=list(range(5)) * trials,
        trial=np.repeat(np.arange(trials), 5),
        w=weights,
    )
    drawn = dict(
        ss.sample(on_route(path), 2, by="trial", weight="w", seed=0)
        .groupBy("member")
        .count()
        .collect()
    )
    light = 1 / 102 + 100 / 102 / 2 + 1 / 102 / 101
    assert (drawn.keys(), sum(drawn.values())) == ({0, 1, 2}, 2 * trials)
    assert drawn[0] > trials - 6
    assert stats.binomtest(drawn[1], trials, light).pvalue > 0.001


def test_sampling_weights_make_sums_unbiased(tmp_path, on_route):
    weights, trials = np.random.default_rng(0).lognormal(0, 1.5, 200), 500
    path = write(
        tmp_path / "a", w=np.tile(weights, trials), trial=np.repeat(np.arange(trials), 200)
    )
    drawn = ss.sample(on_route(path), 20, by="trial", weight="w", seed=0, with_weights=True)
    sums = drawn.groupBy("trial").agg(F.sum("sampling_weight"), F.expr("sum(sampling_weight * w)"))
    _, counts, totals = zip(*rows(sums), strict=True)
    assert stats.ttest_1samp(counts, 200).pvalue > 0.001
    assert stats.ttest_1samp(totals, weights.sum()).pvalue > 0.001
    whole = ss.sample(on_route(path), 200, weight="w", where="trial = 0", with_weights=True)
    assert {row.sampling_weight for row in whole.collect()} == {1}


def test_two_days_with_one_seed_and_equal_file_names_are_independent(tmp_path, on_route):
    days = [
        on_route(write(tmp_path / f"d{d}" / "part-0", id=np.arange(5000), day=[d] * 5000))
        for d in (0, 1)
    ]
    first, second = (set(ids(ss.sample(day, 200, seed=1))) for day in days)
    assert len(first & second) < 25
    wanted = ss.Reservoir(200, seed=1).of(["id", "day"])
    merged = ss.merge(*(ss.aggregate(day, r=wanted)["r"] for day in days)).items()
    assert len({row["id"] for row in merged}) > 190
    assert stats.binomtest(sum(row["day"] for row in merged), 200).pvalue > 0.001


def test_a_reused_path_draws_afresh(spark, tmp_path):
    first, second = (
        set(ids(ss.sample(write(tmp_path / "latest", id=range(5000), day=[d] * 5000), 200, seed=1)))
        for d in (0, 1)
    )
    assert len(first & second) < 25


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("dictionary", [True, False])
def test_a_sparse_sample_skips_pages_and_gives_the_same_rows(spark, tmp_path, version, dictionary):
    numbers = np.arange(200_000)
    columns = {
        "id": numbers,
        "text": pa.array(numbers, mask=numbers % 3 == 0).cast("string"),
        "code": pa.array(numbers % 7).cast("string"),
        "nested": pa.ListArray.from_arrays(np.arange(200_001), numbers),
    }
    options = {"data_page_size": 4096, "data_page_version": version, "use_dictionary": dictionary}
    path = write(tmp_path / "a", options | {"dictionary_pagesize_limit": 400_000}, **columns)
    drawn = ss.sample(path, 30, seed=1).collect()
    assert len(drawn) == 30
    assert all(r[1:] == (str(r.id) if r.id % 3 else None, str(r.id % 7), [r.id]) for r in drawn)


@pytest.mark.classic
def test_each_partition_of_an_rdd_draws_its_own_stream(spark):
    rdd = spark.sparkContext.parallelize(list(range(5000)) * 2, 2)
    first, second = rdd.mapPartitions(ss.Reservoir(100, seed=1).fold).collect()
    assert len(set(first.items()) & set(second.items())) < 12


def test_units_come_with_all_their_rows_on_any_layout(spark, events):
    frame = spark.read.parquet(events)
    drawn = ss.sample(events, 40, unit="user", seed=3)
    users = drawn.select("user").distinct()
    assert users.count() == 40
    assert ids(drawn) == ids(frame.join(users, "user"))
    other = frame.repartition(5).withColumn("user", F.col("user").cast("int"))
    assert ids(ss.sample(other, 40, unit="user", seed=3)) == ids(drawn)
    everyone = frame.select("user").distinct().count()
    group = ss.sample(events, fraction=0.05, unit="user", with_weights=True).select(
        "user", "sampling_weight"
    )
    size, total = group.distinct().agg(F.count("*"), F.sum("sampling_weight")).first()
    assert (size, total) == (int(everyone * 0.05 + 0.5), pytest.approx(everyone))


def test_row_groups_without_a_winner_are_not_decoded(spark, tmp_path, route):
    options = {"row_group_size": 1000, "write_page_checksum": True, "compression": None}
    write(tmp_path / "a", options, id=range(2000), w=[0] * 1000 + [1] * 1000)
    data = bytearray((tmp_path / "a").read_bytes())
    data[4000] ^= 1  # in the first row group's ids
    (tmp_path / "a").write_bytes(data)
    assert (ss.sample(tmp_path, 10, weight="w").count(), route()) == (10, "scan")


def test_a_share_given_as_n_points_to_fraction(spark):
    with pytest.raises(ss.SketchError, match=r"pass fraction=0\.1"):
        ss.sample(spark.range(9), 0.1)


def test_empty_input(spark, events):
    for source in (events, derived(spark.read.parquet(events))):
        for options in (
            {"n": 5},
            {"fraction": 0.5, "weight": "amount"},
            {"fraction": 0.5, "by": "country"},
        ):
            assert ss.sample(source, where="id < 0", **options).count() == 0


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n": 1, "fraction": 0.1},
        {"n": -1},
        {"n": 1, "unit": "s"},
        {"fraction": 1.5},
        {"n": {"a": 1}},
        {"n": 1, "unit": "user", "weight": "amount"},
    ],
)
def test_bad_arguments(spark, events, options):
    with pytest.raises(ss.SketchError):
        ss.sample(spark.read.parquet(events).selectExpr("*", "struct(id) AS s"), **options)


@pytest.mark.parametrize(
    "options", [{}, {"weight": "id"}, pytest.param({"unit": "id"}, marks=pytest.mark.classic)]
)
def test_a_fraction_for_each_group(spark, events, on_route, options):
    fractions = {"de": 0.01, "fr": 1, None: 0.35, "nowhere": 0.5}
    sizes = dict(rows(spark.read.parquet(events).where("id > 0").groupBy("country").count()))
    options = {"by": "country", "where": "id > 0", "with_weights": True, **options}
    drawn = ss.sample(on_route(events), fraction=fractions, **options)
    expected = {group: int(fractions[group] * sizes[group] + 0.5) for group in ("de", "fr", None)}
    assert dict(rows(drawn.groupBy("country").count())) == expected
    assert rows(drawn.where("country = 'fr'").select("sampling_weight").distinct()) == [(1,)]
    assert ss.sample(on_route(events), fraction={"de": 0}, by="country").count() == 0


def test_a_seed_draws_the_same_rows_after_a_move_and_other_rows_for_other_days(tmp_path):
    for day in ("day=1", "day=2"):
        write(tmp_path / "a" / day / "part.parquet", id=np.arange(2000))
    for number, day in enumerate(("monday", "tuesday")):  # of the same name and size
        ids_of_day = np.arange(2000) + 2000 * number
        write(tmp_path / day / "part.parquet", {"compression": "none"}, id=ids_of_day)
    drawn = bag(ss.sample(tmp_path / "a", 400, seed=1))
    assert bag(ss.sample((tmp_path / "a").rename(tmp_path / "moved here"), 400, seed=1)) == drawn
    for first, second in [("moved here/day=1", "moved here/day=2"), ("monday", "tuesday")]:
        one, other = (ids(ss.sample(tmp_path / day, 200, seed=1)) for day in (first, second))
        assert len({n % 2000 for n in one} & {n % 2000 for n in other}) < 45
