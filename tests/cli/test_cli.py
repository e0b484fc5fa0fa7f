"""The commands, run in this process on the shared session. tests/cluster runs them for real."""

import json
import os
import re
import shutil
import sys
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, write

import sparksketch as ss
from sparksketch.store.read import query as reading

HOSTILE = "<script>alert(1)</script>\x1b[2J[bold]&"


@pytest.fixture
def data(tmp_path):
    day = pa.array([20_454] * 3 + [20_455], pa.int32()).view(pa.date32())
    write(tmp_path / "data" / "a.parquet", n=[1, 1, 2, 3], s=[HOSTILE, HOSTILE, "é", None], day=day)
    return tmp_path / "data"


def test_sql(run, lines, data, tmp_path, connect):
    query, view = "SELECT count(DISTINCT n) n, count(*) N FROM `my t`", f"--view=my t={data}"
    assert lines("sql", query, view) == [{"n": 3, "N_": 4}]
    file, output = tmp_path / "query.sql", tmp_path / "out"
    file.write_text(f"-- café\n{query.replace(' N ', ' m ')};\n", "utf-8-sig", newline="\r\n")
    assert run("sql", "--file", file, view, "--with-bounds", "--output", output).code == 0
    assert pq.read_table(output).to_pylist() == [{"n": 3, "n_lower": 3, "n_upper": 3, "m": 4}]
    assert ("sketch" if connect else "scan route") in run("sql", query, view, "--explain").out
    file.write_text(query, "utf-16")
    for arguments, message in (
        (["--file", file], "UTF-8"),
        (["--file", tmp_path / "none"], "No such file"),
        (["SELECT nope FROM `my t`", view], "nope"),
        ([f"SELECT * FROM parquet.`{output}`", "--output", output, "--overwrite"], "overlaps"),
    ):
        result = run("sql", *arguments)
        assert (result.code, result.err.count("\n")) == (1, 1) and message in result.err
    assert [run("sql", query, "-f", file).code, run("sql", query, "--view", data).code] == [2, 2]


def test_distinct(run, lines, data):
    assert lines("distinct", data, "--column", "n") == [{"estimate": 3, "lower": 3, "upper": 3}]
    grouped = lines("distinct", data, "-c", "n", "--by", "s", "--where", "n > 1")
    assert [(row["s"], row["estimate"]) for row in grouped] == [(None, 1), ("é", 1)]
    result = run("distinct", data, "-c", "n")
    assert (result.out.split()[:3], result.out.split()[-3:], result.err) == (
        ["estimate", "lower", "upper"],
        ["3"] * 3,
        "",
    )
    assert "scan route" in run("distinct", data, "-c", "n", "--verbose").err


def test_a_table_in_place_of_a_path(spark, run, lines, data):
    spark.sql(f"CREATE TABLE named USING parquet LOCATION '{data}'")
    assert lines("distinct", "--table", "named", "-c", "n")[0]["estimate"] == 3
    assert (
        "overlaps"
        in run("distinct", "--table", "named", "-c", "n", "--output", data, "--overwrite").err
    )


def test_top_frequency_and_sample(run, lines, data, tmp_path):
    assert [
        (row["rank"], row["n"]) for row in lines("top", data, "-c", "n", "-k", 2, "--exact")
    ] == [(1, 1), (2, 2)]
    assert [row["s"] for row in lines("top", data, "-c", "s", "--share", 0.5)] == [HOSTILE]
    assert [
        row["n"] for row in lines("top", data, "-c", "n", "--min-count", 2, "--weight", "n")
    ] == [3, 1, 2]
    assert [
        (row["n"], row["estimate"]) for row in lines("frequency", data, "-c", "n", "--item", "01")
    ] == [(1, 2)]
    assert (
        lines("frequency", data, "-c", "n", "-c", "day", "--item", '[3, "2026-01-02"]')[0]["upper"]
        == 1
    )
    assert (
        lines("frequency", data, "-c", "n", "--items", write(tmp_path / "i", x=[2]))[0]["upper"]
        == 1
    )
    drawn = run("sample", data, "-n", 2, "--json")
    assert len(drawn.out.splitlines()) == 2
    assert run("sample", data, "-n", 2, "--json", *drawn.err.split()[-2:]).out == drawn.out


