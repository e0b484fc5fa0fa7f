"""Queries that show a count or decide by it, for the rewrite of plans and that of text."""

import numpy as np
from helpers import write

COUNTS = "SELECT g, count(*) c, count(DISTINCT u) n FROM visits GROUP BY g"
PRESENTING = [
    *("n", "CAST(n AS double)", "CAST(n AS decimal(20, 0))", "coalesce(n, 0)", "nvl(n, 0)"),
    *("round(n / 7, 1)", "2 * n", "floor(n * 0.5)", "bround(n, -1)", "ceil(n / 3)"),
]
DECIDING = [
    *("n >= 2000", "n = 2000", "n NOT BETWEEN 2000 AND 2000", "n IN (1999, 2000)", "boolean(n)"),
    *("2000 - n", "n + 1", "n / c", "9 / n", "n * c", "n % 2", "abs(n)", "nullif(n, 2000)"),
    *("CASE WHEN n > 1990 THEN 1 END", "IF(g > 1, n, 0)", "int(n)", "coalesce(n, c)", "struct(n)"),
    *(
        "rank() OVER (ORDER BY n)",
        "n / lag(n) OVER (ORDER BY g)",
        "sum(n) OVER ()",
        "round(c, 1) * n",
    ),
]


def make_visits(spark, tmp_path_factory):
    """Eight groups of about 2,000 users, which share none. Nearly all of the users have bought."""
    users = np.concatenate([g * 10_000 + np.arange(1990 + 3 * g) for g in range(8)]).repeat(2)
    columns = {"g": users // 10_000, "h": users % 2, "u": users, "bought": users % 400 > 0}
    path = write(tmp_path_factory.mktemp("visits") / "a", **columns, page=users * 7 % 10**6)
    spark.read.parquet(path).createOrReplaceTempView("visits")


def random_query(rng):
    """A query whose first column tells its rows apart, and the columns that may be estimates."""
    counted = rng.sample(["u", "page", "IF(bought, u, NULL)", "u, h"], 2)
    rollup = rng.random() < 0.2
    inner = f"""SELECT ifnull(k, -1) g, count(*) c, count(DISTINCT {counted[0]}) n,
                count(DISTINCT {counted[1]}) m FROM (SELECT g AS k, u, h, page, bought FROM visits)
                GROUP BY {"ROLLUP(k)" if rollup else "k"}"""
    uses = [rng.choice(rng.choice([PRESENTING, PRESENTING, DECIDING])) for _ in range(2)]
    items = ", ".join(f"{use} AS x{i}" for i, use in enumerate(uses))
    ending = rng.choice(
        [
            *["", "", "WHERE c > 3990", "ORDER BY n", "ORDER BY g LIMIT 5"],
            *[
                "WHERE n >= 2000",
                "WHERE m < 2000",
                "ORDER BY n, g LIMIT 4",
                "JOIN range(2003) ON id = n",
            ],
        ]
    )
    shown = {f"x{i}" for i, use in enumerate(uses) if use in PRESENTING}
    return f"SELECT g, m, {items} FROM ({inner}) {ending}", {"m", *shown}
