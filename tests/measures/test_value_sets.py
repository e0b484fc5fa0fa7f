"""Exact sets and their identities, against Python's own sets."""

import math
import pickle
from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparksketch.hashing.values import Values
from sparksketch.measures import value_sets
from sparksketch.measures.value_sets import ValueSets
from sparksketch.sketches.protocol import Batch

FLOATS = st.sampled_from([0.0, -0.0, math.nan, -math.nan, math.inf, 1.5])
TEXTS = st.sampled_from(["", "a", "a\0", "\0", "ab", "b", "a" * 16, "a" * 17, "a" * 16 + "b"])
KINDS = {
    pa.null(): st.none(),
    pa.bool_(): st.booleans(),
    pa.int8(): st.integers(-2, 2),
    pa.int64(): st.sampled_from([0, -1, 1 << 32, 2**63 - 1, -(2**63)]),
    pa.float32(): FLOATS,
    pa.float64(): FLOATS,
    pa.string(): TEXTS,
    pa.decimal128(18, 0): st.sampled_from([-(10**18) + 1, -1, 0, 1]).map(Decimal),
    pa.decimal128(38, 0): st.sampled_from([-1, 0, 1, 2**64, 2**64 - 1]).map(Decimal),
    pa.list_(pa.string()): st.lists(st.none() | TEXTS, max_size=2),
    pa.list_(pa.list_(pa.float64())): st.lists(
        st.none() | st.lists(st.none() | FLOATS, max_size=2), max_size=2
    ),
    pa.struct({"a": pa.string(), "b": pa.int64()}): st.tuples(
        st.none() | TEXTS, st.sampled_from([None, 0])
    ),
}


def as_sql_sees(value):
    if isinstance(value, list | tuple):
        return tuple(map(as_sql_sees, value))
    return "NaN" if isinstance(value, float) and math.isnan(value) else value


@st.composite
def tables(draw):
    kinds = draw(st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=3))
    row = st.tuples(st.integers(0, 1), *[st.none() | KINDS[kind] for kind in kinds])
    return kinds, draw(st.lists(row, min_size=1, max_size=60))


@settings(max_examples=400, derandomize=True, deadline=None)
@given(tables())
def test_values_of_every_type_are_equal_just_as_in_sql(table):
    kinds, rows = table
    groups, *columns = zip(*rows, strict=True)
    arrays = [pa.array([None, *c], kind)[1:] for c, kind in zip(columns, kinds, strict=True)]
    sets = ValueSets(kinds)
    sets.resize(2)
    sets.absorb(Batch(Values.together(list(map(Values, arrays)))), np.array(groups, np.int32))
    distinct = {as_sql_sees(row) for row in rows if None not in row}
    assert sets.counts.tolist() == [sum(row[0] == group for row in distinct) for group in (0, 1)]


def drawn(rng, is_text, size):
    numbers = np.where(rng.random(size) < 0.3, 7, rng.integers(0, rng.choice([5, 3000]), size))
    return pa.array([str(n) * (n % 9) for n in numbers]) if is_text else pa.array(numbers << 40)


@pytest.mark.parametrize("kind", ["numbers", "texts", "colliding texts"])
@pytest.mark.parametrize("groups", [1, 7])
def test_sets_stay_exact_through_many_runs_and_merges(monkeypatch, kind, groups):
    monkeypatch.setattr(value_sets, "_RUN", 500)
    monkeypatch.setattr(value_sets, "_FIRST_SETTLING", 30_000)
    if kind == "colliding texts":
        monkeypatch.setattr(value_sets, "words_of", lambda values: np.zeros(len(values), "u8"))
    rng, truth = np.random.default_rng(0), set()
    halves = [ValueSets([pa.int64() if kind == "numbers" else pa.string()]) for _ in range(2)]
    for step in range(40):
        sets, size = halves[step % 2], min(groups, 1 + step // 4)  # groups appear as it goes
        values = drawn(rng, kind != "numbers", rng.choice([1, 100, 2000]))
        owners = rng.integers(0, size, len(values), dtype=np.int32)
        truth |= set(zip(owners.tolist(), values.to_pylist(), strict=True))
        sets.resize(size)
        sets.absorb(Batch(Values(values.dictionary_encode() if step % 3 else values)), owners)
    halves[0].absorb_partials(halves[1].partials(), np.arange(groups, dtype=np.int32))
    assert dict(enumerate(halves[0].counts)) == Counter(group for group, _ in truth)
    lists = halves[0].partials().to_pylist()
    found = [(group, value) for group, values in enumerate(lists) for value in values]
    assert set(found) == {(g, v if kind == "numbers" else v.encode()) for g, v in truth}


def test_memory_follows_the_distinct_values_and_not_the_rows():
    sets, values = ValueSets([pa.int64()]), Values(pa.array(np.arange(100_000) % 1000))
    sets.resize(1)
    for _ in range(200):
        sets.absorb(Batch(values), None)
        assert sets.nbytes < 4 << 20
    assert sets.counts.tolist() == [1000]


@pytest.mark.parametrize("domain, passes", [(10**9, True), (50_000, False)])
def test_sets_pass_on_values_that_rarely_repeat_and_lose_none(domain, passes):
    numbers = np.random.default_rng(0).integers(0, domain, (12, 100_000))
    sets = ValueSets([pa.int64()])
    sets.resize(1)
    sets.room = 20 << 20
    for part in numbers:
        sets.add(pa.array(part), None)
    assert sets.is_passing == passes
    drained = np.concatenate([entries.values for entries in sets.drained()])
    assert np.array_equal(np.unique(drained), np.unique(numbers)) and sets.nbytes == 0


def test_a_partial_result_carries_its_values_and_no_spare_room():
    sets = ValueSets([pa.string()])
    sets.resize(1)
    sets.add(pa.array([f"{n:0100}" for n in range(1000)]), None)
    assert len(pickle.dumps(sets.partials())) < 120_000
