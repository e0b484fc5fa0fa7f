"""Delta tables by path, on both routes."""

import datetime
import json
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from helpers import everything, rows
from pyspark.sql import functions as F
from table_writers import delta_add, delta_commit, delta_delete, delta_metadata, delta_protocol

import sparksketch as ss
from sparksketch import SketchError
from sparksketch.sources.lakes import delta_format
from sparksketch.sources.lakes import opening as tables
from sparksketch.sources.source import FrameSource


def field(name, kind, number=None):
    mapped = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{number}"}
    return {"name": name, "type": kind, "nullable": True, "metadata": mapped if number else {}}


def stored(number, kind, name=None):
    return pa.field(name or f"col-{number}", kind, metadata={"PARQUET:field_id": str(number)})


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    """Overwritten once. Of its ids to 3,000, the multiples of 3 are in deletion vectors."""
    root, ids = tmp_path_factory.mktemp("delta") / "orders", np.arange(3000)
    write_deltalake(root, pa.table({"id": -ids, "shop": ids % 2}), partition_by="shop")
    fresh = pa.table({"id": ids, "shop": ids % 2})
    write_deltalake(root, fresh, partition_by="shop", mode="overwrite")
    delta_delete(root, lambda file: np.flatnonzero(pq.read_table(file)["id"].to_numpy() % 3 == 0))
    return root.rename(root.with_name("a b%[c]"))


def test_no_question_sees_a_deleted_row(orders, either_route):
    left = [(n, n % 2) for n in range(3000) if n % 3]
    assert sorted(everything(orders)) == left
    by_shop = ss.summarize(orders, "shop", n=F.count("*"), ids=ss.HyperLogLog().of("id"))
    assert sorted(rows(by_shop.select("shop", "n", "ids"))) == [(0, 1000, 1000), (1, 1000, 1000)]
    top = ss.top_k(orders, "shop", 1, where="id > 2995", exact=True)
    assert rows(top.select("shop", "estimate")) == [(0, 2)]
    assert [row.estimate for row in ss.frequency(orders, "id", [3, 4], epsilon=1e-5).collect()] == [
        0,
        1,
    ]
    assert {(row.rows, row.nulls) for row in ss.profile(orders).collect()} == {(2000, 0)}
    assert set(rows(ss.sample(orders, 20, unit="id", seed=1))) < set(left)


def test_an_aggregate_left_to_spark_sees_the_same_snapshot(orders):
    found = ss.summarize(orders, ids=ss.HyperLogLog(16).of("id"), least=F.min_by("id", "id"))
    assert rows(found.select("ids", "least")) == [(2000, 1)]


def test_an_inline_vector_a_wholly_deleted_file_and_an_empty_table(tmp_path, either_route):
    for ids in ([1, 2, 3], [4]):
        write_deltalake(tmp_path, pa.table({"id": ids}), mode="append")
    delta_delete(tmp_path, lambda file: [0], inline=True)
    assert everything(tmp_path) == [(2,), (3,)]
    write_deltalake(tmp_path / "empty", pa.table({"id": [1]}))
    DeltaTable(tmp_path / "empty").delete()
    with_no_files = ss.count_distinct(tmp_path / "empty", "id")
    assert with_no_files.first().estimate == 0


@pytest.mark.parametrize("mode", ["name", "id"])
def test_columns_that_were_renamed_dropped_added_and_widened(tmp_path, mode, either_route):
    """The file's first two columns have swapped names since. By id, its own names do not matter."""
    names = ["b", "a"] if mode == "id" else [None, None]
    point = pa.struct([stored(5, pa.int32()), stored(6, pa.string())])
    old = [stored(1, pa.int32(), names[0]), stored(2, pa.string(), names[1])]
    schema = pa.schema([*old, stored(3, pa.string()), stored(4, pa.list_(point))])
    values = pa.table(
        [[1, 2], ["x", None], ["gone"] * 2, [[(7, "gone"), None], None]], schema=schema
    )
    members = {"type": "struct", "fields": [field("new", "string", 8), field("x", "long", 5)]}
    points = {"type": "array", "elementType": members, "containsNull": True}
    fields = [field("a", "long", 1), field("b", "string", 2), field("c", "string", 7)]
    fields += [field("points", points, 4), field("part", "integer", 9)]
    delta_commit(
        tmp_path,
        delta_protocol("columnMapping", "typeWidening"),
        delta_metadata(fields, ["part"], **{"columnMapping.mode": mode}),
        delta_add(tmp_path, "f.parquet", values, {"col-9": "5"}),
    )
    expected = [(1, "x", None, [(None, 7), None], 5), (2, None, None, None, 5)]
    assert everything(tmp_path) == expected
    assert everything(tmp_path, where="a = 1 AND b = 'x' AND part = 5") == expected[:1]


