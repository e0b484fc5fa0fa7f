import datetime

import numpy as np
import pyarrow as pa
from helpers import write
from pyspark.sql import functions as F

import sparksketch as ss


def test_every_type_agrees_with_the_sql(spark, every_type):
    frame = spark.read.parquet(every_type)
    counts = frame.agg(*[F.count_distinct(name) for name in frame.columns]).first()
    report = ss.profile(every_type).collect()
    fields = [row for row in report if "." in row.column]
    report = [row for row in report if row not in fields]
    assert [row.column for row in fields] == ["struct.a", "struct.b", "struct.b.c"]
    for row in fields:
        exact = frame.agg(F.count_if(F.isnull(row.column)), F.count_distinct(row.column)).first()
        assert (row.nulls, row.estimate) == tuple(exact)
    assert [(row.column, row.type) for row in report] == frame.dtypes
    assert [(row.rows, row.nulls, row.estimate) for row in report] == [(120, 18, n) for n in counts]
    assert all((None, 18, 18, 18) in map(tuple, row.top) for row in report)


def test_a_map_is_listed_and_sampled_rows_line_up_across_a_wide_table(tmp_path, on_route):
    columns = {f"c{i}": np.arange(300) + i for i in range(60)}
    maps = pa.array([None] * 299 + [[("a", 1)]], pa.map_(pa.string(), pa.int8()))
    *numbers, last = ss.profile(
        on_route(write(tmp_path / "a", **columns, m=maps).rpartition("/")[0]), list(columns)
    ).collect()
    assert (
        len({tuple(int(v) - i for v in row.sample) for i, row in enumerate([*numbers, last])}) == 1
    )
    assert len(last.sample) == 5
    first, unsketched = ss.profile(
        on_route(str(tmp_path)), ["c0", "m"], where="c0 >= 100"
    ).collect()
    assert (first.estimate, first.note) == (200, None)
    assert (unsketched.nulls, unsketched.estimate) == (199, None)
    assert "maps have no equality" in unsketched.note


def test_min_and_max(spark, tmp_path, on_route):
    columns = {
        "n": [3, -2, None],
        "x": [np.nan, -0.5, 1],
        "s": ["é", "Z", "a"],
        "pair": [{"day": datetime.date(2026, 1, day)} for day in (5, 1, 9)],
        "none": pa.array([None] * 3, pa.int8()),
    }
    report = ss.profile(on_route(write(tmp_path / "a", **columns))).select("column", "min", "max")
    assert [tuple(row) for row in report.collect()] == [
        ("n", "-2", "3"),
        ("x", "-0.5", "nan"),
        ("s", "Z", "é"),
        ("pair", None, None),
        ("pair.day", "2026-01-01", "2026-01-09"),
        ("none", None, None),
    ]


def test_an_empty_table(spark, events):
    row = ss.profile(events, "user", where="id < 0").first()
    assert (row.rows, row.estimate, row.top, row.sample) == (0, 0, [], [])


def test_an_interval_is_shown_in_years_and_months(spark):
    found = ss.profile(spark.range(-1, 3).selectExpr("make_ym_interval(int(id), 1)")).first()
    assert (found["min"], found["max"]) == ("-0-11", "2-1")


def test_numbers_and_times_have_a_histogram_of_a_sample(on_route, every_type, tmp_path):
    numbers = np.arange(40_000)
    huge = np.array([-1e308, 1e308, np.nan, np.inf])[numbers % 4]
    path = write(tmp_path / "a", square=numbers**2, few=2**62 + numbers % 3, huge=huge)
    square, few, huge = (row.histogram for row in ss.profile(on_route(path)).collect())
    expected = 2000 * np.diff(np.sqrt(np.linspace(0, 1, 21)))
    assert (abs([b.sampled for b in square] - expected) < 5 * np.sqrt(expected)).all()
    assert [(b.least, b.greatest) for b in few] == [(str(2**62 + n),) * 2 for n in range(3)]
    assert [b.sampled > 400 for b in huge] == [True, *[False] * 18, True]
    kinds = ["byte", "double", "decimal", "wide", "date", "timestamp", "ntz"]
    drawn = {
        row.column: row
        for row in ss.profile(on_route(every_type), [*kinds, "string", "boolean"]).collect()
        if row.histogram
    }
    assert list(drawn) == kinds
    for row in (drawn["wide"], drawn["date"], drawn["ntz"]):
        assert (row.histogram[0].least, row.histogram[-1].greatest) == (row.min, row.max)
        assert sum(b.sampled for b in row.histogram) == row.rows - row.nulls


def test_the_page_and_the_table_show_the_range(run, tmp_path):
    path = write(tmp_path / "a", n=[1111, *[5555] * 99, *range(6000, 6009), 9999], s=["<b>"] * 110)
    done, page = run("profile", path, "--html", tmp_path / "p"), (tmp_path / "p").read_text()
    assert "1111" in done.out and "9999" in done.out
    assert "<dd>9999</dd>" in page and "<dd>&lt;b&gt;</dd>" in page
    assert page.count("from a sample of 110 values") == 1