def test_a_terminal_gets_bars_and_cells_stay_text(run, data, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "200")
    shown = run("top", data, "-c", "s").out
    assert "█" * 20 in shown
    assert r"\x1b[2J[bold]&" in shown
    assert "\x1b[2J" not in shown + run("profile", data).out


def test_the_profile_page_escapes_values_and_replaces_only_itself(run, data, tmp_path):
    page = tmp_path / "page.html"
    assert run("profile", data, "--html", page).code == 0
    text = page.read_text()
    assert "&lt;script&gt;alert(1)" in text
    assert not any(part in text for part in ("<script", "http:", "https:", "src="))
    assert "--overwrite" in run("profile", data, "--html", page).err
    assert run("profile", data, "--html", page, "--overwrite").code == 0
    assert "left alone" in run("profile", data, "--html", data / "a.parquet", "--overwrite").err


def test_rollup_and_query(run, lines, data, tmp_path):
    store = tmp_path / "store"
    options = "--time", "day", "--by", "s", "--distinct", "n", "--top", "n", "--frequency", "day"
    assert lines("rollup", data, "--store", store, *options)[0]["days"] == [
        "2026-01-01",
        "2026-01-02",
    ]
    question = "query", store, "--distinct", "n", "--window", 2, "--by", "s", "--where"
    without_spark = lines(*question, "s IS NULL OR s = 'é'")
    assert without_spark == lines(*question, "coalesce(s, 'é') = 'é'")
    assert [row["estimate"] for row in without_spark] == [0, 1, 1, 1]
    windows = lines("query", store, "--distinct", "n", "--window", 1, "--window", 2)
    assert [row["window"] for row in windows] == [1, 2, 1, 2]
    again = run("rollup", data, "--store", store, *options, "--rebuild", "2026-01-01", "2026-01-02")
    assert "of which 1 were read again" in again.out
    assert lines("query", store, "--top", "n", "-k", 1, "--to", "2026-01-01")[0]["n"] == 1
    assert lines("query", store, "--frequency", "day", "--item", "2026-01-01")[0]["estimate"] == 3
    assert run("query", store, "--distinct", "n", "--output", tmp_path / "out").code == 0
    assert pq.read_table(tmp_path / "out")["estimate"].to_pylist() == [3]
    assert (
        "overlaps"
        in run("query", store, "--distinct", "n", "--output", store / "data", "--overwrite").err
    )


def test_output_never_destroys_data(run, data, tmp_path):
    def attempt(folder, *more, source=data):
        return run("distinct", source, "-c", "n", "--output", folder, *more)

    out = tmp_path / "out"
    assert attempt(out).code == 0
    assert "add --overwrite" in attempt(out, "--where", "n = 1").err
    assert attempt(out, "--where", "nope", "--overwrite").code == 1
    assert pq.read_table(out)["estimate"].to_pylist() == [3]
    assert attempt(out, "--where", "n = 1", "--overwrite").code == 0
    assert pq.read_table(out)["estimate"].to_pylist() == [1]
    (tmp_path / "link").symlink_to(data)
    for folder in (data, data / "inside", tmp_path, tmp_path / "link", f"file://{data}/"):
        assert "overlaps the input" in attempt(folder, "--overwrite").err
    assert "overlaps the input" in attempt(data, "--overwrite", source=tmp_path / "d*").err
    (out / "notes.txt").write_text("mine")
    assert "notes.txt" in attempt(out, "--overwrite").err
    assert [path.name for path in data.iterdir()] == ["a.parquet"]


def test_output_spares_linked_input_and_stores(run, tmp_path):
    real, out = tmp_path / "real", tmp_path / "out"
    write(real / "part-0.parquet", n=[1])
    (tmp_path / "view").mkdir()
    (tmp_path / "view" / "day=1").symlink_to(real)
    for source in (tmp_path / "view", f"{tmp_path}/[^v]eal"):
        assert "overlaps" in run("distinct", source, "-c", "n", "--output", real, "--overwrite").err
    shutil.copytree(ROOT / "tests" / "golden" / "v1_store", tmp_path / "store")
    inside = "--output", tmp_path / "store" / "data", "--overwrite"
    assert "inside a sketch store" in run("distinct", real, "-c", "n", *inside).err
    page = "--html", out / "page.html", "--output", out
    out.mkdir()
    assert "inside --output" in run("profile", real, *page).err
    assert not list(out.iterdir())


