"""SQL files, which must run as they do with `spark-sql -f`."""

import io
import json

import pyarrow.parquet as pq
import pytest
from helpers import OLD_SPARK, write

from sparksketch.cli.scripts import statements_of
from sparksketch.errors import SketchError

NIGHTLY = """-- it's nightly; every night
SET hivevar:least=2;
CREATE DATABASE IF NOT EXISTS nightly LOCATION '${place}'; USE nightly;
CREATE OR REPLACE TEMP VIEW large AS SELECT * FROM t WHERE v >= ${least};
CREATE TABLE totals USING parquet AS
  SELECT count(DISTINCT v) AS n FROM large;
SELECT 'a;b' AS `c;d` /* ; /* ; */ ; */;;
SELECT n, '${hivevar:day}' AS day, '${hiveconf:my.zone}' AS zone FROM totals;
DROP VIEW large
"""
OWN_VIEW = "CREATE OR REPLACE TEMP VIEW t AS SELECT 9 channel"
BLOCK_AND_E = [(1, "BEGIN"), (2, "e")]


@pytest.fixture
def nightly(spark, tmp_path):
    (file := tmp_path / "nightly.sql").write_text(NIGHTLY, "utf-8-sig", newline="\r\n")
    view = f"--view=t={write(tmp_path / 'data' / 'a.parquet', v=[1, 2, 2, 3])}"
    variables = "-d", f"place={tmp_path}/db", "--hivevar", "day=a=b", "--conf", "my.zone=UTC"
    yield "sql", "-f", file, view, *variables
    spark.sql("USE default")
    spark.sql("DROP DATABASE IF EXISTS nightly CASCADE")


@pytest.mark.parametrize(
    "script, expected",
    [
        ("a 'b;' \"c;\" `d;` 'e\\';' r'\\';\n-- f;\n\ng", [(1, "a"), (4, "g")]),
        ("/* a;\n/* b; */ c; */ SHOW x ';\n'; ;b /*+ c; */ d; -- e", [(2, "SHOW"), (3, "b")]),
        (
            "BEGIN IF a THEN b CASE c END; END IF; CASE d; END CASE; END;\ne",
            BLOCK_AND_E,
        ),
        ("BEGIN SELECT begin, end FROM t; SELECT 1 end; END;\ne", BLOCK_AND_E),
        ("BEGIN x: BEGIN SELECT begin b; END x; END;\ne", BLOCK_AND_E),
        (
            "BEGIN DECLARE EXIT HANDLER FOR c.d, NOT FOUND BEGIN SELECT begin d; END; f; END;\ne",
            BLOCK_AND_E,
        ),
        ("BEGIN SELECT a:begin b, CASE WHEN c THEN begin IS NULL END; END;\ne", BLOCK_AND_E),
        ("BEGIN `a b`: BEGIN c; END; BEGIN NOT ATOMIC END; END;\ne", BLOCK_AND_E),
        ("BEGIN IF CASE WHEN a THEN b END THEN BEGIN c; END; END IF; END;\ne", BLOCK_AND_E),
        ("/*/* a */ DROP TABLE b; */ c; /* d /* e */*/ f", [(1, "c"), (1, "f")]),
        ("a AS $$ b; ' $$; c {# d; e #}", [(1, "a"), (1, "c"), (1, "e")]),
        ("a; -- b\\\nc;\nd", [(1, "a"), (3, "d")]),
        ("-- C:\\\na;\n/*\n-- */\nb; */ c", [(2, "a"), (5, "c")]),
        ("a; Exit; b", [(1, "a")]),
        ("-- nothing", []),
    ],
)
def test_a_script_is_cut_at_its_semicolons(script, expected):
    assert [(s.line, s.text.split()[0]) for s in statements_of(script, "f")] == expected


@pytest.mark.parametrize("version, indented", [("4.1.0", "\n -- e"), ("4.2.0", "")])
def test_only_a_file_loses_the_lines_that_start_with_two_dashes(monkeypatch, version, indented):
    monkeypatch.setattr("pyspark.__version__", version)
    script = "SET a=7d\n-- b\n1; SELECT 'c\n-- d\n -- e\n', /*+ f */\n-- g\n2.5BD"
    setting, query = statements_of(script, "f")
    assert (setting.text, setting.lines) == ("SET a=7d\n1", [1, 3])
    assert query.text == f"SELECT 'c{indented}\n', /*+ f */\n2.5BD"
    assert "; ".join(s.text for s in statements_of(script, "f", is_file=False)) == script


@pytest.mark.parametrize("rest", ["'b;\nc", "/* b;\nc", "`b\n"])
def test_an_open_quote_is_reported_with_its_line(rest):
    with pytest.raises(SketchError, match=r"^f:3: a quote"):
        statements_of(f"a;\nb\n {rest}", "f")


