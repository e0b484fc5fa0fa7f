"""Questions on the scan over unions, joins, explode, and functions that are left to Spark."""

import sys
import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from helpers import bag, derived, rows, write
from pyspark import cloudpickle
from pyspark.sql import functions as F

import sparksketch as ss
from sparksketch.arrow.buffers import frozen
from sparksketch.catalyst import branches
from sparksketch.engine import join_tables
from sparksketch.engine.planning import plan
from sparksketch.engine.routes import arguments, few_groups
from sparksketch.engine.routes.scan import ScanRoute
from sparksketch.engine.running import run
from sparksketch.errors import Unscannable
from sparksketch.expressions import steps
from sparksketch.expressions.key_slots import KeySlots
from sparksketch.expressions.tree import Field
from sparksketch.hashing.murmur import GOLDEN
from sparksketch.questions.sampling import units
from sparksketch.spark import results

pytestmark = pytest.mark.classic


@pytest.fixture(scope="module", autouse=True)
def views(spark, tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("facts")
    for p in range(3):
        write(
            folder / f"p={p}" / "a.parquet",
            {"row_group_size": 100},
            id=np.arange(200) + 200 * p,
            k=pa.array(rng.integers(0, 6, 200), mask=rng.random(200) < 0.1),
            s=rng.choice(["a", "b", "c-1", None], 200).tolist(),
            x=rng.choice([0.0, -0.0, np.nan, 1.5], 200),
            a=[[None, [], [1], [2, None, 2]][i] for i in rng.integers(0, 4, 200)],
            m=pa.array([[("u", 1), ("v", None)], []] * 100, pa.map_(pa.string(), pa.int32())),
        )
    spark.read.parquet(str(folder)).createOrReplaceTempView("f")
    spark.sql(
        """CREATE OR REPLACE TEMP VIEW dim AS VALUES (0L, 'a', 'zero', 0D), (1, 'b', 'one', 1.5),
           (1, 'a', 'uno', double('NaN')), (2, NULL, NULL, NULL), (NULL, 'a', 'none', 7),
           (9, 'z', 'nine', 8) dim(k, s, name, x)"""
    )
    return folder


DAY, DIM_DAY = (f"date_add(DATE'2026-01-01', int({name}.k))" for name in ("f", "dim"))
SHAPES = [
    """SELECT id, s v FROM f WHERE k = 1 UNION ALL SELECT k, upper(s) FROM f
       UNION ALL SELECT 1, 'x' FROM f""",
    "SELECT id, name v FROM f JOIN dim USING (k)",
    "SELECT id, name v FROM dim JOIN f USING (k, s)",
    "SELECT id, name v FROM f JOIN dim ON f.k <=> dim.k AND id % 3 > dim.k",
    "SELECT id, name v FROM f JOIN dim USING (x)",
    "SELECT id, name v FROM f LEFT JOIN dim USING (k)",
    "SELECT id, v FROM (SELECT k, max(name) v FROM dim GROUP BY k) RIGHT JOIN f USING (k)",
    "SELECT id, name v FROM f LEFT JOIN (SELECT * FROM dim WHERE md5(name) = '') USING (k)",
    "SELECT id, k v FROM f WHERE k IN (SELECT k FROM dim)",
    "SELECT id, k v FROM f ANTI JOIN dim USING (k)",
    "SELECT id, k v FROM f WHERE k NOT IN (SELECT k FROM dim)",
    "SELECT id, k v FROM f WHERE k NOT IN (SELECT k FROM dim WHERE k < 2)",
    "SELECT id, k v FROM f WHERE k NOT IN (SELECT k FROM f WHERE id < 0)",
    "SELECT id, k v FROM f WHERE s = 'a' OR k IN (SELECT k FROM dim)",
    """SELECT id, concat(a.name, reverse(b.name)) v FROM f JOIN dim a USING (k)
       LEFT JOIN dim b ON b.k = f.p JOIN (SELECT s, count(*) FROM f GROUP BY s) c ON c.s = a.s""",
    "SELECT /*+ MERGE(dim) */ id, name v FROM (TABLE f UNION ALL TABLE f) JOIN dim USING (k)",
    "SELECT id, explode(a) v FROM f",
    "SELECT id, v FROM f JOIN (SELECT k, IF(x > 1, struct(1), NULL) v FROM dim) USING (k)",
    "SELECT id, struct(i, e) v FROM f LATERAL VIEW OUTER posexplode(a) AS i, e",
    "SELECT id, key || name v FROM (SELECT id, explode(m) FROM f) LEFT JOIN dim ON value = k",
    "SELECT id, explode(split(s, '-')) v FROM f WHERE p = (SELECT max(k) FROM dim WHERE k < 3)",
    "SELECT id, name v FROM f CROSS JOIN dim",
    "SELECT id, name v FROM f JOIN dim ON f.k < dim.k",
    f"SELECT id, name v FROM f JOIN dim ON {DAY} BETWEEN {DIM_DAY} - 2 AND {DIM_DAY}",
    f"SELECT id, name v FROM f LEFT JOIN dim ON datediff({DAY}, {DIM_DAY}) > 1 OR {DAY} IS NULL",
    f"SELECT id, k v FROM f ANTI JOIN dim ON {DAY} < {DIM_DAY} AND dim.k < 3",
]
# Joins whose other side is in files too.
OF_FILES = [
    "SELECT a.id, b.s v FROM f a JOIN f b ON a.id = b.id * 2",
    "SELECT a.id, b.p v FROM f a LEFT JOIN f b ON a.k = b.k AND a.s = b.s AND b.id < 30",
    "SELECT a.id, b.a v FROM f a LEFT JOIN f b ON a.id = b.id + 300",
    "SELECT a.id, a.s v FROM f a JOIN f b ON a.x = b.x AND b.id < 9",
    "SELECT a.id, b.s v FROM f a LEFT JOIN f b ON a.k = b.k AND b.p = 7",
    "SELECT id, s v FROM f WHERE k IN (SELECT DISTINCT k + 2 FROM f WHERE reverse(s) = 'a')",
    "SELECT id, s v FROM f WHERE k NOT IN (SELECT k + 2 FROM f)",
    "SELECT id, s v FROM f WHERE k NOT IN (SELECT k + 2 FROM f WHERE k > 0)",
    "SELECT id, s v FROM f WHERE s IN (SELECT s FROM f JOIN dim USING (k, s))",
]


@pytest.mark.parametrize("shape", OF_FILES)
def test_a_side_that_is_scanned_and_shared_gives_sparks_rows(
    spark, route, monkeypatch, caplog, shape
):
    monkeypatch.setattr(branches, "SMALL_SIDE", 0)
    monkeypatch.setattr(join_tables, "_SHARED_BYTES", 0)
    test_the_rows_are_sparks(spark, route, shape)
    assert "a side that it reads first" in caplog.text


@pytest.mark.parametrize("distinct", [1, 1000, 300_000, 600_000])
@pytest.mark.parametrize("width", [1, 2])
def test_keys_get_slots_of_their_own(distinct, width):
    rng = np.random.default_rng(distinct)
    keys = rng.integers(0, 2**64, (2 * distinct, width), np.uint64)
    keys[0] = GOLDEN  # the first choice of a mark for empty slots
    picks = np.append(np.arange(distinct), rng.integers(0, distinct, 600_000 - distinct))
    table, slots = KeySlots.of(keys[picks])
    found = table.find(frozen(keys))
    assert table.size == len(set(found[:distinct])) == distinct
    assert (found[picks] == slots).all() and (found[distinct:] == -1).all()
    assert len(table.slots) < 2.5 * distinct + 40_000


@pytest.mark.parametrize("shape", SHAPES)
def test_the_rows_are_sparks(spark, route, shape):
    frame = spark.sql(shape)
    found = ss.summarize(frame, "v", ids=ss.HyperLogLog().of("id"), n=F.count("*"), sum=F.sum("id"))
    exact = frame.groupBy("v").agg(F.count_distinct("id"), F.count("*"), F.sum("id"))
    assert bag(found.select("v", "ids", "n", "sum")) == bag(exact)
    assert route.all() == ["scan"]


@pytest.mark.parametrize("shape", [SHAPES[0], SHAPES[5], SHAPES[16]])
def test_every_question_keeps_the_scan(spark, route, shape):
    frame = spark.sql(shape)
    counts = bag(frame.groupBy("v").count())
    assert bag(ss.top_k(frame, "v", 99, exact=True).select("v", "estimate")) == counts
    assert ss.profile(frame, "id").first().rows == frame.count()
    everything = ss.sample(frame, 10**6)
    assert (bag(everything), everything.schema) == (bag(frame), frame.schema)
    assert set(route.all()) == {"scan"}


def test_copies_of_a_row_are_drawn_independently(spark, tmp_path, route):
    table = spark.read.parquet(write(tmp_path / "a", id=range(50), a=[list(range(8))] * 50))
    copies = spark.range(5).selectExpr("id div 9 AS zero", "id AS copy")
    frame = table.select("id", F.explode("a")).join(copies, F.expr("col div 9 = zero"))
    drawn = ss.sample(frame, 200, seed=1)
    assert drawn.distinct().count() == 200 and route() == "scan"
    for column, values in (("id", 40), ("col", 8), ("copy", 5)):
        assert len({row[column] for row in drawn.collect()}) >= values
    assert drawn.groupBy("id", "col").count().agg(F.avg("count")).first()[0] < 1.5  # 1.22 expected


def test_multiplied_rows_come_in_bounded_batches(monkeypatch):
    monkeypatch.setattr(steps, "MOST_BYTES", 10_000)
    columns = {"text": pa.array(["x" * 1000, "y" * 1000]), "a": pa.array([[1] * 25, [2] * 70])}
    batch = steps.Rows(columns, 2, steps.Origin(int, 0))
    explode = steps.Explode(Field("a"), ["e"], has_position=False, outer=False)
    parts = list(explode.apply(batch, {"text", "e"}))
    assert max(part.size for part in parts) <= 11
    assert max(part.columns["a"].nbytes for part in explode.apply(batch, {"a"})) < 11_000
    assert [e for part in parts for e in part.columns["e"].to_pylist()] == [1] * 25 + [2] * 70
    assert len({token for part in parts for token in part.origin.tokens(part.size)}) == 95


def test_grouping_sets_keep_the_scan(spark, views, route):
    query = "SELECT k, s, count(DISTINCT id), max(x) FROM f GROUP BY GROUPING SETS (k, s, ())"
    assert bag(ss.sql(query)) == bag(spark.sql(query))
    assert route.all() == ["scan"]


def test_a_join_or_any_function_of_partitions_prunes_files(spark, views, tmp_path, route):
    for p in range(3):
        write(tmp_path / f"p={p}" / "a.parquet", id=[p, p + 10])
    table = spark.read.parquet(str(tmp_path))
    damaged = tmp_path / "p=2" / "a.parquet"
    damaged.write_bytes(bytes(damaged.stat().st_size))
    label = F.udf(lambda p: f"<{p}>")("p")
    for frame in (
        table.join(spark.range(2).toDF("p"), "p"),
        table.where("p IN (SELECT id FROM range(2))"),
        table.where(label != "<2>"),
    ):
        found = ss.count_distinct(frame, "id", by=F.concat(label, F.conv("p", 10, 2)))
        assert sorted(rows(found)) == [("<0>0", 2, 2, 2), ("<1>1", 2, 2, 2)]
    assert set(route.all()) == {"scan"}


@pytest.mark.parametrize(
    "shape, limit",
    [
        (SHAPES[1], (join_tables, "MAX_JOIN_ROWS", 4)),
        (SHAPES[1], (join_tables, "MAX_JOIN_BYTES", 40)),
        (SHAPES[15], (branches, "MAX_ESTIMATE", 10)),
        ("SELECT id, hex(id) v FROM f", (arguments, "MAX_VALUES", 599)),
        ("SELECT id, name v FROM f FULL JOIN dim USING (k)", None),
        ("SELECT id, name v FROM f LEFT JOIN dim ON f.k = dim.k AND f.s < dim.s", None),
        ("SELECT id, name v FROM f JOIN dim ON f.k < dim.k", (join_tables, "MOST_CROSSED_ROWS", 3)),
        ("SELECT id, repeat(s, 999) v FROM f", None),
        ("SELECT id, s v FROM f UNION ALL SELECT k, name FROM dim", None),
    ],
)
def test_anything_past_a_limit_takes_the_other_route(spark, route, monkeypatch, shape, limit):
    if limit:
        monkeypatch.setattr(*limit)
    frame = spark.sql(shape)
    assert bag(ss.summarize(frame, "v", n=F.count("*"))) == bag(frame.groupBy("v").count())
    assert route.all() == ["DataFrame"]


def test_a_side_that_is_small_only_on_disk_never_reaches_the_driver(spark, tmp_path, monkeypatch):
    wide = write(tmp_path / "a", k=range(500), text=["x" * 4000] * 500)
    monkeypatch.setattr(join_tables, "MAX_JOIN_BYTES", 1 << 20)
    monkeypatch.setattr(results, "collect_arrow", None)
    joined = spark.table("f").join(spark.read.parquet(wide), "k", "left")
    with pytest.raises(Unscannable, match="a side of over"):
        run(plan(replace(ss.count_distinct.request(joined, "text"), needs_scan=True)))


def test_tasks_find_the_arguments_of_a_function(spark, events, route, monkeypatch):
    monkeypatch.setattr(arguments, "DRIVER_BYTES", 0)
    frame, key = spark.read.parquet(events), F.regexp_extract("product", "(.)$", 1)
    found = ss.summarize(frame, key, where="initcap(country) = 'De'", n=F.count("*"))
    assert bag(found) == bag(frame.where("country = 'de'").groupBy(key).count())
    assert route.all() == ["scan"]


@pytest.mark.parametrize(
    "by, limit, on_driver",
    [("country", None, True), ("id", None, False), ("country", 3, False)],
)
def test_few_groups_are_merged_on_the_driver(spark, events, monkeypatch, by, limit, on_driver):
    monkeypatch.setattr(few_groups, "DRIVER_BYTES", 0)
    if limit:
        monkeypatch.setattr("sparksketch.engine.query.MOST_GROUPS", limit)
    shuffles, partials = [], ScanRoute.partials
    monkeypatch.setattr(
        ScanRoute, "partials", lambda *given: shuffles.append(1) or partials(*given)
    )
    found = ss.summarize(events, by, subtotals="rollup", total=F.sum("quantity"))
    exact = spark.read.parquet(events).rollup(by).agg(F.grouping_id(), F.sum("quantity"))
    assert bag(found) == bag(exact)
    assert bool(shuffles) != on_driver


def test_a_measure_is_computed_only_where_its_condition_holds(spark, setting, route):
    with setting("spark.sql.ansi.enabled", "true"):
        inverses = ss.HyperLogLog().of(F.expr("1 / k"), where="k > 0")
        assert ss.summarize(spark.table("f"), n=inverses).first().n == 5
        assert route.all() == ["scan"]
        with pytest.raises(ss.SketchError, match="DIVIDE_BY_ZERO"):
            ss.count_distinct(spark.table("f"), F.expr("1 / k"))


class Slow(ss.Sketch):
    """It leaves a file for each task that feeds it."""

    def __init__(self, folder):
        self.folder = folder

    def empty(self):
        return self

    def absorb(self, batch):
        (self.folder / str(time.time_ns())).touch()
        time.sleep(0.2)

    def merge(self, other):
        return self

    def to_bytes(self):
        return b"slow"

    def from_bytes(self, data):
        return self


def test_a_late_cause_stops_the_other_tasks(spark, tmp_path, setting, route):
    cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import the tests
    for i in range(40):
        write(tmp_path / "data" / f"{i:02}.parquet", s=["ǆ" if i == 0 else "a"])
    (log := tmp_path / "log").mkdir()
    many_tasks = setting("spark.sql.files.minPartitionNum", 40)
    request = ss.aggregate.request(tmp_path / "data", slow=Slow(log).of(F.upper("s")))
    with many_tasks, pytest.raises(Unscannable, match="JVM"):
        run(plan(replace(request, needs_scan=True)))
    assert len(list(log.iterdir())) < 20
    assert ss.count_distinct(tmp_path / "data", F.upper("s")).first().estimate == 2
    assert route() == "DataFrame"


@pytest.mark.parametrize(
    "options",
    [
        {"n": 40, "unit": "user"},
        {"n": 9, "unit": ["product", "quantity"], "by": "country", "where": "amount > 1"},
        {"fraction": 0.05, "unit": "user", "with_weights": True},
        {"fraction": 0.3, "unit": "ts", "by": ["country", "quantity"], "with_weights": True},
        {"n": {"de": 3, "fr": 0, "us": 10**4, None: 1}, "unit": "product", "by": "country"},
    ],
    ids=str,
)
def test_a_seed_draws_the_same_units_on_both_routes(spark, events, route, monkeypatch, options):
    monkeypatch.setattr(units, "_SHARD_BYTES", 200_000)
    sources = events, derived(spark.read.parquet(events))
    first, second = (bag(ss.sample(source, seed=5, **options)) for source in sources)
    assert first == second and first
    assert route.all() == ["scan", "DataFrame"]
