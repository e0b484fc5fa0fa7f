"""The commands, run in this process on the shared session. tests/cluster runs them for real."""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, write

from sparksketch.cli import main, output

HOSTILE = "<script>alert(1)</script>\x1b[2J[bold]&"


@pytest.fixture
def run(spark, capfd):
    def invoke(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        return SimpleNamespace(code=stopped.value.code, out=out, err=err)

    return invoke


@pytest.fixture
def lines(run):
    def invoke(*arguments):
        result = run(*arguments, "--json")
        assert result.code == 0, result.err
        return [json.loads(line) for line in result.out.splitlines()]

    return invoke


@pytest.fixture
def data(tmp_path):
    day = pa.array([20_454] * 3 + [20_455], pa.int32()).view(pa.date32())
    write(tmp_path / "data" / "a.parquet", n=[1, 1, 2, 3], s=[HOSTILE, HOSTILE, "é", None], day=day)
    return tmp_path / "data"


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


def test_output_spares_linked_input_stores_and_files_that_arrive_meanwhile(run, tmp_path):
    real, out = tmp_path / "real", tmp_path / "out"
    write(real / "part-0.parquet", n=[1])
    (tmp_path / "view").mkdir()
    (tmp_path / "view" / "day=1").symlink_to(real)
    for source in (tmp_path / "view", f"{tmp_path}/[^v]eal"):
        assert "overlaps" in run("distinct", source, "-c", "n", "--output", real, "--overwrite").err
    shutil.copytree(ROOT / "tests" / "golden" / "v1_store", tmp_path / "store")
    inside = "--output", tmp_path / "store" / "data", "--overwrite"
    assert "inside a sketch store" in run("distinct", real, "-c", "n", *inside).err
    out.mkdir()
    assert run("profile", real, "--html", out / "page.html", "--output", out).code == 1
    assert (out / "page.html").exists()


def test_a_write_that_fails_leaves_the_old_result(tmp_path):
    old = Path(write(tmp_path / "out" / "part-0.parquet", v=[1]))
    with pytest.raises(ZeroDivisionError):
        output._swap_in(tmp_path / "out", lambda draft: draft.mkdir() or 1 / 0, list)
    assert list(tmp_path.rglob("*")) == [old.parent, old]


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
