"""A measure: a sketch or an exact aggregate, with its inputs and the columns that it gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from sparksketch.arrow.buffers import Array, Columns
from sparksketch.sketches.protocol import GroupStates

if TYPE_CHECKING:
    from pyspark.sql import Column


@dataclass(frozen=True)
class Input:
    """A column that a query reads."""

    column: str  # its name in a chunk
    label: str  # its name to the user
    type: pa.DataType


@dataclass(frozen=True)
class Output:
    """A column of a result."""

    name: str
    type: pa.DataType
    shows: tuple[Input, ...] = ()  # if it holds values of an input; several make a struct
    within: str | None = None  # if they are in a list: this field of each element, or "" for all
    casts: tuple[str, ...] = ()  # SQL types that Spark then casts it to, by its rules for overflow
    cast_mode: str | None = None  # "ANSI" or "LEGACY", if those are not the session's rules

    @property
    def label(self) -> tuple[str, bool]:
        """The column's name, and whether that is the user's name, which yields in a clash."""
        if len(self.shows) == 1 and self.within is None:
            return self.shows[0].label, True
        return self.name, False


class Presented(NamedTuple):
    """A measure's outputs, by name."""

    columns: Columns
    groups: Array | None = None  # each row's group; None if there is one row for each, in order


@dataclass(frozen=True, kw_only=True)
class Measure(ABC):
    """What is worked out for each group. It holds no data, and is pickled to reach tasks."""

    inputs: tuple[Input, ...] = ()
    as_rows: bool = False  # the inputs are a row with named columns, even if there is only one
    weight: Input | None = None
    condition: Input | None = None  # only rows for which it is true are taken in

    @abstractmethod
    def states(self) -> GroupStates:
        """Make new, empty states, for any number of groups."""

    @abstractmethod
    def outputs(self) -> list[Output]:
        """Describe the columns that `present` returns."""

    @abstractmethod
    def present(self, states: Any) -> Presented:
        """Compute the result columns from states that have taken in all the rows."""

    @property
    def partial_type(self) -> pa.DataType:
        """The type in which one group's state travels between tasks."""
        return pa.binary()

    @property
    def ignores_order(self) -> bool:
        """Whether the same rows give the very same result, in any order."""
        return False

    @property
    def ignores_repeats(self) -> bool:
        """Whether a row changes nothing if it equals an earlier one, or has only nulls."""
        return False

    @property
    def ignores_duplicates(self) -> bool:
        """Whether its result is the same however many times each row occurs."""
        return self.ignores_repeats

    def jvm_form(self, columns: Mapping[str, Column]) -> Column | None:
        """Return the Spark aggregate that builds a group's partial state, or None if none can."""
        return None

    @property
    def jvm_bytes(self) -> int:
        """The approximate memory that the JVM form takes for each group, in bytes."""
        return 64

    def jvm_input(self, columns: Mapping[str, Column], value: Any) -> Column:
        """Wrap a column or constant for `jvm_form`, making it null where the condition fails."""
        F = spark_functions()
        return F.when(columns[self.condition.column], value) if self.condition else F.lit(value)


def spark_functions() -> Any:
    """Import `pyspark.sql.functions` late, as tasks and small stores use measures without it."""
    from pyspark.sql import functions

    return functions


@dataclass(frozen=True, kw_only=True)
class Intermediate(Measure):
    """States with no outputs, for a step that reads them itself."""

    make_states: Callable[[], GroupStates]

    def states(self) -> GroupStates:
        return self.make_states()

    def outputs(self) -> list[Output]:
        return []

    def present(self, states: Any) -> Presented:
        return Presented({})
