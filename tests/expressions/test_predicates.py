"""Predicates that are read with no JVM, against Spark."""

import datetime

import numpy as np
import pyarrow as pa
import pytest

from sparksketch.arrow.buffers import true_mask
from sparksketch.errors import Unscannable
from sparksketch.expressions.predicates import parse_predicate
from sparksketch.expressions.tree import Field, evaluate

DAY = datetime.date(2026, 1, 5)
COLUMNS = {
    "n": pa.array([1, -2, None, 3], pa.int32()),
    "s": pa.array(["a", "é -- b", "", None]),
    "x": pa.array([0.5, None, -1.0, 2.0]),
    "date": pa.array([DAY, None, DAY.replace(day=9), DAY]),
    "a `b": pa.array([True, False, None, True]),
}


def parsed(text):
    return parse_predicate(text, lambda name: (Field(name), COLUMNS[name].type))


def test_it_keeps_the_rows_that_spark_does(spark):
    kinds = "i long, n int, s string, x double, date date, `a ``b` boolean"
    frame = spark.createDataFrame(
        zip(range(4), *(c.to_pylist() for c in COLUMNS.values()), strict=True), kinds
    )
    for text in (
        "n = -2 OR s <> 'a' AND NOT (x >= 2)",
        "NOT n IS NULL and (s IN ('', 'é -- b') or s is null)",
        "n NOT BETWEEN 1 AND 2 OR x BETWEEN -1.5 AND 0",
        "n NOT IN (1, 3) OR n <=> 3",
        "date == DATE'2026-01-05' AND `a ``b` != false OR date > '2026-01-08'",
        " OR ".join(["n IS NOT NULL"] * 300),
    ):
        found = np.flatnonzero(true_mask(evaluate(parsed(text), COLUMNS, 4))).tolist()
        assert found == sorted(row.i for row in frame.where(text).collect()), text


@pytest.mark.parametrize(
    "text",
    [
        *(
            "n = '1'",
            "n = 1.5",
            "s = 1",
            "n = 1L",
            "1 = n",
            "n = n",
            "n IN ()",
            "t.n = 1",
            "n = 1 x",
        ),
        *("s = 'a''b'", "s = 'a' 'b'", 's = "a"', r"s = 'a\n'", "s = '${v}'", "n = 1; n = 2", ""),
        *("n IS TRUE", "n = 1 IS NULL", "n IN (SELECT 1)", "date = '2026-1-5'", "n = 1" + "0" * 30),
        *(
            "n BETWEEN SYMMETRIC 2 AND 1",
            "n = NULL",
            "n IN (1,)",
            "n BETWEEN 1 2",
            "n ISNULL",
            "n NOT NULL",
            "n NOT IS NULL",
            "n = 1 -- '",
            "(" * 5000 + "n = 1" + ")" * 5000,
        ),
    ],
    ids=lambda text: text[:30],
)
def test_anything_else_is_left_to_spark(text):
    with pytest.raises(Unscannable):
        parsed(text)