def test_partitions_and_statistics_prune_files(tmp_path, either_route):
    for part, ids in (("a", [1, 2]), ("a", [30, 40]), (None, [3, 35])):
        values = pa.table({"id": ids, "part": pa.array([part] * 2, pa.string())})
        write_deltalake(tmp_path, values, partition_by="part", mode="append")
    for file in tmp_path.rglob("*.parquet"):
        if pq.read_table(file)["id"][0].as_py() != 30:
            file.unlink()
    assert everything(tmp_path, where="part = 'a' AND id > 30") == [(40, "a")]
    with pytest.raises(SketchError, match="was listed but is gone"):
        everything(tmp_path, where="id > 30")


def test_statistics_that_were_cut_short_prune_nothing_that_matches(tmp_path):
    text, instant = "a" * 32 + "😀", datetime.datetime(2026, 1, 1, 0, 0, 0, 999, datetime.UTC)
    low = {"s": "a" * 32, "t": "2026-01-01T00:00:00.000Z"}
    stats = {"minValues": low, "maxValues": {**low, "s": "a" * 32 + "\ufffd"}}
    add = delta_add(tmp_path, "f.parquet", pa.table({"s": [text], "t": [instant]}), **stats)
    metadata = delta_metadata([field("s", "string"), field("t", "timestamp")])
    delta_commit(tmp_path, delta_protocol(), metadata, add)
    for where in (f"s = '{text}'", "t > TIMESTAMP'2026-01-01 00:00:00.0005Z'"):
        assert len(everything(tmp_path, where=where)) == 1


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_partition_time_with_no_zone_is_in_the_sessions(tmp_path, setting, checkpointed):
    texts = ["2026-01-01 09:00:00", "2026-01-01T09:00:00.000000Z", None]
    adds = [
        delta_add(tmp_path, f"{n}.parquet", pa.table({"id": [n]}), {"t": text})
        for n, text in enumerate(texts)
    ]
    metadata = delta_metadata([field("id", "long"), field("t", "timestamp")], ["t"])
    delta_commit(tmp_path, delta_protocol(), metadata, *adds)
    if checkpointed:
        delta_commit(tmp_path, {"commitInfo": {}})
        DeltaTable(tmp_path).create_checkpoint()
        (tmp_path / "_delta_log" / f"{0:020}.json").unlink()
    with setting("spark.sql.session.timeZone", "Asia/Tokyo"):
        found = ss.sample(tmp_path, 3).selectExpr("id", "hour(t)")
        assert sorted(rows(found)) == [(0, 9), (1, 18), (2, None)]


@pytest.mark.parametrize("feature", ["catalogManaged", "somethingNew"])
def test_an_unknown_feature_is_refused_by_name(tmp_path, spark, feature):
    delta_commit(tmp_path, delta_protocol(feature), delta_metadata([field("id", "long")]))
    with pytest.raises(SketchError, match=f"(?i)needs Spark's connector.*{feature[:7]}"):
        ss.count_distinct(tmp_path, "id")


def test_a_column_that_cannot_be_read_stops_only_its_own_questions(tmp_path, spark):
    metadata = delta_metadata([field("id", "long"), field("v", "variant")])
    add = delta_add(tmp_path, "f.parquet", pa.table({"id": [1, 2]}))
    delta_commit(tmp_path, delta_protocol("variantType"), metadata, add)
    assert ss.count_distinct(tmp_path, "id").first().estimate == 2
    assert ss.profile(tmp_path).collect()[1].note == "not read: it has a variant type"
    with pytest.raises(SketchError, match="column 'v' cannot be read: it has a variant type"):
        ss.sample(tmp_path, 1)


