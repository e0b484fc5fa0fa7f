"""Comments must end where Spark's own parser ends them."""

import random

from pyspark.errors import ParseException

from sparksketch.catalyst.lexing import without_comments

PIECES = [
    *("/*", "/*", "*/", "*/", "/*/", "*/*/", "/*+", "--", "\\\n", "\n", "\n", "\r", " ", "'"),
    *(", 2 b ", ", '/*' c ", ", '\\'--' d ", ", r'\\' e ", ", 3 `--*/` ", ', "*/" f '),
]


def test_spark_finds_the_same_columns_and_no_comment_is_left(spark):
    rng, compared = random.Random(1), 0
    for _ in range(600):
        text = "SELECT 1 a " + "".join(rng.choices(PIECES, k=rng.randint(2, 7)))
        try:
            columns = spark.sql(text).columns
        except ParseException:
            continue
        bare = without_comments(text)
        assert spark.sql(bare).columns == columns, text
        assert bare.count(",") == len(columns) - 1, text
        compared += bare != text.rstrip()
    assert compared > 50
