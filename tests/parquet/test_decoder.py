"""Our decoding of pages, against pyarrow's. FUZZ_ROUNDS sets the number of files."""

import os
import tracemalloc
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ON_DISK, write

from sparksketch.arrow.buffers import decoded, whole
from sparksketch.errors import SketchError, Unscannable
from sparksketch.expressions.steps import Keep
from sparksketch.expressions.tree import Call, Field
from sparksketch.hashing import arrays
from sparksketch.parquet import batch_sizes, codecs, pages
from sparksketch.parquet.opening import open_piece, read_chunks
from sparksketch.parquet.scan import File, Piece, Read, ReadSpec

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
KINDS = [pa.string(), pa.binary(), pa.int64(), pa.int32(), pa.int16(), pa.int8(), pa.date32()]
KINDS += [pa.float32(), pa.float64(), pa.timestamp("us", "UTC"), pa.decimal128(12, 2)]


@pytest.fixture(autouse=True)
def our_snappy(monkeypatch):
    monkeypatch.setattr(codecs, "BYTES_BEFORE_COMPILING", 0)


def spec_of(path, stored, steps=(), **options):
    read = Read(stored, {"v": Field("v")}, steps)
    size = os.path.getsize(path)
    piece = Piece(File(f"file:{path}", size, is_immutable=True), 0, 0, size)
    return replace(ReadSpec([read], False, True, False, ON_DISK), **options), piece


def joined(parts, kind):
    return pa.concat_arrays([pa.nulls(0, kind), *map(decoded, parts)])


def ours(path, kind, filtered=False, **options):
    stored = {"v": kind, "wanted": pa.bool_()} if filtered else {"v": kind}
    spec, piece = spec_of(path, stored, [Keep(Field("wanted"))] * filtered, **options)
    return joined([chunk.columns["v"].array for chunk in read_chunks(spec, [piece])], kind)


def taken(path, kind, rows):
    spec, piece = spec_of(path, {"v": kind})
    with open_piece(spec, piece) as file:
        (group,) = file.row_groups()
        picks = ((part, part) for part in np.array_split(rows, 3))
        return joined([found["v"] for found, _ in file.take(group, picks, file.read.outputs)], kind)


def same(one, other):
    """Bit for bit, so that NaN equals NaN."""
    if pa.types.is_floating(one.type):
        bits = pa.int32() if one.type == pa.float32() else pa.int64()
        return one.view(bits).equals(other.view(bits))
    return (
        one.cast(pa.binary()).equals(other.cast(pa.binary()))
        if one.type == "string"
        else one.equals(other)
    )


def runs(rng, size, share):
    return np.repeat(rng.random(size) < share, rng.choice([1, 9, 300]))[:size]


def random_file(rng, path):
    kind, size = KINDS[rng.integers(len(KINDS))], int(rng.choice([1, 7, 200, 3000]))
    numbers = rng.integers(-(top := rng.choice([1, 4, 100, 10**9])), top, size)
    numbers = np.repeat(numbers, rng.choice([1, 1, 40]))[:size]
    nulls = runs(rng, size, rng.choice([0, 0, 0.1, 0.9, 1]))
    if kind in (pa.string(), pa.binary()):
        values = pa.array([str(n) * int(n % 7) for n in numbers], pa.string(), mask=nulls).cast(
            kind
        )
    elif pa.types.is_decimal(kind):
        values = pa.array(numbers.astype(np.int32), mask=nulls).cast(kind)
    else:
        plain = numbers.astype(f"{'f' if pa.types.is_floating(kind) else 'i'}{kind.bit_width // 8}")
        values = pa.array(plain, mask=nulls).view(kind)
    wanted = runs(rng, size, rng.choice([0.01, 0.5, 0.99]))
    schema = pa.schema([("v", kind, nulls.any() or rng.random() < 0.7), ("wanted", pa.bool_())])
    options = {
        "compression": rng.choice(["none", "none", "snappy", "zstd", "gzip", "brotli"]),
        "data_page_version": rng.choice(["1.0", "2.0"]),
        "use_dictionary": bool(rng.random() < 0.6),
        "dictionary_pagesize_limit": int(rng.choice([64, 1 << 20])),
        "data_page_size": int(rng.choice([50, 1000, 1 << 20])),
        "write_batch_size": int(rng.choice([13, 1024])),
        "write_statistics": bool(rng.random() < 0.5),
        "write_page_checksum": bool(rng.random() < 0.2),
        "use_deprecated_int96_timestamps": bool(rng.random() < 0.5),
    }
    if hasattr(pa, "uuid"):  # older releases lack the option
        options["store_decimal_as_integer"] = True
    pq.write_table(pa.table([values, wanted], schema=schema), path, **options)
    return values, wanted