@pytest.mark.parametrize("name", ["variant", "udt", "udt_day", "__COLLATIONS"])
def test_a_name_or_a_comment_is_not_a_type(tmp_path, name, either_route):
    noted = {**field("noted", "long"), "metadata": {"comment": name}}
    inside = field("inside", {"type": "struct", "fields": [field(name, "long")]})
    add = delta_add(tmp_path, "f.parquet", pa.table({name: [1], "noted": [2]}))
    metadata = delta_metadata([field(name, "long"), noted, inside])
    delta_commit(tmp_path, delta_protocol(), metadata, add)
    assert everything(tmp_path) == [(1, 2, None)]


@pytest.mark.parametrize(
    "inner, name",
    [
        (field("x", "variant"), "variant"),
        (field("x", {"type": "udt", "pyClass": "a.B", "sqlType": "long"}), "user-defined"),
        ({**field("x", "string"), "metadata": {"__COLLATIONS": {"x": "ICU.de"}}}, "collation"),
    ],
)
def test_a_type_that_cannot_be_read_is_found_at_any_depth(inner, name):
    array = {"type": "array", "elementType": {"type": "struct", "fields": [inner]}}
    nested = field("c", {"type": "map", "keyType": "string", "valueType": array})
    assert delta_format.DeltaColumns([nested], "none").unreadable == {"c": f"it has a {name} type"}


@pytest.mark.parametrize("mode", ["name", "id"])
@pytest.mark.parametrize("annotated", [False, True])
def test_column_mapping_needs_its_feature(tmp_path, mode, annotated, either_route):
    fields = [field("id", "long", annotated * 1), field("part", "integer", annotated * 2)]
    bounds = {"minValues": {"id": 1, "col-1": 7}, "maxValues": {"id": 1, "col-1": 7}}
    delta_commit(
        tmp_path,
        delta_protocol("deletionVectors"),
        delta_metadata(fields, ["part"], **{"columnMapping.mode": mode}),
        delta_add(tmp_path, "f.parquet", pa.table({"id": [1]}), {"part": "5"}, **bounds),
    )
    assert everything(tmp_path, where="id = 1") == [(1, 5)]


def with_a_stale_hint(root, checkpoints, lost_commits):
    """Write the ids 0 to 4, a commit for each, and remove the last of these checkpoints."""
    for number in range(5):
        if number == 2:  # the log from here on would pass for a whole table
            metadata = delta_metadata([field("id", "long")])
            add = delta_add(root, "f.parquet", pa.table({"id": [number]}))
            delta_commit(root, delta_protocol(), metadata, add)
        else:
            write_deltalake(root, pa.table({"id": [number]}), mode="append")
        if number in checkpoints:
            DeltaTable(root).create_checkpoint()
    (root / "_delta_log" / f"{checkpoints[-1]:020}.checkpoint.parquet").unlink()
    for number in lost_commits:
        (root / "_delta_log" / f"{number:020}.json").unlink()
    return root


@pytest.mark.parametrize("checkpoints, lost", [([0], []), ([3], []), ([4], []), ([1, 3], [0])])
def test_a_checkpoint_that_is_gone_is_done_without(tmp_path, spark, checkpoints, lost):
    assert everything(with_a_stale_hint(tmp_path, checkpoints, lost)) == [(n,) for n in range(5)]


@pytest.mark.parametrize("lost", [[0], [3], [3, 4]])
def test_a_checkpoint_that_is_gone_with_its_commits_is_an_error(tmp_path, spark, lost):
    with pytest.raises(SketchError, match="cannot read the log of the Delta table"):
        everything(with_a_stale_hint(tmp_path, [3], lost))


