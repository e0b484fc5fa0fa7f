"""Queries in the shapes of analytics pipelines, over 40 million events and 10 million users.

Each is timed as it is through `spark.sql` and `ss.sql`, and must give Spark's answer.
"""

import logging
import re
import statistics
from contextlib import contextmanager
from functools import partial

from measure import EXACT, Case, Peer
from queries import SHOPS

import sparksketch as ss

TABLES = {
    "users": """SELECT id AS user_id, concat('plan ', abs(xxhash64(id)) % 5) AS plan,
        date_add(DATE'2024-01-01', int(abs(xxhash64(id, 1)) % 800)) AS joined,
        abs(xxhash64(id, 2)) % 50 = 0 AS is_staff, concat(md5(string(id)), '@example.com') AS email
        FROM range(10000000)""",
    "shops": SHOPS,
    "calendar": "SELECT date_add(DATE'2026-01-01', int(id)) AS day FROM range(100)",
    "clicks": """SELECT abs(xxhash64(id)) % 2000000 AS user_id,
        concat('https://example.com/', abs(xxhash64(id, 1)) % 20, '/item?id=', id) AS url,
        to_json(named_struct('id', id, 'app', named_struct('os', concat('os ', id % 7)))) AS payload
        FROM range(10000000)""",
}
USERS, DAY = "count(DISTINCT user_id)", "to_date(ts)"
ROLLING = f"{DAY} BETWEEN day - 6 AND day"
PER_COUNTRY = "OVER (PARTITION BY country ORDER BY count(*) DESC, product)"
QUERIES = {
    "sessions by plan": """SELECT plan, count(DISTINCT session) FROM t JOIN users USING (user_id)
        GROUP BY 1""",
    "rolling 7-day users": f"SELECT day, {USERS} FROM calendar JOIN t ON {ROLLING} GROUP BY 1",
    "users by local day": f"""SELECT to_date(from_utc_timestamp(ts, 'America/New_York')), {USERS}
        FROM t GROUP BY 1""",
    "over `SELECT DISTINCT`": f"""SELECT country, {USERS}
        FROM (SELECT DISTINCT country, user_id, {DAY} FROM t) GROUP BY 1""",
    "under `RLIKE`": f"SELECT {USERS} FROM t WHERE session RLIKE '^s-0[0-4].*7$'",
    "top 3 of each country": f"""SELECT * FROM (SELECT country, product, count(*),
        row_number() {PER_COUNTRY} AS place FROM t GROUP BY 1, 2) WHERE place <= 3""",
    "cohorts": f"""SELECT trunc(joined, 'month'), date_trunc('month', ts), {USERS}
        FROM t JOIN users USING (user_id) GROUP BY 1, 2""",
    "without staff": f"""SELECT {DAY}, {USERS} FROM t
        WHERE user_id NOT IN (SELECT user_id FROM users WHERE is_staff) GROUP BY 1""",
    "of one plan": f"""SELECT country, {USERS}, sum(pid) FROM t WHERE EXISTS
        (SELECT 1 FROM users u WHERE u.user_id = t.user_id AND plan = 'plan 1') GROUP BY 1""",
    "two dimensions": f"""SELECT region, plan, {USERS}, count(*) FROM t
        LEFT JOIN users USING (user_id) JOIN shops USING (shop) GROUP BY 1, 2""",
    "of big spenders": """SELECT country, count(DISTINCT product) FROM t
        WHERE user_id IN (SELECT user_id FROM t WHERE amount > 200) GROUP BY 1""",
    "retained": """SELECT count(*) FROM (SELECT user_id FROM t WHERE ts < '2026-01-08'
        INTERSECT SELECT user_id FROM t WHERE ts >= '2026-04-01')""",
    "churned": """SELECT count(*) FROM (SELECT user_id FROM t WHERE ts < '2026-01-08'
        EXCEPT SELECT user_id FROM t WHERE ts >= '2026-04-01')""",
    "trailing periods": f"""SELECT days, {USERS} FROM t CROSS JOIN (VALUES 1, 7, 28) p(days)
        WHERE {DAY} > DATE'2026-04-10' - days GROUP BY 1""",
    "size of a set": """SELECT region, size(collect_set(pid)) FROM t
        JOIN shops USING (shop) GROUP BY 1""",
    "popular products": "SELECT product, count(*) FROM t GROUP BY 1 HAVING count(*) > 5000",
    "conversion": f"""SELECT country, count(DISTINCT IF(amount > 100, user_id, NULL)) / {USERS}
        FROM t GROUP BY 1""",
    "duplicates": f"SELECT count(*) - {USERS} FROM t",
    "shops of each user": """SELECT n, count(*) FROM
        (SELECT user_id, count(DISTINCT shop) AS n FROM t GROUP BY 1) GROUP BY 1""",
    "week on week": f"""SELECT week, n - lag(n) OVER (ORDER BY week) FROM
        (SELECT date_trunc('week', ts) AS week, {USERS} AS n FROM t GROUP BY 1)""",
    "subtotals": f"""SELECT country, month(ts), {USERS} FROM t WHERE amount > 50
        GROUP BY ROLLUP(1, 2)""",
    "busiest shops": f"SELECT shop, {USERS} FROM t GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 20",
    "users by section": f"""SELECT regexp_extract(url, 'com/([^/]+)/', 1), {USERS}
        FROM clicks GROUP BY 1""",
    "pages without queries": "SELECT count(DISTINCT regexp_replace(url, '[?].*', '')) FROM clicks",
    "users by a JSON field": f"""SELECT get_json_object(payload, '$.app.os'), {USERS}
        FROM clicks GROUP BY 1""",
    "every key unique": "SELECT amount, count(*) FROM t GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10",
    "hashed users": "SELECT count(DISTINCT md5(string(user_id))) FROM clicks",
    "new users by day": f"""SELECT first, {USERS} FROM
        (SELECT user_id, min({DAY}) AS first FROM t GROUP BY 1) GROUP BY 1""",
    "latest visits": f"""SELECT country, {USERS} FROM (SELECT *, row_number() OVER
        (PARTITION BY user_id ORDER BY ts DESC, session) AS n FROM t WHERE amount > 50)
        WHERE n = 1 GROUP BY 1""",
    "daily and weekly users": f"""SELECT day, count(DISTINCT IF({DAY} = day, user_id, NULL)),
        {USERS} FROM t RIGHT JOIN calendar ON amount > 100
        AND {DAY} BETWEEN dateadd(DAY, -6, day) AND day GROUP BY 1""",
    "a calendar with empty days": f"""SELECT day, {USERS} FROM calendar
        LEFT JOIN t ON {DAY} = day AND amount > 100 GROUP BY 1""",
}


