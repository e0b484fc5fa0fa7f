"""The guesses that choose a way for exact counts, on files whose true numbers are known."""

import os

import numpy as np
import pyarrow as pa
import pytest
from helpers import ON_DISK, write

from sparksketch.engine.query import Query
from sparksketch.engine.routes.survey import survey
from sparksketch.expressions.steps import Keep
from sparksketch.expressions.tree import Call, Field, Literal
from sparksketch.measures.distinct import ExactCount
from sparksketch.measures.measure import Input
from sparksketch.parquet.scan import File, Read, ReadSpec, Scan


def surveyed(folder, parts, kind=None, steps=()):
    """Survey `count(DISTINCT v) GROUP BY k` of a file for each part."""
    paths = [write(folder / f"{n:02}", **columns) for n, columns in enumerate(parts)]
    kinds = {"k": pa.int64(), "v": kind or pa.int64()}
    read = Read(kinds, {name: Field(name) for name in kinds}, steps)
    spec = ReadSpec([read], False, True, False, ON_DISK)
    files = [File(f"file:{path}", os.path.getsize(path), is_immutable=True) for path in paths]
    key, value = (Input(name, name, kind) for name, kind in kinds.items())
    return survey(Scan(spec, files, 1), Query({"": ExactCount(inputs=(value,))}, [key]))


def test_it_tells_how_many_groups_there_are_and_which_are_large(tmp_path):
    rng = np.random.default_rng(0)
    keys = rng.integers(1, 100_000, (20, 20_000)) * (rng.random((20, 20_000)) < 0.5)
    found = surveyed(tmp_path, [{"k": part, "v": rng.permutation(part)} for part in keys])
    assert found.rows == pytest.approx(keys.size, rel=0.1)
    assert len(np.unique(keys)) / 2 < found.groups.likely < found.groups.at_most
    assert found.common_shares == pytest.approx([0.5], abs=0.02)


def test_long_values_come_in_short_batches_and_are_no_fewer_for_that(tmp_path):
    texts = [f"{n:02000}" for n in range(30_000)]
    found = surveyed(tmp_path, [{"k": [0] * len(texts), "v": texts}], pa.string())
    assert (found.rows, found.text_bytes) == pytest.approx((30_000, 2000), rel=0.1)


def test_it_finds_the_few_files_that_a_range_of_sorted_data_leaves(tmp_path):
    parts = [{"k": ids, "v": ids} for ids in np.arange(24_000).reshape(24, -1)]
    bounds = [(">=", 3000), ("<", 9000)]
    steps = [Keep(Call(name, (Field("k"), Literal(pa.scalar(n))))) for name, n in bounds]
    assert surveyed(tmp_path, parts, steps=steps).groups.likely == pytest.approx(6000, rel=0.4)