def test_all_rows_or_some_of_random_files(tmp_path, monkeypatch):
    for seed in range(ROUNDS):
        rng, path = np.random.default_rng(seed), tmp_path / "a"
        values, wanted = random_file(rng, path)
        monkeypatch.setattr(batch_sizes, "BATCH_ROWS", int(rng.choice([50, 777, 100_000])))
        assert same(ours(path, values.type), values), seed
        assert same(ours(path, values.type, filtered=True), values.filter(wanted)), seed
        assert same(taken(path, values.type, np.flatnonzero(wanted)), values.filter(wanted)), seed
        distinct = ours(path, values.type, ignores_repeats=True)
        assert len(distinct.drop_null().unique()) == len(values.drop_null().unique()), seed


def damaged(rng, data, start, end):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 3])):
        at = start + int(rng.integers(end - start if rng.random() < 0.6 else min(end - start, 40)))
        data[at] = rng.choice([0, 255, 127, rng.integers(256), data[at] ^ 1 << rng.integers(8)])
    return data


def test_damage_gives_pyarrows_values_or_our_own_error(tmp_path):
    outcomes = Counter()
    for seed in range(ROUNDS):
        rng, path = np.random.default_rng([1, seed]), tmp_path / "a"
        values, _ = random_file(rng, path)
        data, size = path.read_bytes(), pq.read_metadata(path).row_group(0).column(0)
        for attempt in range(20):
            path.write_bytes(damaged(rng, data, 4, 4 + size.total_compressed_size))
            try:
                ours(path, values.type, filtered=True)
                found = ours(path, values.type)
            except (Unscannable, SketchError):
                outcomes["refused"] += 1
                continue
            if same(found, values):
                outcomes["harmless"] += 1
                continue
            outcomes["other values"] += 1
            theirs = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read(["v"])["v"]
            assert same(found, whole(theirs).view(values.type)), (seed, attempt)
    print(dict(outcomes))
    assert len(outcomes) == 3


@pytest.fixture
def pages_read(monkeypatch):
    seen, contents = [], pages.ColumnChunk.contents
    monkeypatch.setattr(batch_sizes, "BATCH_ROWS", 1000)
    monkeypatch.setattr(
        pages.ColumnChunk,
        "contents",
        lambda self, some: seen.extend(some) or contents(self, some),
    )
    return seen


SMALL_PAGES = {"data_page_size": 1, "write_batch_size": 100}


def test_pages_in_which_no_row_passes_are_not_read(tmp_path, pages_read):
    numbers, options = np.arange(10_000), {**SMALL_PAGES, "use_dictionary": False}
    path = write(tmp_path / "a", options, v=numbers, wanted=np.isin(numbers, [5, 7, 9950]))
    assert (ours(path, pa.int64(), filtered=True).to_pylist(), len(pages_read)) == ([5, 7, 9950], 2)
    assert (taken(path, pa.int64(), np.array([3, 5000])).to_pylist(), len(pages_read)) == (
        [3, 5000],
        4,
    )


@pytest.mark.parametrize(
    ("entries", "last", "most_pages"),
    [("ab", 0, 11), ("abc", 0, 101), ("abc", 2, 101)],
)
def test_codes_are_read_until_every_entry_is_seen(tmp_path, pages_read, entries, last, most_pages):
    values = pa.DictionaryArray.from_arrays([0, 1] * 4999 + [0, last], list(entries))
    path = write(tmp_path / "a", {**SMALL_PAGES, "store_schema": False}, v=values)
    found = ours(path, pa.string(), ignores_repeats=True)
    assert (set(found.to_pylist()), len(pages_read)) == (set(values.to_pylist()), most_pages)


