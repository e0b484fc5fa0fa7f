"""The headline work through `ss.sql` on 400 million rows, beside DuckDB's approximate forms."""

import shutil
from functools import partial
from pathlib import Path

from cases import Suite
from comet import comet_session
from measure import COMET, Case, Peer
from queries import QUERIES, spelled

import sparksketch as ss

COPIES = 10
COUNTS = {
    "distinct long": "SELECT D[user_id] FROM t",
    "distinct string": "SELECT D[session] FROM t",
    "distinct skewed string": "SELECT D[product] FROM t",
    "by 200 groups": "SELECT country, D[user_id] FROM t GROUP BY 1",
    **{name: QUERIES[name] for name in ("beside sums", "funnel", "like", "union")},
}
# Each has our text, and DuckDB's.
WORK = {
    **{
        name: (spelled(text, r"count(DISTINCT \1)"), spelled(text, r"approx_count_distinct(\1)"))
        for name, text in COUNTS.items()
    },
    "top 100": (
        "SELECT product, count(*) FROM t GROUP BY 1 ORDER BY 2 DESC LIMIT 100",
        "SELECT approx_top_k(product, 100) FROM t",
    ),
    "sample 1,000": (
        "SELECT * FROM t ORDER BY rand() LIMIT 1000",
        "SELECT * FROM t USING SAMPLE reservoir(1000 ROWS)",
    ),
}


def repeated(path):
    """Make a table with ten hard links to each of a table's files."""
    folder = Path(f"{path}-{COPIES}-times")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for file in Path(path).glob("*.parquet"):
        for copy in range(COPIES):
            (folder / f"{copy}-{file.name}").hardlink_to(file)
    return str(folder)


def speed_cases(spark, path, comet=None):
    suite = Suite(spark, repeated(path))

    def ours(text):
        suite.table().createOrReplaceTempView("t")
        return ss.sql(text).collect()

    for name, (text, theirs) in WORK.items():
        peers = [suite.duckdb(theirs)]
        if comet:  # with Spark's approximate count where there is one
            in_spark = theirs if name in COUNTS else text
            peers.append(Peer(COMET, partial(comet, suite.path, in_spark)))
        yield Case(name, partial(ours, text), peers)


def beside_comet(spark, path, settings):
    with comet_session(settings) as comet:
        comet(path, "SELECT max(user_id) FROM t")  # so that it has started before ours is timed
        yield from speed_cases(spark, path, comet)
