"""Where a computed result lives, so that every action sees it and Spark knows its size.

A small result moves to the driver. A large one stays in the executors' cache, with its lineage if
it can be computed again. Any other is checkpointed: in the checkpoint folder if the user has set
one, until the result is dropped or the session ends, and else on the executors.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyspark
from pyspark.sql import Column, DataFrame, Observation, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparksketch.arrow.buffers import as_batch, columns_of
from sparksketch.naming import backticked
from sparksketch.spark import remote_caches
from sparksketch.spark.jvm import elements, frame_of, in_session, jvm_class
from sparksketch.spark.session import is_classic, keeping_the_active_session, with_session_tags
from sparksketch.spark.shipping import PROBLEM, raise_problem, ship
from sparksketch.spark.types import arrow_type, needs_restoring, nullable, spark_type

SMALL_BYTES = 8 << 20
_LOGICAL = "org.apache.spark.sql.catalyst.plans.logical"


def local_frame(spark: SparkSession, rows: pa.RecordBatch | pa.Table) -> DataFrame:
    """Make a DataFrame of Arrow data on the driver, with no lossy step through Python values."""
    schema: Any = spark_type(pa.struct(rows.schema))
    batch = as_batch(columns_of(rows), pa.schema(arrow_type(schema)))
    if not pyspark.__version__.startswith("3."):
        with keeping_the_active_session(spark):  # PySpark would make this one active
            return spark.createDataFrame(pa.Table.from_batches([batch]), schema)
    return on_driver(spark.range(1, numPartitions=1).mapInArrow(ship(lambda _: [batch]), schema))


def collect_arrow(frame: Any) -> pa.Table:
    """Collect the frame's rows as an Arrow table, in the types that `arrow_type` gives."""
    schema = pa.schema([(field.name, arrow_type(field.dataType)) for field in frame.schema])
    if any(nullable(field.dataType) != field.dataType for field in frame.schema):
        # PySpark refuses a null struct that has a field which cannot be null.
        frame = frame.select(
            *[frame[i].cast(nullable(f.dataType)) for i, f in enumerate(frame.schema)]
        )
    # `_collect_as_arrow` is Spark 3.5's name for it.
    batches = (
        frame.toArrow().to_batches()
        if hasattr(type(frame), "toArrow")
        else frame._collect_as_arrow()
    )
    return pa.Table.from_batches([as_batch(columns_of(batch), schema) for batch in batches], schema)


def cache_on_executors(frame: DataFrame, *, repeatable: bool) -> DataFrame:
    """Cache the frame on the executors, evaluated at most once, for as long as anything uses it.

    If an executor is lost, a `repeatable` frame computes the missing part again; any other fails.
    """
    if not is_classic(frame.sparkSession):
        return remote_caches.persisted(frame) if repeatable else remote_caches.checkpointed(frame)
    if not repeatable:
        return frame.localCheckpoint()
    # A local checkpoint that never cuts its lineage. Unlike with `persist`, the rows are not
    # encoded as columns, and Spark frees them when the last DataFrame that uses them is gone.
    result = frame.localCheckpoint(eager=False)
    rdd = result._jdf.queryExecution().analyzed().rdd()
    getattr(rdd, "checkpointData_$eq")(_option(frame.sparkSession))
    return result


def cache_with_totals(
    rows: DataFrame, total: Column, narrow: Callable[[DataFrame], DataFrame], *, repeatable: bool
) -> tuple[DataFrame, Any]:
    """Cache `narrow(rows)` on the executors, and total all the rows in the same evaluation."""
    name = f"sparksketch-{uuid.uuid4()}"
    if not is_classic(rows.sparkSession):
        observation = Observation(name)
        cached = remote_caches.persisted(narrow(rows.observe(observation, total.alias("total"))))
        cached.count()  # a checkpoint would not report what it observed
        return remote_caches.checkpointed(cached), observation.get.get("total")
    narrowed = narrow(rows.observe(name, total))
    result = cache_on_executors(narrowed, repeatable=repeatable)
    if repeatable:
        result.count()  # it has not run yet
    # Spark drops the observation if it can prove that there are no rows.
    observed = narrowed._jdf.queryExecution().observedMetrics().get(name)
    return result, observed.get().get(0) if observed.isDefined() else None


