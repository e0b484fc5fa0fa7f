"""Regular expressions and JSON paths, against Spark on generated input."""

import json
import random
from contextlib import suppress

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from sparksketch.errors import Unscannable
from sparksketch.expressions import patterns
from sparksketch.expressions.java_regex import translated

ATOMS = [*"abAk1 -é.]}", *(f"\\{c}" for c in "dwsWSD.\\t"), "[ab]", "[^a]", "[a-c1]", "[+-.]"]
ATOMS += [r"[\w-]", r"[^\s]"]
ODD = ["^", "$", r"\b", "[a&&b]", "[[a]]", "(?=a)", r"\1", "a*+", "[]", "a{,2}", r"\x41", "(?i)"]
ODD += [r"[\d-a]", "a{2}{3}", "a{01}", "(?<n>a)"]
REPEATS = ["", "", "", "*", "+", "?", "*?", "+?", "{2}", "{1,2}", "{0,}"]
LETTERS = "aaabbAkK1 -.\\\té\u212a\u0661\x0b\u2028\n😀"


def pattern_of(rng, depth=0):
    def atom():
        if depth < 2 and rng.random() < 0.3:
            return rng.choice(["({})", "(?:{})"]).format(pattern_of(rng, depth + 1))
        return rng.choice(ODD if rng.random() < 0.06 else ATOMS)

    sequences = range(rng.choice([1, 1, 2]))
    return "|".join(
        "".join(atom() + rng.choice(REPEATS) for _ in range(rng.randint(1, 3))) for _ in sequences
    )


def test_what_is_translated_matches_as_in_java(spark):
    rng = random.Random(0)
    texts = [
        "".join(rng.choices(LETTERS, k=rng.randint(0, 7))).rstrip("\n\u2028") for _ in range(300)
    ]
    values, cases = pa.array([None, *texts]), {}
    for _ in range(400):
        pattern = rng.choice(["", "", "(?i)", "^"]) + pattern_of(rng) + rng.choice(["", "", "$"])
        group, text = rng.choice([0, 1, 1, 2]), rng.choice(["", "<$0>", "$1é", "$2$1"])
        with suppress(Unscannable):
            cases["rlike", pattern, None] = patterns._matches(values, translated(pattern))
        with suppress(Unscannable):
            cases["extract", pattern, group] = patterns._extracted(
                values, patterns.extracting(pattern, group)
            )
        with suppress(Unscannable):
            cases["replace", pattern, text] = patterns._replaced(
                values, patterns.replacing(pattern, text)
            )
    assert (
        min(sum(case[0] == kind for case in cases) for kind in ("rlike", "extract", "replace")) > 60
    )
    given = [
        (number, kind, pattern, str(more)) for number, (kind, pattern, more) in enumerate(cases)
    ]
    rows = spark.createDataFrame(given, "n int, kind string, p string, more string")
    rows = rows.select("*", F.posexplode(F.lit([None, *texts])).alias("i", "s"))
    spelled = """CASE kind WHEN 'rlike' THEN string(s RLIKE p)
        WHEN 'extract' THEN regexp_extract(s, p, int(more)) ELSE regexp_replace(s, p, more) END"""
    theirs = {(n, i): value for n, i, value in rows.selectExpr("n", "i", spelled).collect()}
    for number, (case, ours) in enumerate(cases.items()):
        assert ours.cast(pa.string()).to_pylist() == [
            theirs[number, i] for i in range(len(ours))
        ], case


@pytest.mark.parametrize(
    "pattern, prefix",
    [("^ab.c", b"ab"), ("^ab?", b"a"), ("^a|b", b""), ("(?i)^1a", b"1"), ("^a(b|c)", b"a")],
)
def test_the_prefix_that_screens_strings_is_certain(pattern, prefix):
    assert translated(pattern).prefix == prefix


def test_a_last_line_break_is_left_to_spark():
    with pytest.raises(Unscannable):
        patterns._matches(pa.array(["a\n"]), translated("a$"))


def test_a_json_value_is_sparks_or_is_left_to_it(spark):
    rng = random.Random(0)
    leaves = [
        '"x"',
        '"é\\n\\u00e9\\""',
        '""',
        "-7",
        "-0",
        "1.50",
        "1e3",
        "true",
        "null",
        "[1]",
        "NaN",
    ]
    leaves += [
        "99999999999999999999",
        '"\\ud83d\\ude00"',
        '"\\ud83d"',
        "'x'",
        '"\t"',
        "01",
        '"null"',
    ]

    def document(depth=0):
        if depth == 2 or (depth and rng.random() < 0.5):
            return rng.choice(leaves[:3] * 4 + leaves)
        pairs = [
            f"{json.dumps(rng.choice('aabA'))}:{document(depth + 1)}"
            for _ in range(rng.randint(0, 2))
        ]
        return "{" + rng.choice([",", " ,\n"]).join(pairs) + "}"

    texts = [None, "", " ", "null", "3", '{"a":"1"},"z":2', '{"a":', '{"a":"1"} x', '[{"a":"1"}]']
    texts += [json.dumps({"a": "x", "k" * 60_000: 1}), *(document() for _ in range(600))]
    frame = spark.createDataFrame([(text,) for text in texts], "s string")
    for path in ("$.a", "$.a.b"):
        theirs = [row[0] for row in frame.select(F.get_json_object("s", path)).collect()]
        answered = {}
        for text, expected in zip(texts, theirs, strict=True):
            with suppress(Unscannable):
                (ours,) = patterns._json_value(
                    pa.array([text], pa.string()), patterns.json_path(path)
                )
                assert ours.as_py() == expected, text
                answered[text] = expected
        assert sum(value is not None for value in answered.values()) > 5
        together = {t: v for t, v in answered.items() if v in (None, "x") and "1" not in (t or "")}
        found = patterns._json_value(pa.array(together.keys()), patterns.json_path(path))
        assert found.to_pylist() == list(together.values())
