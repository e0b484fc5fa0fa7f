"""Every function of the scan against Spark's own, over awkward values, in this process."""

import datetime
import random
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from helpers import OLD_SPARK, write
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparksketch.arrow.buffers import decoded
from sparksketch.engine.scan_plan import plan_scan
from sparksketch.errors import Unscannable
from sparksketch.expressions import letter_case, patterns
from sparksketch.expressions.functions import FUNCTIONS
from sparksketch.expressions.tree import Call, parts_of
from sparksketch.parquet.opening import read_chunks
from sparksketch.sources.source import FrameSource
from sparksketch.spark.columns import top_level
from sparksketch.spark.errors import SPARK_ERRORS
from sparksketch.spark.results import collect_arrow

pytestmark = pytest.mark.classic

NAN, INF = float("nan"), float("inf")
CHANGES = ["2026-03-08T07", "2026-11-01T06", "2026-04-04T15", "2026-10-03T15:30", "1969-12-31T23"]
CHANGES += ["2026-09-26T14"]
CHANGES += ["2020-12-31T23", "2021-01-03T23", "2024-02-29T12", "2400-03-12T07", "1905-07-01T00"]
MOMENTS = np.add.outer(np.array(CHANGES, "M8[us]"), [-3_600_000_001, -1, 0, 1_799_999_999]).ravel()
TEXTS = [
    "",
    " ",
    "a",
    " a b ",
    "\tA_b%\n",
    "Straße",
    "İstanbul ı",
    "ΟΔΟΣ ΣΑΣ, Σ",
    "é😀日本語",
    "a\\b",
]
TEXTS += ["ÀÉÎ Привет Việt", "a string that is longer than thirty-two bytes, twice or nearly so"]
ITEM = pa.struct([("x", pa.int32()), ("y", pa.string())])
COLUMNS = {
    "b": (pa.bool_(), [True, False]),
    "y": (pa.int8(), [-128, -1, 0, 3, 127]),
    "n": (pa.int32(), [-7, -2, -1, 0, 1, 2, 3, 40]),
    "i": (pa.int32(), [-(2**31), -5, -1, 0, 7, 2**31 - 1]),
    "l": (pa.int64(), [-(2**63), -9, -1, 0, 2**53 + 1, 2**63 - 1]),
    "e": (pa.int64(), (MOMENTS.astype(np.int64) // 10**6).tolist()),
    "f": (pa.float32(), [NAN, -0.0, 0.0, 0.1, -2.5, INF]),
    "d": (pa.float64(), [NAN, -0.0, 0.0, 0.1, -2.5, 7, 1e300, -INF]),
    "r": (pa.float64(), [-2.5, -0.2, 0.0, 0.49999999999999994, 19.99, 1234.5]),
    "m": (pa.decimal128(9, 2), map(Decimal, ["19.99", "0", "-0.05", "0.10", "9999999.99", "-7"])),
    "w": (
        pa.decimal128(38, 18),
        map(Decimal, ["0.1", "-3", "1E-18", "12345678.123456789012345678"]),
    ),
    "s": (pa.string(), TEXTS),
    "c": (pa.string(), ["de", "FR", "", "12", "x-y", " us"]),
    "t": (pa.date32(), [*MOMENTS.astype("M8[D]").tolist(), datetime.date(9999, 12, 31)]),
    "z": (pa.timestamp("us", "UTC"), MOMENTS.astype(np.int64).tolist()),
    "ntz": (pa.timestamp("us"), MOMENTS.astype(np.int64).tolist()),
    "a": (pa.list_(pa.int32()), [[], [None], [1, 2, 3], [3, None, 1]]),
    "g": (pa.list_(ITEM), [[], [None, {"x": 1, "y": "a"}], [{"x": None, "y": "b"}]]),
    "k": (pa.map_(pa.string(), pa.int32()), [[], [("de", 1)], [("", None), ("FR", 2), ("de", 3)]]),
}
COLUMNS = {name: (kind, list(values)) for name, (kind, values) in COLUMNS.items()}

# Those that have kernels, and that never fail.
LOGIC = [
    *("b AND n > 0", "NOT b OR d <=> f", "isnan(f)", "s IS NULL", "c IN ('de', NULL)", "d >= f"),
    *("d > 0", "d <= 0", "f < 7", "7 <= d", "d = 0", "d < double('NaN')", "double('NaN') <= d"),
    *("IF(b, s, c)", "CASE WHEN n > 1 THEN 'x' WHEN b THEN NULL WHEN d < 1 THEN 'x' ELSE '' END"),
    *("CASE WHEN b THEN d WHEN n <= 0 THEN 1 END", "IF(c = 'de', a, NULL)", "IF(b, 1.5, m)"),
    *("coalesce(c, s, 'none')", "nvl(d, f)", "nullif(c, '')", "nullif(d, 0)", "coalesce(t, z)"),
    # A branch that is not taken must not raise.
    *("IF(n = 0, 0, 10 / n)", "n <> 0 AND 10 div n > 1", "n = 0 OR 10 % n = 0"),
    "CASE WHEN i > 99 THEN 0 WHEN i < -99 THEN 1 WHEN i * 2 > 0 THEN -i ELSE i - 1 END",
    "coalesce(IF(n = 0, 1, NULL), 7 / n)",
]
NUMBERS = [
    *("n + y", "n - 3", "n * e", "d + f", "f * f", "d - r", "f / 3", "n / 4", "n % 3", "d % 2"),
    *("l % -1", "i div -2", "pmod(n, 3)", "pmod(e, -7)", "-d", "abs(f)", "-n", "abs(m)", "-w"),
    *("m + n", "m * 1.1", "m - w", "m * w", "w * w", "w / 7", "m / 3", "m % 0.3", "w div 0.7"),
    *(
        "try_divide(m, w)",
        "try_divide(w, m)",
        "try_divide(d, r)",
        "floor(r)",
        "ceil(r)",
        "floor(m)",
    ),
    *(
        "ceil(w)",
        "m = 19.99D",
        "w > 0.1D",
        "double(w)",
        "double(m)",
        "int(r)",
        "bigint(w)",
        "int(b)",
    ),
    *(
        "CAST(w AS decimal(12, 1))",
        "CAST(n AS decimal(3, 1))",
        "tinyint(n)",
        "float(d)",
        "double(l)",
    ),
    *(
        "round(r)",
        "round(r, -1)",
        "round(e / 1000, 2)",
        "round(m, 1)",
        "round(w, -2)",
        "round(e, -3)",
    ),
    *(
        "round(IF(d = 1E300, 0, d), 1)",
        "round(id / 200, 2)",
        "round(id * 1.015D, 2)",
        "round(n, 2)",
    ),
    *("string(l)", "string(y)", "xxhash64(7L, s, n, b, y, t, z, l)", "xxhash64(c)"),
]
TEXT = [
    *(
        "s LIKE 'a%'",
        "s LIKE '%e'",
        "concat(s, '0123456789abcdef', s) LIKE 'a0123456789abcdefa%'",
        "concat(s, '0123456789abcdef', s) LIKE '%0123456789abcdefa'",
        "s LIKE '% %'",
        "s LIKE 'a%o'",
        "s LIKE '_'",
        "s LIKE '%\\\\_b_%'",
    ),
    *(
        "s LIKE 'é_日%'",
        "s LIKE '%!%_' ESCAPE '!'",
        "s LIKE '_.%'",
        "s ILIKE 'straß%'",
        "contains(s, '')",
    ),
    *(
        "lower(s)",
        "upper(s)",
        "upper(c)",
        "trim(s)",
        "ltrim(s)",
        "rtrim(s)",
        "length(s)",
        "length(c)",
    ),
    *(
        "substring(s, 2, 3)",
        "substring(s, 0, 1)",
        "substring(s, -2)",
        "substring(s, n, y)",
        "left(c, 1)",
    ),
    *("right(s, 2)", "substring(c, i, n)", "substring(c, n, i)", "concat(s, '-', c)", "c || n"),
    *("split(s, ' ')", "split(s, '[,]')[0]", "split(c, '\\\\-')", "substring_index(s, ' ', n)"),
    *("split_part(s, ' ', 2)", "split_part(c, '-', nullif(n, 0))", "substring_index(c, '-', -1)"),
    *("concat_ws('é', c, s, n)", "concat_ws(c, s, 'x')", "concat_ws('-', nvl(c, ''), 'x')"),
]
NESTED = [
    *("k['de']", "element_at(k, c)", "get(a, n)", "try_element_at(a, nullif(n, 0))", "get(g, 1).y"),
    *(
        "g.x",
        "size(a)",
        "size(k)",
        "array_contains(a, 3)",
        "array_contains(a, n)",
        "struct(c, n, 1)",
    ),
    *("IF(size(a) > 1, a[1], 0)", "IF(size(a) > 0, element_at(a, -1), 0)"),
]
TIMES = [
    "from_utc_timestamp(z, 'Australia/Lord_Howe')",
    "to_utc_timestamp(z, 'America/New_York')",
    "to_utc_timestamp(z, 'PST')",
    "convert_timezone('America/New_York', '+05:30', ntz)",
    *(f"date_trunc('{unit}', z)" for unit in ("second", "minute", "hour", "dd", "week", "MM")),
    *("date_trunc('quarter', ntz)", "date_trunc('year', t)", "trunc(t, 'week')", "trunc(z, 'mon')"),
    *(f"{name}(z)" for name in ("year", "quarter", "month", "day", "hour", "minute", "second")),
    *(f"{name}(t)" for name in ("weekofyear", "dayofyear", "dayofweek", "weekday", "timestamp")),
    *("hour(ntz)", "to_date(ntz)", "date_add(t, n)", "date_sub(z, 40)", "datediff(z, t)", "t + y"),
    *("z + INTERVAL 1 HOUR", "z - INTERVAL 238 DAYS", "z + INTERVAL '237 23:30' DAY TO MINUTE"),
    "ntz + INTERVAL 30 DAYS",
    *("timestamp_seconds(e)", "timestamp_millis(e)", "timestamp_micros(e)", "timestamp(e / 7)"),
    *("to_date(from_unixtime(e))", "hour(from_unixtime(e))", "bigint(z)", "unix_timestamp(z)"),
]
# Those that Spark computes for each distinct value.
BY_SPARK = [
    *(
        "regexp_extract(c, '(.)-', 1)",
        "c RLIKE '^[a-z]'",
        "string(d)",
        "string(f)",
        "md5(upper(s))",
    ),
    *("IF(c RLIKE '^[0-9]+$', int(c), n)", "map('de', 1, 'FR', 2)[c]", "split(c, '-|e')[0] || 'x'"),
    "CASE WHEN n = 0 THEN 0 WHEN cbrt(1 / n) > 0 THEN cbrt(2 / n) ELSE cbrt(3 / n) END",
    "IF(n <> 0, cbrt(4 / n), 0)",
    *("transform(a, x -> x + n)", "bround(r, 1)", "lpad(c, n, '*')", "last_day(t)", "to_json(k)"),
    *("trim(BOTH 'a' FROM s)", "s LIKE c", "n > (SELECT max(id) FROM range(2))", "sqrt(p)"),
]
PRINTED_TIMES = [
    *(f"date_format(z, '{form}')" for form in ("yyyy-MM", "E, HH", "h:mm a", "ss.SSS", "d XXX")),
    *("date_format(t, \"yyyy'm'MM\")", "from_unixtime(e, 'yyyy-MM-dd')", "from_unixtime(e)"),
]
# Those that fail under ANSI mode, and otherwise wrap round or give null.
FAILING = ["i + 1", "l * n", "y - y * y", "n / 0", "d / r", "i % n", "m / m", "m % m", "n div n"]
FAILING += ["a[1]", "element_at(a, 3)", "int(c)"]
# Those that the scan leaves to Spark, in any mode.
UNSURE = ["-i", "l div -1", "int(d)", "int(l)", "CAST(m AS decimal(3, 2))", "timestamp_seconds(l)"]
UNSURE += ["element_at(a, n)", "date_add(t, i)", "try_add(i, 1)", "round(d)"]
UNSURE += ["abs(CAST(w AS decimal(38, 29)))", "to_json(struct(d))"]


@pytest.fixture(scope="module")
def table(spark, tmp_path_factory):
    """One file has runs in dictionaries, and a few close times in each row group; one is plain."""
    rng, folder = random.Random(0), tmp_path_factory.mktemp("awkward")
    for p, run in enumerate([200, 1]):
        columns = {}
        for name, (kind, values) in COLUMNS.items():
            some = [values[i : i + 4] if run > 1 else values for i in range(0, 44, 4)]
            picks = [v for part in some for v in rng.choices([*(part or values), None], k=100)]
            columns[name] = pa.array(picks, kind)
        options = {"row_group_size": 100, "use_dictionary": run > 1}
        write(folder / f"p={p}" / "a.parquet", options, id=np.arange(1100) + 1100 * p, **columns)
    return spark.read.parquet(str(folder))


def planned(frame):
    return plan_scan(FrameSource(frame), {f.name: top_level(f) for f in frame.schema})


def scanned(plan):
    plan.fill_tables(SparkSession.active(), None)
    scan = plan.scan(None)
    chunks = read_chunks(scan.spec, [piece for task in scan.tasks() for piece in task])
    parts = [pa.table({n: decoded(v.array) for n, v in chunk.columns.items()}) for chunk in chunks]
    return pa.concat_tables(parts)


def printed(column):
    """As text, so that NaN equals NaN, and -0.0 differs from 0.0."""
    column = column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column
    column = column.cast(pa.int32()) if pa.types.is_date(column.type) else column
    return list(map(repr, column.to_pylist()))


def assert_same(table, expressions, *, by_spark=False):
    named = [
        (F.expr(e) if isinstance(e, str) else e).alias(f"c{i}") for i, e in enumerate(expressions)
    ]
    frame = table.select("id", *named)
    plan = planned(frame)
    assert bool(plan.tables) == by_spark, str(plan)
    ours, theirs = (rows.sort_by("id") for rows in (scanned(plan), collect_arrow(frame)))
    assert ours.schema.types == theirs.schema.types
    for name, found, expected in zip(
        ["id", *expressions], ours.columns, theirs.columns, strict=True
    ):
        assert printed(found) == printed(expected), name


@pytest.mark.parametrize("ansi", ["true", "false"])
@pytest.mark.parametrize("family", ["LOGIC", "NUMBERS", "TEXT", "NESTED", "BY_SPARK"])
def test_values_are_sparks(table, setting, family, ansi):
    with setting("spark.sql.ansi.enabled", ansi):
        assert_same(table, globals()[family], by_spark=family == "BY_SPARK")


@pytest.mark.parametrize(
    "zone, ansi",
    [
        ("UTC", True),
        ("America/New_York", False),
        ("Australia/Lord_Howe", True),
        ("Pacific/Chatham", False),
    ],
)
def test_times_are_sparks(table, setting, zone, ansi):
    with setting("spark.sql.session.timeZone", zone), setting("spark.sql.ansi.enabled", ansi):
        assert_same(table, TIMES)
        assert_same(table, PRINTED_TIMES, by_spark=True)
        assert_same(table, [F.window("z", "7 minutes", startTime="1 minute")])
        assert_same(table, [F.window("ntz", "1 day").end])


def test_what_fails_in_ansi_mode_is_left_to_spark_and_otherwise_computed(table, setting):
    with setting("spark.sql.ansi.enabled", "false"):
        assert_same(table, FAILING, by_spark=True)
    with setting("spark.sql.ansi.enabled", "true"):
        for expression in FAILING:
            frame = table.select(F.expr(expression).alias("v"))
            with pytest.raises(Unscannable):
                scanned(planned(frame))
            with pytest.raises(SPARK_ERRORS):
                frame.collect()


@pytest.mark.parametrize("ansi", ["true", "false"])
def test_a_kernel_that_is_unsure_says_so(table, setting, ansi):
    with setting("spark.sql.ansi.enabled", ansi):
        for expression in UNSURE:
            with pytest.raises(Unscannable):
                scanned(planned(table.select(F.expr(expression).alias("v"))))


@pytest.mark.parametrize("options", [{}, {"how": "all"}, {"thresh": 2}], ids=str)
def test_dropna(table, options):
    assert_same(table.dropna(subset=["d", "f", "s"], **options), [])


def test_every_function_is_tested(table):
    """The rest are tested by joins, by `dropna`, by windows and in test_patterns.py."""
    texts = [*LOGIC, *NUMBERS, *TEXT, *NESTED, *TIMES, *BY_SPARK, *PRINTED_TIMES]
    frame = table.select(*[F.expr(text).alias(f"c{i}") for i, text in enumerate(texts)])
    (branch,) = planned(frame).branches
    used = {part.name for part in parts_of(*branch.read.outputs.values()) if isinstance(part, Call)}
    rest = {"unsigned zero", "enough present", "same", "as ticks", *patterns.FUNCTIONS}
    assert FUNCTIONS.keys() - used - {"is not null"} <= rest


@pytest.mark.parametrize("upper", [False, True])
def test_every_character_whose_case_is_taken_as_sure(spark, tmp_path, upper):
    characters = (chr(n) for n in range(sys.maxunicode) if not 0xD800 <= n < 0xE000)
    sure = [c for c in characters if letter_case.is_sure.__wrapped__(c, upper=upper) and c != "Σ"]
    lines = ["".join(sure[i : i + 500]) for i in range(0, len(sure), 500)]
    lines += ["ΟΣ. ΑΣ", "ΣΣ Σ", "ΑΣ! ΆΣ? ΑΣ; ΑΣΑ"]
    table = spark.read.parquet(write(tmp_path / "a", id=range(len(lines)), s=lines))
    assert_same(table, ["upper(s)" if upper else "lower(s)"])


@pytest.mark.parametrize(
    "expression, value",
    [
        *(("upper(s)", text.encode()) for text in ("ǆ", "ﬁ", "ΐ", "ა")),
        *(("lower(s)", text.encode()) for text in ("ẞ", "Ⓐ", "ΑΣ'Α")),
        *((call, b"a\xffb") for call in ("length(s)", "lower(s)", "left(s, 2)", "s LIKE 'a_b'")),
    ],
)
def test_text_that_look_alikes_get_wrong_is_left_to_spark(spark, tmp_path, expression, value):
    table = spark.read.parquet(write(tmp_path / "a", s=pa.array([value]).view(pa.string())))
    with pytest.raises(Unscannable):
        scanned(planned(table.select(F.expr(expression).alias("v"))))


@pytest.mark.skipif(OLD_SPARK, reason="collations are new in Spark 4")
def test_a_collated_comparison_is_sparks(table):
    assert_same(table, ["c COLLATE UTF8_LCASE = 'fr'"], by_spark=True)