def test_without_its_extra(orders, spark, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    monkeypatch.delitem(sys.modules, "sparksketch.sources.lakes.delta", raising=False)
    with pytest.raises(SketchError, match=r"needs the extra sparksketch\[delta\]"):
        ss.count_distinct(orders, "id")


def test_a_part_of_a_table_is_refused(tmp_path, spark):
    write_deltalake(tmp_path, pa.table({"id": [1], "p": [1]}), partition_by="p")
    for source in (tmp_path / "p=1", f"{tmp_path}/p=*", [tmp_path, tmp_path]):
        with pytest.raises(SketchError, match=r"is a Delta table.*as the only path"):
            ss.count_distinct(source, "id")


def test_views_in_a_query(orders, tmp_path, lines, route, connect):
    write_deltalake(tmp_path, pa.table({"shop": [0, 1, 1], "name": ["a", "b", "gone"]}))
    delta_delete(tmp_path, lambda file: [2])
    views = ["--view", f"orders={orders}", "--view", f"shops={tmp_path}", "--verbose"]
    query = """SELECT name, count(DISTINCT id) AS n FROM shops JOIN orders USING (shop)
               WHERE id > (SELECT min(id) FROM orders) GROUP BY 1 ORDER BY 1"""
    assert lines("sql", query, *views) == [{"name": "a", "n": 1000}, {"name": "b", "n": 999}]
    assert connect or route() == "scan"


def test_a_result_is_not_saved_inside_the_table(orders, run):
    result = run("distinct", orders, "-c", "id", "--output", orders / "out")
    assert "overlaps the input" in result.err


def test_a_damaged_log_is_named(tmp_path, spark):
    delta_commit(tmp_path, json.loads('{"format-version": 2}'))
    with pytest.raises(SketchError, match="cannot read the log of the Delta table"):
        ss.count_distinct(tmp_path, "id")


def test_a_damaged_deletion_vector_fails_the_question(tmp_path, spark):
    write_deltalake(tmp_path, pa.table({"id": [1, 2, 3]}))
    delta_delete(tmp_path, lambda file: [0])
    (vector,) = tmp_path.glob("*.bin")
    vector.write_bytes(vector.read_bytes()[:-1])
    for where in (None, "rand() < 2"):
        with pytest.raises(SketchError, match="cannot read the deleted rows in"):
            ss.count_distinct(tmp_path, "id", where=where)


def test_a_shallow_clone_names_files_elsewhere(tmp_path, either_route):
    add = delta_add(tmp_path / "the original", "f.parquet", pa.table({"id": [1]}))
    add["add"]["path"] = (tmp_path / "the original" / "f.parquet").as_uri()
    delta_commit(tmp_path / "clone", delta_protocol(), delta_metadata([field("id", "long")]), add)
    assert everything(tmp_path / "clone") == [(1,)]


OTHER_LOGS = {"iceberg": "metadata/v1.metadata.json", "hudi": ".hoodie/hoodie.properties"}


def with_another_log(root, kind):
    write_deltalake(root, pa.table({"id": [1]}))
    (file := root / OTHER_LOGS[kind]).parent.mkdir()
    file.write_text("{}")


@pytest.mark.parametrize("kind", OTHER_LOGS)
def test_a_folder_with_two_logs_asks_which_is_meant(tmp_path, spark, kind):
    with_another_log(tmp_path, kind)
    with pytest.raises(SketchError, match=f"both a Delta log and {kind.title()} metadata"):
        everything(tmp_path)
    assert everything(tmp_path / "_delta_log") == [(1,)]
    both = {"universalFormat.enabledFormats": "iceberg, hudi"}
    delta_commit(tmp_path, delta_metadata([field("id", "long")], **both))
    assert everything(tmp_path) == [(1,)]


@pytest.mark.classic
def test_two_logs_on_other_storage_are_left_to_the_connector(tmp_path, spark, setting, monkeypatch):
    with_another_log(tmp_path / "t", "iceberg")
    path, properties = "viewfs://tables/mount/t", {}
    with setting("fs.viewfs.mounttable.tables.link./mount", tmp_path.as_uri()):
        with pytest.raises(SketchError, match=r"needs Spark's connector for Delta.*viewfs"):
            everything(path)
        details = SimpleNamespace(collect=lambda: [{"properties": properties}])
        monkeypatch.setattr(tables, "_by_connector", lambda *_: FrameSource(spark.range(2)))
        monkeypatch.setattr(spark, "sql", {f"DESCRIBE DETAIL delta.`{path}`": details}.get)
        with pytest.raises(SketchError, match="both a Delta log and Iceberg metadata"):
            everything(path)
        properties["delta.universalFormat.enabledFormats"] = "iceberg"
        assert everything(path) == [(0,), (1,)]