def test_output_keeps_the_folder_and_follows_the_umask(run, data, tmp_path):
    out = tmp_path / "out"
    out.mkdir(0o700)
    (tmp_path / "link").symlink_to(out)
    before, umask = out.stat(), os.umask(0o027)
    try:
        assert run("sample", data, "-n", 2, "--output", tmp_path / "link").code == 0
    finally:
        os.umask(umask)
    assert (out.stat().st_ino, out.stat().st_mode) == (before.st_ino, before.st_mode)
    assert {file.stat().st_mode & 0o777 for file in out.iterdir()} == {0o640}
    assert len(pq.read_table(tmp_path / "link")) == 2


def test_output_is_refused_before_the_work(run, data, tmp_path, monkeypatch):
    monkeypatch.setattr(ss, "count_distinct", lambda *_, **__: pytest.fail("the work was done"))
    notes = write(tmp_path / "out" / "part-numbers.parquet" / "notes", v=[1])
    for folder in (tmp_path / "out", notes, f"{notes}/below"):
        result = run("distinct", data, "-c", "n", "--output", folder, "--overwrite")
        assert (result.code, result.err.count("\n")) == (1, 1)
    assert os.path.isfile(notes)


def test_the_table_shows_every_digit_of_a_decimal(run, tmp_path):
    amount = Decimal("493827156049382715.645")
    path = write(tmp_path / "a", k=[{"price": amount}], w=[amount], rows=[0.123456])
    shown = run("top", path, "-c", "k", "--by", "rows", "--weight", "w", "--exact").out
    assert shown.count("493,827,156,049,382,715.645") == 3
    assert '{"price": 493827156049382715.645}' in shown
    assert "0.123456" in shown


def test_long_values_are_marked_where_cut_and_stay_apart(run, lines, tmp_path):
    urls = [f"https://example.com/{'a' * 300}{n}{'z' * 300}" for n in range(3)]
    path, page = write(tmp_path / "a", url=urls * 2), tmp_path / "page.html"
    table, summary = run("top", path, "-c", "url").out, run("profile", path, "--html", page).out
    for shown in (table, summary, page.read_text()):
        cut = set(re.findall(r"https://[^\s<]*", shown))
        assert (len(cut), all("…" in text for text in cut)) == (3, True)
    assert sorted(row["url"] for row in lines("top", path, "-c", "url")) == urls