def test_statements_run_in_order_and_the_last_query_is_saved(run, nightly, tmp_path):
    done = run(*nightly, "--with-bounds", "--json", "--output", tmp_path / "out")
    last = {"n": 2, "day": "a=b", "zone": "UTC"}
    assert (done.code, done.err) == (0, "")
    assert list(map(json.loads, done.out.splitlines())) == [{"c;d": "a;b"}, last]
    assert pq.read_table(tmp_path / "out").to_pylist() == [last]


def test_a_folder_that_cannot_take_the_result_stops_every_statement(spark, run, nightly, tmp_path):
    assert "overlaps" in run(*nightly, "--output", tmp_path / "data").err
    assert not spark.catalog.databaseExists("nightly")


def test_explain_covers_each_statement_and_changes_no_table(spark, run, nightly):
    done = run(*nightly, "--explain")
    said = [line.partition("nightly.sql:")[2] for line in done.out.splitlines()]
    assert (done.code, [int(line[0]) for line in said]) == (0, [2, 3, 3, 4, 5, 7, 8, 9])
    assert "rewritten" in said[4] and "not a query" not in said[4]
    assert "not known until" in said[6]
    assert not spark.catalog.databaseExists("nightly") and not spark.catalog.tableExists("totals")


def test_the_first_failure_stops_the_run_and_names_its_line(run, tmp_path):
    (file := tmp_path / "f.sql").write_text("SELECT 11;\n\nSELECT 1,\n-- a\n nope;\nSELECT 22")
    done = run("sql", "--file", file)
    assert (done.code, "11" in done.out, "22" in done.out) == (1, True, False)
    assert done.err.startswith(f"Error: {file}:3: ") and done.err.count("\n") == 1
    assert "line 5 pos 1" in done.err


def test_it_reads_standard_input_and_warns_of_an_undefined_variable(run, lines, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"SELECT 1 a; SELECT 2 b")))
    assert lines("sql") == [{"a": 1}, {"b": 2}]
    assert run("sql").code == 2
    assert "${dya} is not defined" in run("sql", "-e", "SELECT '${dya}'").err


def test_a_variable_overrides_conf_but_not_hiveconf(lines):
    settings = "--conf", "spark.my.a=conf", "--hiveconf", "my.b=hiveconf"
    variables = "-d", "spark.my.a=variable", "-d", "my.b=variable"
    query = "SELECT '${spark.my.a}' a, '${my.b}' b"
    assert lines("sql", *settings, *variables, query) == [{"a": "variable", "b": "hiveconf"}]


def test_spark_says_which_statement_is_the_last_query(spark, run, tmp_path):
    script = f"""CREATE TABLE once (a int) USING parquet LOCATION '{tmp_path}/t'; SELECT 1 a;
        ${{last}}; FROM range(1) INSERT ${{mode}} once SELECT 1; SHOW TABLES; CLEAR CACHE"""
    variables = "-d", "mode=INTO", "-d", "last=WITH w AS (SELECT 2 a) SELECT max(a) update FROM w"
    try:
        assert run("sql", script, *variables, "--output", tmp_path / "out").code == 0
        assert pq.read_table(tmp_path / "out").to_pylist() == [{"update": 2}]
        assert spark.table("once").count() == 1
        assert run("sql", "SELECT 1; SELECT 2 +", "--output", tmp_path / "no").code == 1
        assert not list(tmp_path.glob("no/*"))
    finally:
        spark.sql("DROP TABLE IF EXISTS once")


@pytest.mark.skipif(OLD_SPARK, reason="it has no blocks")
@pytest.mark.parametrize(
    "script, code, written",
    [
        ("BEGIN INSERT INTO once VALUES (7); SELECT max(channel) FROM t; END", 0, [7]),
        ("BEGIN INSERT INTO once SELECT * FROM t; END", 0, [1, 2]),
        (f"{OWN_VIEW}; BEGIN INSERT INTO once SELECT channel FROM t; END", 0, [9]),
        (f"{OWN_VIEW}; INSERT INTO once SELECT u FROM t", 1, []),
        ("DROP VIEW t; BEGIN INSERT INTO once SELECT length(channel) FROM t; END", 1, []),
    ],
)
def test_a_later_files_column_repeats_no_write_and_replaces_no_view(
    spark, run, setting, tmp_path, script, code, written
):
    write(tmp_path / "data" / "a.parquet", u=[1])
    write(tmp_path / "data" / "b.parquet", u=[2], channel=["web"])
    spark.sql(f"CREATE TABLE once (a long) USING parquet LOCATION '{tmp_path}/t'")
    try:
        with setting("spark.sql.scripting.enabled", "true"):
            done = run("sql", script, f"--view=t={tmp_path}/data")
        assert (done.code, sorted(row.a for row in spark.table("once").collect())) == (
            code,
            written,
        )
    finally:
        spark.sql("DROP TABLE once")


def test_a_check_fails_though_its_row_is_not_printed(run):
    done = run("sql", "SELECT assert_true(id < 4000, 'too late') FROM range(5000); SELECT 7777")
    assert (done.code, "too late" in done.err, "7777" in done.out) == (1, True, False)
    assert run("sql", "SELECT make_interval(1, 2) `a.b`, NULL FROM range(3000)").code == 0