def require_close(ours, theirs):
    """Estimates may be five standard errors off. All else must be Spark's."""
    assert len(ours) == len(theirs)
    for one, other in zip(ours, theirs, strict=True):
        for name, value in other.items():
            error = 0.04 * value if one.get(f"{name}_lower") != one.get(f"{name}_upper") else 0
            assert abs(one[name] - value) <= error if error else one[name] == value, (one, other)


def production_cases(spark, path, data):
    spark.read.parquet(path).createOrReplaceTempView("t")
    for name, text in TABLES.items():
        spark.sql(text).write.parquet(str(data / name), "ignore")
        spark.read.parquet(str(data / name)).createOrReplaceTempView(name)

    def in_order(frame):
        names = [c for c in frame.columns if not c.endswith(("_lower", "_upper"))]
        return sorted(
            (row.asDict() for row in frame.collect()), key=lambda row: [str(row[n]) for n in names]
        )

    def ours(text):
        with routes() as seen:
            return in_order(ss.sql(text, with_bounds=True)), seen

    def compared(found, theirs):
        require_close(found[0], theirs)
        return {"route": "scan" if found[1] == {"scan"} else "Spark"}

    for name, text in QUERIES.items():
        peer = Peer(EXACT, lambda text=text: in_order(spark.sql(text)))
        yield Case(name, partial(ours, text), [peer], compare=compared)


@contextmanager
def routes():
    """Yield a set that gets the route of each question, and "Spark" for a part left to it."""
    seen, logger, handler = set(), logging.getLogger("sparksketch"), logging.Handler()
    pattern = r"^(\w+) route: (?!it merges)|not rewritten"
    handler.emit = lambda record: seen.update(
        r or "Spark" for r in re.findall(pattern, record.getMessage())
    )
    logging.disable(logging.NOTSET)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield seen
    finally:
        logger.removeHandler(handler)
        logging.disable()


def summary(results):
    ratios = [result["peers"][0]["ratio"] for result in results]
    scanned = sum(result["route"] == "scan" for result in results)
    return (
        f"{scanned} of {len(results)} run on the scan. The geometric mean is "
        f"{statistics.geometric_mean(ratios):.1f}×, and the worst is {min(ratios):.2f}×."
    )