def materialize(
    frame: DataFrame, *, repeatable: bool, spark: SparkSession | None = None
) -> DataFrame:
    """Compute a result now, and keep it on the driver if it is small, or else on the cluster.

    Columns must have plain, distinct names. If the last is PROBLEM, a problem that a task reported
    is raised, and the column is dropped. The result belongs to `spark`, or to the frame's session.
    """
    frame = in_session(
        spark or frame.sparkSession, cache_on_executors(frame, repeatable=repeatable)
    )
    reported = PROBLEM in frame.columns
    problem = f"min({PROBLEM})" if reported else "string(NULL)"
    (facts,) = frame.selectExpr(f"{_total_bytes(frame)} AS size", f"{problem} AS problem").collect()
    raise_problem(facts.problem)
    if reported:
        frame = raising_problems(frame)
    return placed(frame, facts.size, repeatable=repeatable)


def placed(frame: DataFrame, size: int, *, repeatable: bool) -> DataFrame:
    """Move a cached result of `size` bytes to the driver if it is small, or tell Spark its size."""
    classic = is_classic(frame.sparkSession)
    if size <= SMALL_BYTES and (classic or not needs_restoring(frame.schema)):
        return on_driver(frame)
    if not classic:
        if repeatable:
            return frame
        # A checkpoint has only its source's estimate, and a cache has its own size.
        frame = remote_caches.persisted(frame)
        frame.count()
        return frame
    if not repeatable and frame.sparkSession.sparkContext.getCheckpointDir():
        frame = _checkpointed(frame)
    return _with_size(frame, size)


def collect_if_small(frame: DataFrame, *, most_rows: int, most_bytes: int) -> pa.Table | None:
    """Collect a cached frame as Arrow, if it is within these limits. Its names must be plain."""
    (facts,) = frame.selectExpr("count(*) AS rows", f"{_total_bytes(frame)} AS size").collect()
    return collect_arrow(frame) if facts.rows <= most_rows and facts.size <= most_bytes else None


def _total_bytes(frame: DataFrame) -> str:
    parts = [
        _bytes_of(field.name, field.dataType) for field in frame.schema if field.name != PROBLEM
    ]
    return f"coalesce(sum({' + '.join(['8L', *parts])}), 0)"


def raising_problems(frame: DataFrame) -> DataFrame:
    """Drop the PROBLEM column, and make any action on the rows fail if a task reported one."""
    # The id, which is never negative, stops Spark from putting a later filter before this one.
    return frame.where(unless_problem(F.monotonically_increasing_id() >= 0)).drop(PROBLEM)


def unless_problem(value: Column) -> Column:
    """Wrap a column so that computing it raises the row's PROBLEM, if that is not null."""
    message = F.concat(F.lit("SketchError: "), F.regexp_replace(PROBLEM, r"^\w+: ", ""))
    return F.when(F.col(PROBLEM).isNull(), value).otherwise(F.raise_error(message))


def _bytes_of(value: str, kind: T.DataType) -> str:
    """Build SQL that estimates how many bytes the value takes in one of Spark's rows."""
    if isinstance(kind, T.StructType):
        # SQL text cannot name a field that has a twin, and Spark reads "${…}" in it as a variable.
        if len({field.name.lower() for field in kind if "${" not in field.name}) < len(kind):
            return _bytes_of(f"string({value})", T.StringType())
        names = [backticked(field.name) for field in kind]
        parts = [_bytes_of(f"{value}.{n}", f.dataType) for n, f in zip(names, kind, strict=True)]
        return " + ".join(["16", *parts])
    if isinstance(kind, T.MapType):
        keys = _bytes_of(f"map_keys({value})", T.ArrayType(kind.keyType))
        return f"{keys} + {_bytes_of(f'map_values({value})', T.ArrayType(kind.valueType))}"
    if isinstance(kind, T.ArrayType):
        each = _bytes_of("element", kind.elementType)
        return f"coalesce(aggregate({value}, 24L, (total, element) -> total + {each}), 8)"
    if isinstance(kind, T.StringType | T.BinaryType):
        return f"coalesce(octet_length({value}) + 12, 8)"
    if isinstance(kind, T.UserDefinedType) or kind.typeName() == "variant":
        return _bytes_of(f"string({value})", T.StringType())
    return "8"


