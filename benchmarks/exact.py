"""Exact distinct counts through `ss.sql`, beside Spark's and DuckDB's."""

from functools import partial

from cases import Suite, drain
from measure import DUCKDB, EXACT, Case, Peer
from speed import COPIES, repeated

import sparksketch as ss

QUERIES = {
    "exact, of a long": "SELECT count(DISTINCT user_id) FROM t",
    "exact, of a string": "SELECT count(DISTINCT session) FROM t",
    "exact, by 200 skewed groups": "SELECT country, count(DISTINCT user_id) FROM t GROUP BY 1",
    "exact, of few values": "SELECT count(DISTINCT country) FROM t",
}
TINY_GROUPS = "SELECT user_id, count(DISTINCT shop) FROM t GROUP BY 1"
# Each copy of the table gets users of its own, which makes 100 million values.
TEN_TIMES = " UNION ALL ".join(
    f"SELECT user_id + {n * 10**7} AS user_id FROM parquet.`FOLDER/{n}-*`" for n in range(COPIES)
)


def exact_cases(spark, path):
    suite = Suite(spark, path)

    def ours(text, finish=lambda frame: frame.collect(), exact=True):
        suite.table().createOrReplaceTempView("t")
        return finish(ss.sql(text, exact=exact))

    def agrees(duckdb, rows):
        assert sorted(map(tuple, rows)) == sorted(duckdb.work())

    for name, text in QUERIES.items():
        duckdb = suite.duckdb(text)
        peers = [Peer(EXACT, suite.sql(text)), duckdb]
        if name == "exact, of a long":
            approximate = suite.sql("SELECT approx_count_distinct(user_id) FROM t")
            peers.append(Peer("`approx_count_distinct`", approximate))
        yield Case(name, partial(ours, text), peers, check=partial(agrees, duckdb))

    # Each side keeps its 10 million rows, and converts none to Python.
    in_duckdb = suite.duckdb(f"CREATE OR REPLACE TEMP TABLE kept AS {TINY_GROUPS}; SELECT 1")
    peers = [Peer(EXACT, suite.sql(TINY_GROUPS, finish=drain)), Peer(DUCKDB, in_duckdb.work)]
    yield Case("exact, in 10 million tiny groups", partial(ours, TINY_GROUPS, drain), peers)
    yield Case("estimates in those groups", partial(ours, TINY_GROUPS, drain, exact=False), peers)

    once = Peer("40 million rows", partial(ours, QUERIES["exact, of a long"]))
    text = f"SELECT count(DISTINCT user_id) FROM ({TEN_TIMES})".replace("FOLDER", repeated(path))
    yield Case("exact, 400 M rows and 100 M values", partial(ours, text), [once])
