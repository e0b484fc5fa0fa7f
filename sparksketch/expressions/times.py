"""Functions of dates and timestamps, on their day and microsecond numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from sparksketch.arrow.buffers import Array, from_numpy
from sparksketch.arrow.zones import DAY, HOUR, MINUTE, SECOND, Zone, zone_named
from sparksketch.errors import Unscannable
from sparksketch.expressions.numbers import as_numpy
from sparksketch.expressions.record import Function, arrays, picked, presence

INSTANT, LOCAL_TIME, DATE = pa.timestamp("us", "UTC"), pa.timestamp("us"), pa.date32()
INT, LONG = pa.int32(), pa.int64()
CLOCK_UNITS = {"second": SECOND, "minute": MINUTE, "hour": HOUR}
_FARTHEST = 2**62  # microseconds; Spark may overflow beyond it
_PRINTED_SECONDS = range(-2_208_902_400, 253_402_214_400)  # from 1900 to 9999, less a day
_REMOTE = "a time is so remote that Spark may overflow"


def _ticks(values: pa.Array, valid: Array | None) -> Array:
    """Return dates or times as longs, with one of the other values in place of each null."""
    ticks = as_numpy(values).astype(np.int64, copy=False)
    return ticks if valid is None else np.where(valid, ticks, ticks[valid.argmax()] * valid.any())


def _typed(numbers: Array, kind: pa.DataType, valid: Array | None = None) -> pa.Array:
    return from_numpy(numbers.astype(f"i{kind.bit_width // 8}", copy=False), valid).view(kind)


def _for_each(
    ticks: Array, function: Callable[[Array], Array], kind: pa.DataType, valid: Array | None
) -> pa.Array:
    """Apply a function to days or hours, once for each distinct one if the batch spans few."""
    if len(ticks) and 2 * (int(ticks.max()) - int(least := ticks.min())) < len(ticks):
        codes = ticks - least
        used = np.bincount(codes) > 0  # the function may fail on a value that no row has
        entries = _typed(function(np.flatnonzero(used) + least), kind)
        places = from_numpy(np.cumsum(used) - 1)
        return picked(entries.take(places), codes, valid)
    return _typed(function(ticks), kind, valid)


def _on_ticks(
    catalyst: str,
    takes: pa.DataType,
    gives: pa.DataType,
    function: Callable[..., Array],
    **details: Any,
) -> Function:
    """Define a scan function from one on day or microsecond numbers, which can ignore nulls."""

    def kernel(values: pa.Array, **options: Any) -> pa.Array:
        ticks = _ticks(values, valid := presence(values))
        if takes == DATE:
            return _for_each(ticks, lambda days: function(days, **options), gives, valid)
        return _typed(function(ticks, **options), gives, valid)

    def accepts(source: pa.DataType, result: pa.DataType) -> bool:
        return (source, result) == (takes, gives)

    return Function((catalyst,), kernel, accepts, **details)


def _count(days: Array, unit: str) -> Array:
    """Convert days since 1970 to whole months ("M") or years ("Y") since 1970."""
    return days.astype("M8[D]").astype(f"M8[{unit}]").astype(np.int64)


def _first_day(days: Array, unit: str) -> Array:
    """Round days down to their day, week, month, quarter or year. 1970 began on a Thursday."""
    if unit in ("day", "week"):
        return days - (days + 3) % 7 * (unit == "week")
    length = {"month": 1, "quarter": 3, "year": 12}[unit]
    return (_count(days, "M") // length * length).astype("M8[M]").astype("M8[D]").astype(np.int64)


def _week_of_year(days: Array) -> Array:
    thursdays = _first_day(days, "week") + 3  # a week belongs to the year of its Thursday
    return (thursdays - _first_day(thursdays, "year")) // 7 + 1


def _near(ticks: Array, limit: int = _FARTHEST) -> Array:
    if len(ticks) and not -limit < ticks.min() <= ticks.max() < limit:  # NaN too
        raise Unscannable(_REMOTE)
    return ticks


def _midnight(days: Array, zone: Zone) -> Array:
    return zone.midnight(_near(days, _FARTHEST // DAY))


def _by_day(
    values: pa.Array, zone: Zone, function: Callable[[Array], Array], kind: pa.DataType
) -> pa.Array:
    """Apply a function to each instant's local day. It must never fall as the day rises."""
    ticks = _ticks(values, valid := presence(values))
    ends = np.array([ticks.min(), ticks.max()] if len(ticks) else [], np.int64)
    if len(ends) and len(zone.offset(ends)) == 1:  # the clocks do not change in between
        first, last = results = function(zone.day(ends))
        if first == last:  # as for most batches of a table in time order
            codes = from_numpy(np.zeros(len(ticks), np.int32), valid)
            return pa.DictionaryArray.from_arrays(codes, _typed(results[:1], kind), safe=False)
    return _for_each(zone.day(ticks), function, kind, valid)


