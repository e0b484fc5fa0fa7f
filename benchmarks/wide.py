"""Every question, UDF and command on an awkward table, small and large.

It has nulls, UUIDs, decimals and long URLs, in version 2 pages and small row groups.
"""

import os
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
    """Yield each name, our work, and the peer's name and SQL."""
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

    def by_city(aggregate):
        return lambda: table().groupBy("city").agg(aggregate)

    yield "`hll_agg`", by_city(SF.hll_agg("visitor")), count("city,", "visitor", "GROUP BY 1")
    peer = "SELECT city, approx_top_k(url, 10, 1024) FROM t GROUP BY 1"
    yield "`top_k_agg`", by_city(SF.top_k_agg("url")), peer


def commands(path, folder):
    """Yield whole processes. A job is its command, run by `spark-submit`."""
    command = [sys.executable, "-m", "sparksketch"]
    yield "command: distinct", [*command, "distinct", path, "--column", "url"]
    yield "command: profile", [*command, "profile", path]
    rollup = ["--time", "ts", "--by", "city", "--distinct", "visitor", "--rebuild", *DAYS]
    yield "command: rollup", [*command, "rollup", path, "--store", folder, *rollup]
    yield "command: query", [*command, "query", folder, "--distinct", "visitor", "--by", "city"]
    submit = os.path.join(os.path.dirname(sys.executable), "spark-submit")
    yield "job: top", [submit, "jobs/top.py", path, "--column", "url"]


def wide_cases(spark, data):
    variables = os.environ | {"PYSPARK_PYTHON": sys.executable}
    run = partial(subprocess.run, env=variables, check=True, capture_output=True)
    for label, size in SIZES.items():
        suite = Suite(spark, generate(spark, data / f"wide-{label}", size))
        for name, work, text in questions(suite):
            is_sketch = "sketch" in text or "approx" in text
            peer = Peer(BUILT_IN if is_sketch else EXACT, suite.sql(text, finish=drain))
            yield Case(f"{label}: {name}", lambda work=work: drain(work()), [peer])
        for name, command in commands(suite.path, str(data / f"wide-store-{label}")):
            yield Case(f"{label}: {name}", partial(run, command))