def _option(spark: SparkSession, value: Any = None) -> Any:
    return jvm_class(spark, "scala.Option").apply(value)


def on_driver(frame: DataFrame) -> DataFrame:
    """Compute a frame that is known to be small, and return its rows as a local DataFrame."""
    spark = frame.sparkSession
    if not is_classic(spark):
        return spark.createDataFrame(collect_arrow(frame), frame.schema)
    query = frame._jdf.queryExecution()
    with with_session_tags(spark):
        rows = query.executedPlan().executeCollectIterator()._2().toList()
    no_stream = [] if pyspark.__version__.startswith("3.") else [_option(spark)]
    relation = jvm_class(spark, f"{_LOGICAL}.LocalRelation")
    return frame_of(spark, relation(query.analyzed().output(), rows, False, *no_stream))


def _with_size(frame: DataFrame, size: int) -> DataFrame:
    spark: Any = frame.sparkSession
    rdd = frame._jdf.queryExecution().toRdd()
    plain = spark._jsparkSession.internalCreateDataFrame(rdd, frame._jdf.schema(), False)
    plan = plain.queryExecution().analyzed()
    # Statistics hold a BigInt, which py4j cannot pass. So borrow those of a plan of the same size.
    like = spark.range(-(-size // 8)).select("id")._jdf.queryExecution().analyzed()
    estimator = jvm_class(spark, f"{_LOGICAL}.statsEstimation.SizeInBytesOnlyStatsPlanVisitor")
    statistics = estimator.visitProject(like)
    # The constructor's arguments differ between releases, so take them from the plan itself.
    first = [plan.productElement(i) for i in range(plan.productArity())]
    session, _, *rest = elements(plan.otherCopyArgs())
    rebuild = jvm_class(spark, plan.getClass().getName())
    return frame_of(spark, rebuild(*first, session, _option(spark, statistics), *rest))


def _checkpointed(frame: DataFrame) -> DataFrame:
    """Checkpoint a frame, and have its files deleted once it is dropped or the session ends."""
    spark: Any = frame.sparkSession
    context = spark.sparkContext._jsc.sc()
    result = frame.checkpoint(eager=False)
    rdd = result._jdf.queryExecution().analyzed().rdd()
    if context.cleaner().isDefined():
        context.cleaner().get().registerRDDCheckpointDataForCleanup(rdd, rdd.id())
    folder = jvm_class(spark, "org.apache.hadoop.fs.Path")(
        context.getCheckpointDir().get(), f"rdd-{rdd.id()}"
    )
    # A listener made of JDK classes alone, so that it needs neither a JAR nor a live Python.
    arguments = spark.sparkContext._gateway.new_array(jvm_class(spark, "java.lang.Object"), 2)
    arguments[0], arguments[1] = folder, True
    filesystem = folder.getFileSystem(context.hadoopConfiguration())
    delete = jvm_class(spark, "java.beans.Statement")(filesystem, "delete", arguments)
    interface = jvm_class(spark, "org.apache.spark.scheduler.SparkListenerInterface")
    context.addSparkListener(
        jvm_class(spark, "java.beans.EventHandler").create(
            interface._java_lang_class, delete, "execute", None, "onApplicationEnd"
        )
    )
    with with_session_tags(spark):
        rdd.count()
    return result
