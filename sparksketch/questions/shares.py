"""The named shares of an experiment's arms, or of a split's parts."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from itertools import accumulate
from numbers import Real
from typing import Any

from sparksketch.errors import SketchError, whole_number

MAX_SHARES = 1000
_SLACK = Fraction(1, 10**9)  # so that three floats of 1 / 3 make a whole


def running_totals(shares: Mapping[str, Any]) -> dict[str, Fraction]:
    """Check the shares, and return their exact running totals in order, leaving out any of 0."""
    if not isinstance(shares, Mapping):
        raise SketchError("shares must be a dict of names and numbers, as in {'a': 0.9, 'b': 0.1}")
    for name in shares:
        if not isinstance(name, str):
            raise SketchError(f"a share's name must be a string; pass {str(name)!r} for {name!r}")
        if not name:
            raise SketchError("a share's name must not be empty")
    if len(shares) > MAX_SHARES:
        raise SketchError(f"there may be at most {MAX_SHARES:,} shares")
    exact = {name: exact_share(name, share) for name, share in shares.items()}
    if abs((total := sum(exact.values(), Fraction())) - 1) > _SLACK:
        raise SketchError(f"the shares must add up to 1, not {float(total):.10g}")
    names = [name for name, share in exact.items() if share]
    return dict(zip(names, accumulate(map(exact.__getitem__, names)), strict=True))


def parts_of(shares: Mapping[str, Any] | int) -> Mapping[Any, Fraction]:
    """Return the `running_totals` of some shares, or of a number of equal folds."""
    if isinstance(shares, Real):
        folds = whole_number("the number of folds", shares, 2, MAX_SHARES)
        return {fold: Fraction(fold + 1, folds) for fold in range(folds)}
    return running_totals(shares)  # type: ignore[arg-type]


def exact_share(name: Any, share: Any) -> Fraction:
    """Check that a share is from 0 to 1, and return it as the exact fraction that was written."""
    is_number = isinstance(share, Real | Decimal) and not isinstance(share, bool)
    if not is_number:
        raise SketchError(f"the share of {name!r} must be a number, such as 0.1, not {share!r}")
    if not 0 <= float(share) <= 1:
        raise SketchError(f"the share of {name!r} must be from 0 to 1, not {share!r}")
    return Fraction(str(share))
