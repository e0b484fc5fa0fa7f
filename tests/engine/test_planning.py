"""Plans are values that are made with no job, and one loop tries again with what jobs find."""

import dataclasses
import doctest
import typing

import numpy as np
import pytest
from helpers import derived, write
from py4j.protocol import Py4JNetworkError
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import sparksketch as ss
from sparksketch.engine.obstacles import Facts, Obstacle, until_done
from sparksketch.engine.planning import plan
from sparksketch.engine.routes import arguments
from sparksketch.engine.running import run
from sparksketch.errors import Unscannable
from sparksketch.rewrite import samples, top
from sparksketch.rewrite.counting import distinct
from sparksketch.rewrite.steps import Options, read_plan


@pytest.fixture
def no_job(spark, events):
    """Fail if the test starts a job. It gives the events, whose footer Spark has read already."""
    frame, context = spark.read.parquet(events), spark.sparkContext
    frame.createOrReplaceTempView("planned")
    context.setJobGroup(group := f"no job {id(frame)}", "")
    yield frame
    context.setLocalProperty("spark.jobGroup.id", None)
    context._jsc.sc().listenerBus().waitUntilEmpty()
    assert not context.statusTracker().getJobIdsForGroup(group)


@pytest.mark.classic
def test_a_plan_has_its_route_files_columns_and_measures(no_job):
    planned = plan(ss.summarize.request(no_job, "country", where="id > 5", n=F.sum("quantity")))
    assert (planned.route, len(planned.scan.all_files)) == ("scan", 3)
    assert sorted(planned.scan.columns) == ["country", "id", "quantity"]
    assert [type(m).__name__ for m in planned.request.query.measures.values()] == ["Sum"]
    assert (len(planned.scan.branches[0].read.steps), planned.scan.tables) == (1, [])
    with pytest.raises(dataclasses.FrozenInstanceError):
        planned.scan = None


@pytest.mark.classic
def test_a_plan_heeds_facts_and_gives_its_reason(no_job):
    request = ss.top_k.request(no_job, "product", exact=True)
    assert str(plan(request, Facts(against_scan="it is odd"))) == "DataFrame route: it is odd"
    assert "cannot run: Sample" in plan(ss.sample.request(derived(no_job), 5)).reason
    with pytest.raises(Unscannable, match="it is odd"):
        plan(dataclasses.replace(request, needs_scan=True), Facts(against_scan="it is odd"))


@pytest.mark.classic
@pytest.mark.parametrize(
    "source, condition",
    [
        ("planned", "if a file or a value is one that only Spark can handle"),
        ("planned WHERE reverse(product) = '1p'", "is given over 100,000 distinct values"),
        (
            "planned JOIN range(5) USING (id)",
            "if a join's other side fails or has over 40,000,000 rows",
        ),
        ("(SELECT * FROM planned ORDER BY rand() LIMIT 5)", "depends on the answers before it"),
    ],
)
def test_explain_says_what_in_the_data_would_change_the_route(no_job, source, condition):
    assert condition in ss.explain(f"SELECT count(DISTINCT user) FROM {source}")


@pytest.mark.classic
@pytest.mark.parametrize("rule", [distinct, top, samples], ids=lambda rule: rule.__name__)
def test_each_rules_example(spark, no_job, rule):
    names = {"spark": spark, "read_plan": read_plan, "Options": Options}
    failed, tried = doctest.testmod(rule, extraglobs=names)
    assert (failed, tried > 1) == (0, True)


@pytest.mark.classic
def test_a_rule_leaves_the_plan_that_it_is_given(spark, no_job):
    before = read_plan(spark.sql("SELECT count(DISTINCT user) FROM planned"))
    after = distinct.distinct_counts(before, Options())
    assert (len(before.questions), len(after.questions)) == (0, 1)
    assert "an exact count" in str(distinct.distinct_counts(before, Options(exact=True)))


@pytest.mark.classic
def test_a_plan_that_meets_an_obstacle_is_made_again(spark, tmp_path, monkeypatch, route):
    monkeypatch.setattr(arguments, "MAX_VALUES", 3)
    path = write(tmp_path / "a", s=list("abcde"))
    planned = plan(ss.count_distinct.request(path, F.reverse("s")))
    assert (planned.route, run(planned).first().estimate, route()) == ("scan", 5, "DataFrame")


def attempts(*errors):
    """Return the facts of each attempt, when the first ones raise these errors."""
    seen = []

    def attempt(facts):
        seen.append(facts)
        if len(seen) <= len(errors):
            raise errors[len(seen) - 1]

    until_done(attempt)
    return seen


def test_each_attempt_knows_what_the_earlier_ones_found():
    seen = attempts(
        Obstacle(has_many_groups=True), Unscannable("odd"), Obstacle(summary_capacity=9)
    )
    assert seen[1:] == [
        Facts(has_many_groups=True),
        Facts(against_scan="odd"),
        Facts(against_scan="odd", summary_capacity=9),
    ]


@pytest.mark.parametrize(
    "errors",
    [[ss.SketchError("bad")], [Unscannable("one"), Unscannable("two")], [Obstacle(restarts=1)] * 2],
)
def test_a_failure_that_shows_nothing_new_is_raised(errors):
    with pytest.raises(type(errors[-1])) as raised:
        attempts(*errors)
    assert raised.value is errors[-1]


def test_a_cancel_is_raised_whatever_it_was_turned_into():
    error = Unscannable("Spark failed")
    error.__cause__ = Py4JNetworkError("the JVM is gone")
    with pytest.raises(Py4JNetworkError):
        attempts(error)


@pytest.mark.classic
def test_a_first_pass_that_stops_its_other_tasks_falls_back(spark, tmp_path, setting, route):
    write(tmp_path / "0.parquet", u=np.arange(10))
    values = np.random.default_rng(0).integers(0, 2**62, (7, 150_000))
    for number, part in enumerate(values, 1):
        write(tmp_path / f"{number}.parquet", u=part)
    setting("spark.sql.files.minPartitionNum", "8")
    (row,) = ss.count_distinct(str(tmp_path), F.expr("hex(u)")).collect()
    assert row.estimate == pytest.approx(values.size, rel=0.03)
    assert route() == "DataFrame"


def test_the_types_of_a_question_can_be_looked_up():
    hints = typing.get_type_hints(ss.count_distinct)
    assert DataFrame in typing.get_args(hints["source"])
    assert hints["return"] is DataFrame