@pytest.mark.parametrize("entries", [3, 5000])
def test_no_more_headers_are_read_if_the_footer_rules_out_plain_pages(
    tmp_path, monkeypatch, entries
):
    values = np.append(np.arange(3 * batch_sizes.BATCH_ROWS) % 3, np.arange(entries))
    options = {"version": "1.0", "dictionary_pagesize_limit": 1000, "data_page_size": 1000}
    path, headers = write(tmp_path / "a.parquet", options, v=values), []
    read = pages.ColumnChunk._pages_at
    monkeypatch.setattr(
        pages.ColumnChunk,
        "_pages_at",
        lambda *given: headers.extend(found := read(*given)) or found,
    )
    assert len(ours(path, pa.int64()).unique()) == entries
    everything = len(headers)
    assert len(ours(path, pa.int64(), ignores_repeats=True).unique()) == entries
    assert (len(headers) < 1.5 * everything) == (entries == 3)


def test_a_late_null_is_found_where_an_expression_could_count_it(tmp_path, pages_read):
    path = write(tmp_path / "a", SMALL_PAGES, v=["a"] * 9999 + [None])
    spec, piece = spec_of(path, {"v": pa.string()}, ignores_repeats=True)
    read = replace(spec.reads[0], outputs={"v": Call("is null", (Field("v"),))})
    chunks = read_chunks(replace(spec, reads=[read]), [piece])
    assert joined([c.columns["v"].array for c in chunks], pa.bool_()).true_count == 1


def test_a_few_strings_hold_only_their_own_memory(tmp_path):
    path = write(tmp_path / "a", {"use_dictionary": False}, v=[f"{n:050}" for n in range(20_000)])
    spec, piece = spec_of(path, {"v": pa.string()})
    with open_piece(spec, piece) as file:
        (group,), rows = file.row_groups(), np.array([7])
        list(file.take(group, iter([(rows, rows)]), file.read.outputs))  # loads the kernels
        tracemalloc.start()
        kept = list(file.take(group, iter([(rows, rows)]), file.read.outputs))
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert (len(kept), held < 100_000) == (1, True)


def test_a_miscounted_page_that_a_sample_passes_is_noticed(tmp_path, pages_read):
    path = tmp_path / "a"
    write(
        path,
        {**SMALL_PAGES, "use_dictionary": False, "data_page_version": "1.0"},
        v=np.arange(10_000),
    )
    path.write_bytes(path.read_bytes().replace(b"\x2c\x15\xc8\x01", b"\x2c\x15\xca\x01", 1))
    with pytest.raises(Unscannable, match="too many rows"):
        taken(path, pa.int64(), np.array([500]))


def test_a_dictionary_is_hashed_once_for_its_row_group(tmp_path, pages_read, monkeypatch):
    hashed, hash_plain = [], arrays._hash_plain
    monkeypatch.setattr(
        arrays, "_hash_plain", lambda a, out: hashed.append(a) or hash_plain(a, out)
    )
    values = pa.array(list("abc") * 3000)
    spec, piece = spec_of(write(tmp_path / "a", v=values), {"v": pa.string()})
    found = np.concatenate([chunk.columns["v"].hashes for chunk in read_chunks(spec, [piece])])
    assert (list(map(len, hashed)), len(arrays._kept)) == ([3], 0)
    assert np.array_equal(found, arrays.hash_array(values))


@pytest.mark.parametrize("entries", [2, 3, 200, 5000, 70_000, 300_000])
def test_codes_of_every_width_are_unpacked(tmp_path, entries):
    values = pa.array(np.random.default_rng(0).permutation(600_000) % entries)
    path = write(tmp_path / "a", {"dictionary_pagesize_limit": 1 << 23}, v=values)
    assert ours(path, pa.int64()).equals(values)


def test_codes_are_skipped_for_a_dictionary_that_is_larger_than_a_batch(tmp_path, pages_read):
    path = write(tmp_path / "a", SMALL_PAGES, v=np.arange(30_000) % 3000)
    assert len(ours(path, pa.int64(), ignores_repeats=True).unique()) == 3000
    assert len(pages_read) == 31
