"""Every question, UDF and command on an awkward table, small and large.

It has nulls, UUIDs, decimals and long URLs, in version 2 pages and small row groups.
"""

import os
import re
import shutil
import subprocess
import sys
from functools import partial

from cases import Suite, drain
from measure import BUILT_IN, EXACT, Case, Peer
from pyspark.sql import functions as F

import sparksketch as ss
from sparksketch import functions as SF

SIZES = {"small": 50_000, "large": 8_000_000}
DAYS = "2026-01-01", "2026-01-31"
COLUMNS = {
    "visitor": "IF(rand(1) < 0.1, NULL, abs(xxhash64(int(rand(2) * 2e6))) % 1e12)::long",
    "request": "uuid()",
    "price": "IF(rand(3) < 0.3, NULL, exp(randn(4) + 3))::decimal(20, 4)",
    "url": """IF(rand(5) < 0.05, NULL, concat('https://shop.example.com/catalogue/',
              repeat(md5(string(page)), int(1 + page % 5)), '?page=', page))""",
    "city": "IF(rand(6) < 0.02, NULL, concat('city ', int(pow(rand(7), 3) * 900)))",
    "ts": "timestamp_seconds(1767225600 + id * 30 * 86400 / size)",
}


def generate(spark, folder, size):
    if not (folder / "_SUCCESS").exists():
        rows = spark.range(size, numPartitions=4)
        rows = rows.selectExpr("id", f"{size} AS size", "bigint(exp(rand(0) * 14)) AS page")
        rows = rows.select(*[F.expr(text).alias(name) for name, text in COLUMNS.items()])
        options = {"parquet.writer.version": "v2", "parquet.block.size": 4 << 20}
        rows.write.options(**options).parquet(str(folder), "overwrite")
    return str(folder)


def questions(suite):
    """Yield each name, our work, and the peer's SQL."""
    path, table = suite.path, suite.table
    count = "SELECT {} hll_sketch_estimate(hll_sketch_agg({}, 14)) FROM t {}".format
    for column in ("visitor", "request", "url"):
        yield (
            f"distinct `{column}`",
            partial(ss.count_distinct, path, column),
            count("", column, ""),
        )
    for column in ("price", "url"):
        work = partial(ss.count_distinct, path, column, exact=True)
        yield f"exact distinct `{column}`", work, f"SELECT count(DISTINCT {column}) FROM t"
    report = "SELECT city, count(DISTINCT visitor), sum(price), max(ts) FROM {t} GROUP BY 1"
    yield "report", lambda: ss.sql(report, t=table()), report.format(t="t")
    top = "SELECT url, {} FROM t GROUP BY 1 ORDER BY 2 DESC LIMIT 10".format
    yield "top `url`", partial(ss.top_k, path, "url"), "SELECT approx_top_k(url, 10) FROM t"
    yield "top `url` by price", partial(ss.top_k, path, "url", weight="price"), top("sum(price)")
    yield "heavy hitters", partial(ss.heavy_hitters, path, "url", 0.01), top("count(*)")
    work = partial(ss.frequency, path, "url", ["x"])
    yield "frequency", work, "SELECT count_min_sketch(url, 0.001D, 0.99D, 1) FROM t"
    shuffled = "SELECT * FROM t ORDER BY rand() LIMIT 1000"
    yield "sample", partial(ss.sample, path, 1000), shuffled
    yield "sample by `city`", partial(ss.sample, path, 2, by="city"), shuffled
    yield "sample of visitors", partial(ss.sample, path, 1000, unit="visitor"), shuffled
    halves = "SELECT *, row_number() OVER (ORDER BY rand()) % 2 FROM t"
    yield "split", partial(ss.split, path, {"a": 0.5, "b": 0.5}), halves
    sketches = (f"hll_sketch_agg(string({c})), approx_top_k({c}, 5, 1024)" for c in COLUMNS)
    yield "profile", partial(ss.profile, path), f"SELECT {', '.join(sketches)} FROM t"
    work = lambda: table().select("*", ss.assign("visitor", {"a": 0.5, "b": 0.5}, seed=1))  # noqa: E731
    yield "assign", work, "SELECT *, xxhash64(visitor) % 2 FROM t"
    work = partial(ss.summarize, path, by="city", n=F.count_distinct("url"), total=F.sum("price"))
    yield "summarize", work, "SELECT city, count(DISTINCT url), sum(price) FROM t GROUP BY 1"
    work = partial(ss.aggregate_by, path, "city", users=ss.HyperLogLog().of("visitor"))
    yield "aggregate by", work, "SELECT city, hll_sketch_agg(visitor, 14) FROM t GROUP BY 1"


