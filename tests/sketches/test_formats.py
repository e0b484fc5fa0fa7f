"""Stored bytes: the golden files of each format version, and damage of every kind."""

import os
import random
import tracemalloc
from pathlib import Path

import datasketches
import numpy as np
import pyarrow as pa
import pytest

import sparksketch as ss
from sparksketch.sketches import reservoir
from sparksketch.sketches.protocol import one_blob
from sparksketch.values import records

GOLDEN = Path(__file__).parent.parent / "golden"
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 600))
ROWS = [("a", 1), ("b", None), ("a", 1), ("", 3)]
EXAMPLES = {
    "hll_list": lambda: ss.HyperLogLog().update(["a", "", "é"]),
    "hll_set": lambda: ss.HyperLogLog().update(np.arange(100) / 2),
    "hll_dense": lambda: ss.HyperLogLog(8).update(np.arange(1_000_000)),
    "theta_one": lambda: ss.Theta().add("é"),
    "theta_exact": lambda: ss.Theta().update(ROWS),
    "theta_sampled": lambda: ss.Theta(4).update(range(1000)),
    "redis_sparse": lambda: ss.RedisHyperLogLog().update(["a", "", "é", *range(100)]),
    "redis_dense": lambda: ss.RedisHyperLogLog().update(range(5000)),
    "postgres_explicit": lambda: ss.PostgresHyperLogLog().update(["a", "", "é", 1, True]),
    "postgres_sparse": lambda: ss.PostgresHyperLogLog().update(np.arange(200, dtype=np.int32)),
    "postgres_full": lambda: ss.PostgresHyperLogLog(6, 4).update(range(5000)),
    "count_min_sparse": lambda: ss.CountMin().update(ROWS),
    "count_min_dense": lambda: ss.CountMin(0.2, 0.1).update(range(500)),
    "top_k": lambda: ss.TopK(2, 2).update(ROWS),
    "top_k_fractional": lambda: ss.TopK(2).update([[1], [], [1]], [0.5, 0.25, 2]),
    "count_min_top_k": lambda: ss.CountMinTopK(2).update(ROWS),
    "reservoir": lambda: ss.Reservoir(3, seed=1).update(ROWS),
}


def answers(sketch):
    if isinstance(sketch, ss.Reservoir):
        return sketch.count, sketch.items()
    if sketch.answers in ("distinct", "served"):
        return sketch.bounds()
    if hasattr(sketch, "top"):
        return sketch.top()
    return sketch.bounds([("a", 1), ("z", 0)] if sketch.total < 9 else [1, 900])[1].tolist()


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_version_opens_and_the_latest_is_what_we_write(name):
    versions = [path.read_bytes() for path in sorted(GOLDEN.glob(f"v?_{name}.bin"))]
    fresh = EXAMPLES[name]()
    assert len(versions) == (2 if name.startswith("count_min") else 1)
    assert all(answers(ss.from_bytes(stored)) == answers(fresh) for stored in versions)
    if name != "reservoir":  # Arrow's own framing may vary between its releases
        assert fresh.to_bytes() == versions[-1]


def resealed(data):
    """With a right checksum, so that the damage reaches the parser."""
    if data[:3] != records.MAGIC or len(data) < records.HEADER_BYTES:
        return data
    return data[:5] + records.seal(records.Format("any", 0, 1), one_blob(data[13:]))[0].as_py()[5:]


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(len(data) if rng.random() < 0.6 else min(len(data), 60))
        choice = rng.random()
        if choice < 0.55:
            data[at] = rng.choice([0, 1, 0x7F, 0x80, 0xFF, rng.randrange(256)])
        elif choice < 0.8:
            data[at] ^= 1 << rng.randrange(8)
        elif choice < 0.92:
            data[at : at + 4] = rng.choice([b"\xff\xff\xff\x7f", b"\xff" * 4, b"\0" * 4])
        else:
            data[at + 1 :] = rng.randbytes(rng.randrange(9))
    return bytes(data)


def compressed_theta():
    """Serial version 4, which Spark writes and we only read."""
    ours = EXAMPLES["theta_sampled"]().to_bytes()
    return datasketches.compact_theta_sketch.deserialize(ours).serialize(compress=True)


@pytest.mark.parametrize("name", [*EXAMPLES, "theta_compressed"])
def test_hostile_bytes_give_a_working_sketch_or_our_error(name):
    rng = random.Random(name)
    data = EXAMPLES[name]().to_bytes() if name in EXAMPLES else compressed_theta()
    answers(ss.merge(ss.from_bytes(data), ss.from_bytes(data)))  # compile before measuring
    refused = 0
    tracemalloc.start()
    for _ in range(ROUNDS):
        try:
            sketch = ss.from_bytes(resealed(damaged(data, rng)))
            answers(sketch)
            ss.from_bytes(sketch.to_bytes()).merge(sketch)
        except ss.SketchError:
            refused += 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert refused > ROUNDS / 50
    assert peak < 20_000_000


# Those two forms do not record their length.
@pytest.mark.parametrize("name", sorted({*EXAMPLES} - {"postgres_explicit", "postgres_sparse"}))
def test_every_truncation_is_refused(name):
    data = EXAMPLES[name]().to_bytes()
    for length in range(len(data)):
        with pytest.raises(ss.SketchError):
            ss.from_bytes(data[:length])


def test_a_flipped_bit_fails_the_checksum_and_a_newer_version_says_so():
    data = EXAMPLES["top_k"]().to_bytes()
    with pytest.raises(ss.SketchError, match="corrupt"):
        ss.from_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    with pytest.raises(ss.SketchError, match="newer sparksketch"):
        ss.from_bytes(data[:4] + b"\2" + data[5:])


def test_rows_whose_first_message_is_not_a_schema_are_refused():
    stored = (GOLDEN / "v1_reservoir.bin").read_bytes()
    data, stream = bytearray(stored), stored.index(b"\xff\xff\xff\xff\xd0\0\0\0")
    message_type, child_offset = stream + 29, stream + 85
    data[message_type], data[child_offset : child_offset + 3] = 0, b"\xff\xff\x7f"
    with pytest.raises(ss.SketchError, match="corrupt"):
        ss.from_bytes(resealed(bytes(data)))


@pytest.mark.parametrize("bomb", ["compressed", "nulls"])
def test_a_reservoir_that_would_swell_is_refused(bomb, monkeypatch):
    def write_bomb(_):
        nulls = pa.LargeListArray.from_arrays(
            [0, 2**40], pa.Array.from_buffers(pa.null(), 2**40, [None])
        )
        table = pa.table({"item": nulls if bomb == "nulls" else [1]})
        options = pa.ipc.IpcWriteOptions(
            compression="zstd" if bomb == "compressed" else None, allow_64bit=True
        )
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)
        return sink.getvalue().to_pybytes()

    monkeypatch.setattr(reservoir, "write_rows", write_bomb)
    with pytest.raises(ss.SketchError):
        ss.from_bytes(ss.Reservoir().add(1).to_bytes())
