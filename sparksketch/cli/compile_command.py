"""The command that compiles the kernels ahead of their first use."""

from __future__ import annotations

import tempfile
from typing import Any

import sparksketch as ss
from sparksketch.cli.options import command
from sparksketch.cli.results.output import Output
from sparksketch.errors import SketchError

_COLUMNS = {
    "number": "id",
    "text": "string(id)",
    "few": "nullif(string(id % 3), '0')",
    "amount": "id / 3",
    "price": "decimal(id)",
    "ts": "timestamp_seconds(id * 9)",
}


@command()
def compile(out: Output) -> None:
    """Compile the usual kernels now, for an image or archive to carry."""
    from pyspark.sql import functions as F

    from sparksketch.arrow.kernel_cache import ADVICE, writable_folder
    from sparksketch.parquet import snappy

    if (cache_folder := writable_folder()) is None:
        raise SketchError(f"there is no folder for compiled kernels; {ADVICE}")
    snappy.decompress([])
    rows = out.run.spark.range(20_000).select(*[F.expr(e).alias(n) for n, e in _COLUMNS.items()])
    with tempfile.TemporaryDirectory() as folder:
        rows.write.parquet(path := f"file://{folder}/rows")
        ss.profile(path)
        for by in (None, "few"):
            sums: dict[str, Any] = {
                "rows": F.count("*"),
                "total": F.sum("amount"),
                "most": F.max("number"),
            }
            ss.summarize(path, by, distinct=ss.HyperLogLog().of("text"), **sums)
            for column in ("number", "text"):
                ss.count_distinct(path, column, by=by, exact=True)
            for weight in (None, "amount"):
                ss.top_k(path, "text", by=by, weight=weight)
                ss.sample(path, 10, by=by, weight=weight)
        ss.frequency(path, "text", ["1"])
        sketched: dict[str, Any] = {"distinct": "number", "top": "text", "frequency": "text"}
        ss.rollup(path, store := f"file://{folder}/store", time="ts", by="few", **sketched)
        ss.query(store, distinct="number", window=2)
    out.run.end_progress()
    out.run.say(f"Compiled kernels are in {cache_folder}")