def aggregate_udfs(suite):
    """Yield each name, our work, and the peer's SQL."""
    aggregates = {
        "hll_agg": (SF.hll_agg("visitor"), "hll_sketch_agg(visitor, 14)"),
        "theta_agg": (SF.theta_agg("visitor"), "theta_sketch_agg(visitor)"),
        "count_min_agg": (SF.count_min_agg("url"), "count_min_sketch(url, 0.001D, 0.99D, 1)"),
        "top_k_agg": (SF.top_k_agg("url"), "approx_top_k(url, 10, 1024)"),
        "reservoir_agg": (SF.reservoir_agg("url", 10), "slice(shuffle(collect_list(url)), 1, 10)"),
    }
    for name, (ours, theirs) in aggregates.items():
        work = lambda ours=ours: suite.table().groupBy("city").agg(ours)  # noqa: E731
        yield f"`{name}`", work, f"SELECT city, {theirs} FROM t GROUP BY 1"


def stored_sketches(suite, folder):
    """Save a sketch of each family for each city and day, and return a suite that reads them."""
    sketches = {
        "h": ss.HyperLogLog().of("visitor"),
        "th": ss.Theta().of("visitor"),
        "c": ss.CountMin(0.01).of("url"),
        "k": ss.TopK(10).of("url"),
        "r": ss.Reservoir(10).of("url"),
    }
    if not (folder / "_SUCCESS").exists():
        by = ["city", F.to_date("ts").alias("day")]
        ss.aggregate_by(suite.path, by, **sketches).write.parquet(str(folder), "overwrite")
    return Suite(suite.spark, str(folder))


def sketch_udfs(suite):
    """Yield each name, our work on stored sketches, and the peer's SQL if Spark has the like."""
    pairs = ("union", "intersection", "difference")
    readers = {
        "hll_estimate": (["h"], "hll_sketch_estimate(h)"),
        "hll_bounds": (["h"], "hll_sketch_estimate(h)"),
        **{
            f"hll_{name}": (["h", "h"], "hll_sketch_estimate(hll_union(h, h))")
            for name in ("intersection", "difference", "jaccard")
        },
        "theta_estimate": (["th"], "theta_sketch_estimate(th)"),
        "theta_bounds": (["th"], "theta_sketch_estimate(th)"),
        **{f"theta_{name}": (["th", "th"], f"theta_{name}(th, th)") for name in pairs},
        "count_min_estimate": (["c", F.lit("x")], None),
        "top_k_items": (["k"], None),
        "reservoir_items": (["r"], None),
    }
    for name, (columns, theirs) in readers.items():
        work = lambda ours=getattr(SF, name)(*columns): suite.table().select(ours)  # noqa: E731,B008
        yield f"`{name}`", work, theirs and f"SELECT {theirs} FROM t"
    merged = "SELECT city, hll_union_agg(h) FROM t GROUP BY 1"
    yield "`merge_agg`", lambda: suite.table().groupBy("city").agg(SF.merge_agg("h")), merged


def commands(path, folder):
    """Yield whole processes. A job is its command, run by `spark-submit`."""
    store, output = f"{folder}/store", ["--output", f"{folder}/output", "--overwrite"]
    kept = ["--time", "ts", "--by", "city", "--distinct", "visitor", "--overlap", "visitor"]
    arguments = {
        "sql": ["SELECT count(DISTINCT url) FROM t", "--view", f"t={path}"],
        "distinct": [path, "--column", "url"],
        "top": [path, "--column", "url"],
        "frequency": [path, "--column", "url", "--item", "x"],
        "sample": [path, "-n", "1000", *output],
        "split": [path, "--share", "a=0.5,b=0.5", *output],
        "profile": [path],
        "rollup": [path, "--store", store, *kept, "--rebuild", *DAYS],
        "query": [store, "--distinct", "visitor", "--by", "city"],
        "retention": [store, "--column", "visitor"],
        "seal": [store, "--end", DAYS[0]],
        "forget": [store, "--where", "city = 'city 1'", "--yes"],
    }
    submit = os.path.join(os.path.dirname(sys.executable), "spark-submit")
    shutil.rmtree(folder, ignore_errors=True)
    for name, given in arguments.items():
        yield f"command: {name}", [sys.executable, "-m", "sparksketch", name, *given]
    shutil.rmtree(folder, ignore_errors=True)
    for name, given in arguments.items():
        yield (
            f"job: {name}",
            [submit, f"jobs/{name.replace('profile', 'profile_table')}.py", *given],
        )


def wide_cases(spark, data):
    variables = os.environ | {"PYSPARK_PYTHON": sys.executable}
    run = partial(subprocess.run, env=variables, check=True, capture_output=True)
    for label, size in SIZES.items():
        suite = Suite(spark, generate(spark, data / f"wide-{label}", size))
        stored = stored_sketches(suite, data / f"wide-sketches-{label}")
        for source, cases in ((suite, questions), (suite, aggregate_udfs), (stored, sketch_udfs)):
            for name, work, text in cases(source):
                kind = BUILT_IN if re.search("sketch|approx|theta|hll", text or "") else EXACT
                peers = [Peer(kind, source.sql(text, finish=drain))] if text else []
                yield Case(f"{label}: {name}", lambda work=work: drain(work()), peers)
        for name, command in commands(suite.path, str(data / f"wide-store-{label}")):
            yield Case(f"{label}: {name}", partial(run, command))