def test_a_tilde_is_the_home_folder(run, lines, data, tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    lines("rollup", data, "--store=~/store", "--time", "day", "--distinct", "n")
    assert ss.query("~/store", distinct="n").first().estimate == 3
    assert run("query", "~/store", "--distinct", "n", "--output=~/asked").code == 0
    assert run("profile", data, "--html=~/page.html", "--output=~/out").code == 0
    assert sorted(os.listdir(home)) == ["asked", "out", "page.html", "store"]
    assert not (tmp_path / "~").exists()
    assert "overlaps" in run("query", "~/store", "--distinct", "n", "--output", home).err
    monkeypatch.setenv("HOME", str(data))
    assert "overlaps" in run("distinct", data, "-c", "n", "--output=~/out").err
    with pytest.raises(ss.SketchError, match="inside its own input"):
        ss.rollup(data, "~/store", time="day", distinct="n")


def test_everyday_spellings(lines, tmp_path):
    days = pa.array([20_454] * 20 + [20_458] * 20, pa.int32()).view(pa.date32())
    columns = {"a": [1, 2] * 20, "b": [1, 1, 2, 2] * 10, "b,a": [0] * 40, "day": days}
    path, store = write(tmp_path / "t" / "a.parquet", **columns), tmp_path / "store"
    assert lines("distinct", path, "-c", "a,b", "--confidence", "99%")[0]["estimate"] == 4
    assert lines("distinct", path, "-c", "b,a")[0]["estimate"] == 1
    assert len(lines("sample", path, "--fraction", "5%")) == 2
    assert len(lines("sample", path, "-n", "1,000", "--unit", "a, b")) == 40
    rollup = "rollup", path, "--store", store, "--time", "day", "--distinct", "a,b"
    assert lines(*rollup, "--by", "a,b", "--by", "b,a")[0]["rows"] == 40
    assert lines(*rollup, "--by", "a,b", "--by", "b,a", "--timezone", "utc")[0]["unchanged"] == 1
    question = "query", store, "--distinct", "b", "--from", "2026/01/05", "--every", "DAY"
    assert [row["period"] for row in lines(*question, "--by", "a,b")] == ["2026-01-05"] * 4
    assert [row["estimate"] for row in lines(*question, "--by", "b,a")] == [2]


@pytest.fixture
def both_ways(run, monkeypatch, setting):
    """The rows of a query, checking that its text is the same with and without Spark."""

    def ask(*arguments):
        shown = [run("query", *arguments, *style) for style in (["--json"], [])]
        with monkeypatch.context() as patch, setting("spark.sql.session.timeZone", "Asia/Tokyo"):
            patch.setattr(reading, "answer_locally", lambda *_, **__: None)
            for style, local in zip((["--json"], []), shown, strict=True):
                assert run("query", *arguments, *style).out.split(",") == local.out.split(",")
        assert shown[0].code == 0, shown[0].err
        return [json.loads(line) for line in shown[0].out.splitlines()]

    return ask


def test_placeholder_times_in_a_store(lines, both_ways, tmp_path, setting):
    noon, last = 1_767_614_400 * 10**6, 253_402_300_799 * 10**6  # of 2026-01-05, and of 9999
    instants = [-(2**63), noon, noon + 2 * 86_400 * 10**6, last, 2**63 - 1]
    times = pa.array(instants).view(pa.timestamp("us", "UTC"))
    path, store = write(tmp_path / "t" / "a.parquet", ts=times), tmp_path / "store"
    options = "--time", "ts", "--timezone", "europe/berlin", "--distinct", "ts", "--top", "ts"
    days = ["-290308-12-21", "2026-01-05", "2026-01-07", "+10000-01-01", "+294247-01-10"]
    with setting("spark.sql.parquet.datetimeRebaseModeInRead", "CORRECTED"):  # for Spark 3.5
        assert lines("rollup", path, "--store", store, *options)[0]["days"] == days
    assert [row["period"] for row in both_ways(store, "--distinct", "ts", "--every", "day")] == days
    assert len(both_ways(store, "--top", "ts", "--every", "month")) == 5
    windows = both_ways(store, "--distinct", "ts", "--window", 3)
    assert [row["period"] for row in windows] == [*days[:2], "2026-01-06", *days[2:]]
    assert [row["estimate"] for row in windows] == [1, 1, 1, 2, 1, 1]


def test_a_query_prints_the_same_without_spark(spark, both_ways, every_type, tmp_path):
    columns = {
        "day": "date_from_unix_date(array(-719163, 20454, 2932897)[int(pmod(hash(long), 3))])",
        "tiny": "double * 1e-9",
        "huge": "double * 1e7",
        "text": r"concat(string, '\u001b\\u001b\n')",
        "negative": "-duration",
    }
    frame = spark.read.parquet(every_type).drop("months")
    frame = frame.selectExpr("*", *[f"{sql} AS {name}" for name, sql in columns.items()])
    groups = ["array", *(name for name in frame.columns if name != "array")]
    store = tmp_path / "store"
    ss.rollup(frame, store, time="day", by=groups, top=[("day", "struct")], batch="all")
    assert len(both_ways(store, "--top", "day,struct", "--by", ",".join(groups))) == 41


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["distinct", "{}/none", "-c", "n"], "does not exist"),
        (["distinct", "{}", "-c", "dya"], "did you mean 'day'"),
        (["distinct", "{}", "-c", "n", "--precision", "99"], "from 4 to 21"),
        (["distinct", "--table", "nowhere", "-c", "n"], "nowhere"),
        (["frequency", "{}", "-c", "n", "--item", "one"], "'one' is not a value of column 'n'"),
        (["query", "{}", "--distinct", "n"], "not a sparksketch store"),
    ],
)
def test_bad_input_gets_one_line(run, data, arguments, message):
    result = run(*[argument.format(data) for argument in arguments])
    assert (result.code, result.out, result.err.count("\n")) == (1, "", 1)
    assert message in result.err


@pytest.mark.slow
def test_compile_says_where_the_kernels_are(run):
    result = run("compile")
    assert list(Path(result.err.split("are in ")[1].strip()).iterdir())
