"""Sketches for each day and group, kept as Parquet under one manifest (docs/store.md).

Data files never change. A write adds new ones and then replaces the manifest in one step, so a
reader sees the old state or the new. Only `rollup` and `on_spark` import Spark.
"""
