import numpy as np
import pyarrow as pa
import pytest

from sparksketch.arrow.slices import Run, Slices
from sparksketch.expressions.tree import Call, Field, evaluate
from sparksketch.hashing.values import Values, values_of


def scattered(texts, runs):
    """Lay texts out with gaps between them, as pages have, in so many runs."""
    found = []
    for part in np.array_split(np.array(texts, object), runs):
        data, starts, ends = b"", [], []
        for text in part:
            starts.append(len(data := data + b"\xffgap"))
            ends.append(len(data := data + (text or "").encode()))
        found.append(Run(*np.array([starts, ends], np.int32), np.frombuffer(data, np.uint8)))
    return Slices(found, pa.string(), np.array([text is not None for text in texts]))


@pytest.mark.parametrize("runs", [1, 3])
def test_slices_act_as_the_array_of_their_strings(runs):
    random = np.random.default_rng(0)
    texts = [None if n % 7 == 3 else ("abé" * 30)[:n] for n in random.integers(0, 70, 300)]
    slices, array = scattered(texts, runs), pa.array(texts)
    assert slices.array == array
    assert (values_of(slices).hashes == Values(array).hashes).all()
    assert (values_of(slices).digests == Values(array).digests)[slices.valid].all()
    for rows in (np.arange(0, 300, 7), random.integers(0, 300, 50), np.arange(0)):
        assert slices.take(rows).array == array.take(rows)
    for name, test in (("starts with", str.startswith), ("ends with", str.endswith)):
        for needle in ("", "abéa", "abé" * 6):
            call = Call(name, (Field("x"),), {"needle": needle.encode()})
            expected = [None if text is None else test(text, needle) for text in texts]
            assert evaluate(call, {"x": slices}, 300).to_pylist() == expected
