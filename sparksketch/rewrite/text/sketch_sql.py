"""A distinct count in the SQL of Spark's own Theta sketch.

That sketch keeps the k smallest of the values' hashes. So it counts fewer than k values exactly,
its standard error is 1 / sqrt(k - 1), and more values never give it a lower estimate. Spark's
HyperLogLog promises neither the first of these nor the last.
"""

from __future__ import annotations

from statistics import NormalDist

from sparksketch.catalyst.trees import PLAIN_TYPES
from sparksketch.rewrite.text.tokens import CallText, Piece

FUNCTION = "theta_sketch_agg"  # which came with Spark 4.1
_Z = NormalDist().inv_cdf(0.975)
# Their equal values have equal hashes, and others have not. `xxhash64` skips a struct's nulls.
_HASHED_TYPES = f"^({PLAIN_TYPES}|float|double|binary)$".replace(r"\(", "[(]")


def sketch_bytes(precision: int) -> int:
    """Return the most memory that one group's sketch takes."""
    return 16 << precision


def estimate(call: CallText, precision: int) -> list[Piece]:
    """Spell a count's estimate. For any other type, Spark's optimiser keeps only the count."""

    def each(before: str, after: str, between: str) -> list[Piece]:
        return [p for argument in call.arguments for p in (between, before, argument, after)][1:]

    is_hashed = each("typeof(first(", f")) RLIKE '{_HASHED_TYPES}'", " AND ")
    hashed = ["IF(", *each("isnull(", ")", " OR "), ", NULL, xxhash64(", *each("", "", ", "), "))"]
    sketch = [f"theta_sketch_estimate({FUNCTION}(", *hashed, f", {precision})", call.filter, ")"]
    # Only a certain count may equal the values, since that says that none is repeated.
    most = [
        f"greatest({(1 << precision) - 1}, count(",
        *each("", "", ", "),
        ")",
        call.filter,
        " - 1)",
    ]
    capped = ["least(", *sketch, ", ", *most, ")"]
    return ["(CASE WHEN ", *is_hashed, " THEN ", *capped, " ELSE ", call.whole, " END)"]


def bounds(column: str, precision: int) -> list[str]:
    """Spell the lower and the upper 95% bound of a column of estimates."""
    certain = (1 << precision) - 1
    error = _Z / certain**0.5
    lower = f"greatest({certain}, floor({column} / {1 + error}D))"
    return [
        f"IF({column} >= {certain}, {b}, {column})"
        for b in (lower, f"ceil({column} / {1 - error}D)")
    ]