def _truncated(values: pa.Array, zone: Zone, unit: str) -> pa.Array:
    if unit not in CLOCK_UNITS:
        return _by_day(values, zone, lambda days: _midnight(_first_day(days, unit), zone), INSTANT)
    ticks = _near(_ticks(values, valid := presence(values)))
    return _typed(zone.truncate(ticks, CLOCK_UNITS[unit]), INSTANT, valid)


def _representative(values: pa.Array, zone: Zone, unit: str) -> pa.Array:
    """Replace each instant with the middle of its local day, hour, minute or second.

    An instant stays as it is where a change of the clocks would put the middle in another one.
    """
    ticks, length = _near(_ticks(values, valid := presence(values))), CLOCK_UNITS.get(unit, DAY)
    offsets = zone.offset(ticks)
    units = (ticks + offsets) // length
    middles = units * length + length // 2 - offsets
    same = (middles + zone.offset(middles)) // length == units
    return _typed(np.where(same, middles, ticks), INSTANT, valid)


def _add_interval(*arguments: Any, zone: Zone) -> pa.Array:
    """Add intervals to timestamps: whole days by the calendar, and the rest by the clock."""
    values, interval = arrays(*arguments)
    valid = presence(values, interval)
    ticks, lengths = (_near(_ticks(part, valid), _FARTHEST // 2) for part in (values, interval))
    if values.type == LOCAL_TIME:
        return _typed(ticks + lengths, LOCAL_TIME, valid)
    rest, offsets = np.fmod(lengths, DAY), zone.offset(ticks)
    return _typed(
        zone.instant_near(ticks + offsets + lengths - rest, offsets) + rest, INSTANT, valid
    )


def _day(values: pa.Array, zone: Zone) -> pa.Array:
    return _by_day(values, zone_named("UTC") if values.type == LOCAL_TIME else zone, np.copy, DATE)


def _clock_field(catalyst: str, unit: int, period: int) -> Function:
    def kernel(values: pa.Array, zone: Zone) -> pa.Array:
        ticks = _near(_ticks(values, valid := presence(values)))
        local = ticks if values.type == LOCAL_TIME else ticks + zone.offset(ticks)
        return _for_each(local // unit, lambda units: units % period, INT, valid)

    return Function(
        (catalyst,), kernel, lambda kind, result: types.is_timestamp(kind), ("zone",), can_fail=True
    )


def _day_arithmetic(catalyst: str, name: str) -> Function:
    def kernel(*operands: Any, result: pa.DataType) -> pa.Array:
        days = [operand.cast(INT) for operand in operands]
        try:
            return getattr(pc, f"{name}_checked")(*days).view(result)
        except pa.ArrowInvalid:
            raise Unscannable(_REMOTE) from None

    return Function((catalyst,), kernel, options=("result",), can_fail=True)


def _from_epoch(*catalyst: str, unit: int) -> Function:
    def kernel(values: pa.Array) -> pa.Array:
        valid, numbers = presence(values), as_numpy(values)
        numbers = numbers.astype(np.float64 if types.is_floating(values.type) else np.int64)
        numbers = _near(
            numbers if valid is None else np.where(valid, numbers, 0), _FARTHEST // unit
        )
        return _typed(numbers * unit, INSTANT, valid)

    def accepts(source: pa.DataType, result: pa.DataType) -> bool:
        return result == INSTANT and (types.is_integer(source) or source == pa.float64())

    return Function(catalyst, kernel, accepts, can_fail=True)


def _wall_clock(seconds: Array, zone: Zone) -> Array:
    """Convert seconds since 1970 to the local times that `from_unixtime` prints."""
    if len(seconds) and not all(
        int(end) in _PRINTED_SECONDS for end in (seconds.min(), seconds.max())
    ):
        raise Unscannable(_REMOTE)
    return seconds * SECOND + zone.offset(seconds * SECOND)


def _as_local(ticks: Array, second_zone: Zone) -> Array:
    return _near(ticks) + second_zone.offset(ticks)


def _date_field(catalyst: str, function: Callable[[Array], Array]) -> Function:
    return _on_ticks(catalyst, DATE, INT, function)


_ZONED: dict[str, Any] = {"options": ("zone",)}
_SHIFTED: dict[str, Any] = {"options": ("second_zone",), "children": (0,), "can_fail": True}
FUNCTIONS = {
    "day": Function(
        ("Cast",),
        _day,
        lambda source, result: types.is_timestamp(source) and result == DATE,
        **_ZONED,
    ),
    "instant": _on_ticks(
        "Cast", LOCAL_TIME, INSTANT, lambda ticks, zone: zone.instant(ticks), **_ZONED
    ),
    "from UTC": _on_ticks("FromUTCTimestamp", INSTANT, INSTANT, _as_local, **_SHIFTED),
    "to UTC": _on_ticks(
        "ToUTCTimestamp",
        INSTANT,
        INSTANT,
        lambda ticks, second_zone: second_zone.instant(_near(ticks)),
        **_SHIFTED,
    ),
    "convert zone": _on_ticks(
        "ConvertTimezone",
        LOCAL_TIME,
        LOCAL_TIME,
        lambda ticks, first_zone, second_zone: _as_local(
            first_zone.instant(_near(ticks)), second_zone
        ),
        options=("first_zone", "second_zone"),
        children=(2,),
        can_fail=True,
    ),
    "midnight": _on_ticks("Cast", DATE, INSTANT, _midnight, can_fail=True, **_ZONED),
    "truncate": Function(
        ("TruncTimestamp",), _truncated, options=("zone", "unit"), children=(1,), can_fail=True
    ),
    "first day": _on_ticks(
        "TruncDate",
        DATE,
        DATE,
        lambda days, unit: _first_day(_near(days, 2**31 - 366), unit),
        options=("unit",),
        children=(0,),
        can_fail=True,
    ),
    "year": _date_field("Year", lambda days: _count(days, "Y") + 1970),
    "quarter": _date_field("Quarter", lambda days: _count(days, "M") % 12 // 3 + 1),
    "month": _date_field("Month", lambda days: _count(days, "M") % 12 + 1),
    "week of year": _date_field("WeekOfYear", _week_of_year),
    "day of year": _date_field("DayOfYear", lambda days: days - _first_day(days, "year") + 1),
    "day of month": _date_field("DayOfMonth", lambda days: days - _first_day(days, "month") + 1),
    "day of week": _date_field("DayOfWeek", lambda days: (days + 4) % 7 + 1),
    "weekday": _date_field("WeekDay", lambda days: (days + 3) % 7),
    "hour": _clock_field("Hour", HOUR, 24),
    "minute": _clock_field("Minute", MINUTE, 60),
    "second": _clock_field("Second", SECOND, 60),
    "add days": _day_arithmetic("DateAdd", "add"),
    "subtract days": _day_arithmetic("DateSub", "subtract"),
    "days between": _day_arithmetic("DateDiff", "subtract"),
    "add interval": Function(
        ("TimeAdd", "TimestampAddInterval"),
        _add_interval,
        lambda _, interval, result: types.is_duration(interval),
        can_fail=True,
        **_ZONED,
    ),
    "from seconds": _from_epoch("Cast", "SecondsToTimestamp", unit=SECOND),
    "from milliseconds": _from_epoch("MillisToTimestamp", unit=1000),
    "from microseconds": _from_epoch("MicrosToTimestamp", unit=1),
    "to seconds": Function(
        ("Cast", "UnixSeconds"),
        lambda values: from_numpy(as_numpy(values) // SECOND, presence(values)),
        lambda source, result: (source, result) == (INSTANT, LONG),
    ),
    "unix timestamp": _on_ticks(  # unlike a cast, it rounds towards zero
        "UnixTimestamp",
        INSTANT,
        LONG,
        lambda ticks: (ticks - np.fmod(ticks, SECOND)) // SECOND,
        children=(0,),
    ),
    # A tumbling window is arithmetic on microseconds, between two of these.
    "as ticks": Function(
        ("PreciseTimestampConversion",),
        lambda values, result: values.view(result),
        options=("result",),
    ),
    # These have no class of Catalyst's: catalyst/translation.py uses them for printed times.
    "representative": Function((), _representative, can_fail=True),
    "wall clock": _on_ticks("", LONG, LOCAL_TIME, _wall_clock, can_fail=True, **_ZONED),
}
