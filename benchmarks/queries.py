"""Everyday queries through `ss.sql`, beside the same text with Spark's sketch and DuckDB's."""

import re

from cases import Suite, drain
from measure import BUILT_IN, EXACT, Case, Peer
from pyspark.sql import functions as F

import sparksketch as ss

# D[x] is a distinct count of x.
QUERIES = {
    "beside sums": "SELECT country, D[user_id], count(*), sum(amount) FROM t GROUP BY 1",
    "funnel": """SELECT country, D[user_id], D[CASE WHEN amount > 20 THEN user_id END],
                 D[CASE WHEN amount > 100 THEN user_id END] FROM t GROUP BY 1""",
    "month": "SELECT date_trunc('month', ts), D[user_id] FROM t GROUP BY 1",
    "like": "SELECT D[user_id] FROM t WHERE product LIKE 'product-1%'",
    "lower": "SELECT D[lower(session)] FROM t",
    "join": "SELECT region, D[user_id] FROM t JOIN shops USING (shop) GROUP BY 1",
    "rollup": "SELECT country, D[user_id] FROM t GROUP BY ROLLUP(country)",
    "union": """SELECT D[user_id] FROM (SELECT user_id FROM t WHERE amount > 50
                UNION ALL SELECT user_id FROM t WHERE country = 'c2')""",
    "a function left to Spark": """SELECT regexp_extract(country, '(.)$', 1), D[user_id]
                                   FROM t GROUP BY 1""",
    "off the scan": "SELECT D[hash(user_id)] FROM t",
}
SHOPS = "SELECT CAST(id AS int) AS shop, concat('r', id % 50) AS region FROM range(100000) s(id)"


def spelled(text, count):
    return re.sub(r"D\[(.*?)\]", count, text)


def sql_cases(spark, path, data):
    suite, shops = Suite(spark, path), data / "shops"
    spark.sql(SHOPS).write.parquet(str(shops), "ignore")
    spark.read.parquet(str(shops)).createOrReplaceTempView("shops")
    suite.duck.sql(f"CREATE VIEW shops AS FROM '{shops}/*.parquet'")

    def ours(text, finish=lambda frame: frame.collect(), **options):
        def work():
            suite.table().createOrReplaceTempView("t")
            return finish(ss.sql(text, **options))

        return work

    def direct_call():
        sums = {"rows": F.count("*"), "revenue": F.sum("amount")}
        ss.summarize(path, "country", users=ss.HyperLogLog().of("user_id"), **sums).collect()

    for name, text in QUERIES.items():
        exact = spelled(text, r"count(DISTINCT \1)")
        sketched = spelled(text, r"hll_sketch_estimate(hll_sketch_agg(\1, 14))")
        peers = [
            Peer(BUILT_IN, suite.sql(sketched, tuned=True)),
            suite.duckdb(spelled(text, r"approx_count_distinct(\1)")),
        ]
        if name == "beside sums":
            peers += [
                spark_sql := Peer(EXACT, suite.sql(exact)),
                Peer("`ss.summarize`", direct_call),
            ]
            yield Case(f"{name}, exact", ours(exact, exact=True), [spark_sql])
        yield Case(name, ours(exact), peers)
    for name, column in (("top 100 `product`", "product"), ("top 100, every key unique", "amount")):
        text = f"SELECT {column}, count(*) FROM t GROUP BY 1 ORDER BY 2 DESC LIMIT 100"
        yield Case(name, ours(text), [Peer(EXACT, suite.sql(text))])
    text = "SELECT * FROM t ORDER BY rand() LIMIT 1000"
    yield Case("sample 1,000", ours(text, drain), [Peer(EXACT, suite.sql(text, finish=drain))])
