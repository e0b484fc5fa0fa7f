"""Which stored days go into which row of an answer. Days are numbers, counted from 1970."""

from __future__ import annotations

import datetime
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparksketch.errors import SketchError, whole_number
from sparksketch.native import Array

EVERY = ("day", "week", "month")
MAX_DAYS = 36_600  # of a rolling window, and of its answer
_FAR = 2**40


def day_number(name: str, value: Any, default: int) -> int:
    if value is None:
        return default
    try:
        day = datetime.date.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        day = None
    if not isinstance(day, datetime.date) or isinstance(day, datetime.datetime):
        raise SketchError(f"{name} must be a date such as 2026-01-31, not {value!r}")
    return (day - datetime.date(1970, 1, 1)).days


@dataclass(frozen=True)
class Periods:
    start: int
    end: int
    every: str | None
    window: int | None

    @classmethod
    def of(
        cls, start: Any, end: Any, every: str | None, window: int | None, stored: tuple[int, int]
    ) -> Periods:
        if every is not None and window is not None:
            raise SketchError("give every or window, not both")
        if every is not None and every not in EVERY:
            raise SketchError(f"every must be day, week or month, not {every!r}")
        first, last = day_number("start", start, -_FAR), day_number("end", end, _FAR)
        if first > last:
            raise SketchError(f"the range starts ({start}) after it ends ({end})")
        first, last = max(first, stored[0]), min(last, stored[1])
        if window is not None:
            window = whole_number("window", window, 1, MAX_DAYS)
            if last - first > MAX_DAYS:
                raise SketchError("the store spans over 100 years; give a start and an end")
        return cls(first, last, every, window)

    @property
    def labelled(self) -> bool:
        return bool(self.every or self.window)

    @property
    def reach(self) -> tuple[int, int]:
        """The stored days that are needed. A window looks back past the start."""
        return self.start - (self.window or 1) + 1, self.end

    def required(self) -> range:
        """The periods that get a row even with no data."""
        return range(self.start, self.end + 1) if self.window else range(0 if self.every else 1)

    def spans(self, days: Array) -> Iterator[tuple[int, slice]]:
        """For ascending days within `reach`: each period that they touch, and its part of them."""
        if not len(days):
            return
        if self.window:
            for day in range(
                max(self.start, days[0]), min(self.end, days[-1] + self.window - 1) + 1
            ):
                low, high = np.searchsorted(days, [day - self.window + 1, day + 1])
                if high > low:
                    yield day, slice(low, high)
            return
        if self.every == "month":
            labels = days.astype("M8[D]").astype("M8[M]").astype("M8[D]").astype(np.int64)
        elif self.every == "week":  # from Monday; day 0 was a Thursday
            labels = days - (days + 3) % 7
        else:
            labels = days if self.every else np.zeros_like(days)
        present, starts = np.unique(labels, return_index=True)
        yield from zip(present.tolist(), map(slice, starts, [*starts[1:], len(days)]), strict=True)
