"""What a person sees while Spark works."""

import numpy as np
import pytest
from helpers import HAS_THETA, write

import sparksketch as ss
from sparksketch.cli.progress import position_of
from sparksketch.parquet.meter import Meter, MeterReader, meter_file
from sparksketch.spark.jobs import StageProgress
from sparksketch.spark.jvm import elements


def test_a_scan_counts_each_of_its_bytes_once(spark, tmp_path):
    for day in range(3):
        write(tmp_path / "t" / str(day), {"row_group_size": 900}, v=np.arange(9000) + day * 9000)
    (path := tmp_path / "meter").touch()
    token = meter_file.set(str(path))
    try:
        ss.count_distinct(tmp_path / "t", "v", where="v > 10000")
    finally:
        meter_file.reset(token)
    with path.open("rb") as file:
        (meter := MeterReader(file)).update()
    assert meter.done == meter.total == sum(f.stat().st_size for f in tmp_path.glob("t/*"))
    meter.done //= 2
    assert position_of([StageProgress(1, 2, 0)], meter)[2:4] == (meter.total // 2, meter.total)
    assert position_of([StageProgress(1, 8, 2, 200)], meter)[2:4] == (50, 200)


def test_a_scan_on_other_machines_is_shown_in_bytes_until_its_stage_ends(tmp_path):
    (path := tmp_path / "meter").touch()
    token = meter_file.set(str(path))
    Meter.for_pass(800)
    meter_file.reset(token)
    with path.open("rb") as file:
        (meter := MeterReader(file)).update()
    assert position_of([], meter) is None
    scan, merge = (position_of([StageProgress(stage, 8, 2)], meter) for stage in (1, 2))
    assert (scan.done, scan.total, scan.is_in_bytes) == (200, 800, True)
    assert (merge.done, merge.total, merge.is_in_bytes) == (2, 8, False)


def test_on_connect_a_tag_names_the_question(spark, connect, events, monkeypatch):
    if not connect:
        pytest.skip("needs Spark Connect")
    sent, make = set(), spark.client._execute_plan_request_with_metadata

    def noted(*arguments, **options):
        sent.update((request := make(*arguments, **options)).tags)
        return request

    monkeypatch.setattr(spark.client, "_execute_plan_request_with_metadata", noted)
    ss.count_distinct(events, "user", by="country")
    assert sent == {"sparksketch count_distinct(country; user)"} and not spark.getTags()
    ss.sql(f"SELECT country, count(DISTINCT user) FROM parquet.`{events}` GROUP BY 1")
    assert ("sparksketch sql: count(DISTINCT user)" in sent) == HAS_THETA


@pytest.mark.classic
def test_jobs_name_their_question_after_the_users_description(spark, events):
    context = spark.sparkContext

    def latest():
        context._jsc.sc().listenerBus().waitUntilEmpty()
        return (
            elements(context._jsc.sc().statusStore().jobsList(None).take(1))[0].description().get()
        )

    context.setJobDescription("nightly")
    try:
        ss.count_distinct(events, "user", by="country")
        assert latest() == "nightly - sparksketch count_distinct(country, user)"
        ss.sql(f"SELECT count(DISTINCT concat(product, '<a>')) FROM parquet.`{events}`")
        assert (
            latest().startswith("nightly - sparksketch sql: count(DISTINCT")
            and "<a" not in latest()
        )
        assert context.getLocalProperty("spark.job.description") == "nightly"
    finally:
        context.setJobDescription(None)
