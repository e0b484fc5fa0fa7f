"""Small things that many tests share."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyspark
from pyspark.sql import functions as F

import sparksketch as ss
from sparksketch.storage.interface import Storages
from sparksketch.storage.local import LocalStorage

ROOT = Path(__file__).parent.parent
ON_DISK = Storages({"file://": LocalStorage("file://")})
HAS_THETA = hasattr(F, "theta_sketch_agg")
OLD_SPARK = pyspark.__version__.startswith("3.")


def write(path, options=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **(options or {}))
    return str(path)


def derived(frame):
    """The same rows, in a plan that the scan cannot take."""
    return frame.sample(1.0, seed=0)


def bag(frame):
    """The rows in any order. As text, so that NaN equals NaN and nested values can be hashed."""
    rows = frame.toDF(*[f"c{i}" for i in range(len(frame.columns))])
    texts = rows.selectExpr(*[f"hex(cast({name} AS string))" for name in rows.columns])
    return Counter(map(tuple, texts.collect()))


def rows(frame):
    return [tuple(row) for row in frame.collect()]


def zipf(seed, size, keys, exponent=1.1):
    chances = np.arange(1, keys + 1) ** -exponent
    return np.random.default_rng(seed).choice(keys, size, p=chances / chances.sum())


def merged_at_random(rng, sketches):
    """Merge in a random tree, with round trips through bytes along the way."""
    sketches = list(sketches)
    while len(sketches) > 1:
        first, second = (sketches.pop(rng.integers(len(sketches))) for _ in range(2))
        both = first.merge(second)
        sketches.append(ss.from_bytes(both.to_bytes()) if rng.random() < 0.5 else both)
    return sketches[0]


def everything(source, **options):
    """All of a source's rows, through the library."""
    return sorted(rows(ss.sample(source, fraction=1.0, seed=0, **options)), key=repr)
