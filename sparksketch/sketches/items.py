"""Values as a sketch keeps them, when it must give them back."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types


def plain_items(array: pa.Array) -> pa.Array:
    """The spelling that GROUP BY shows for each value: -0.0 as 0.0."""
    if types.is_floating(array.type):
        return pc.add(array, pa.scalar(0, array.type))
    return array
