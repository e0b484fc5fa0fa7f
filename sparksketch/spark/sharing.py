"""Sending a large value once to each executor, where all the Python workers map the one copy.

Spark keeps a broadcast's pickle as a file on each executor. If that is a pickle of bytes, they lie
in the file as they are.
"""

from __future__ import annotations

import mmap
import os
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

_ALIGNMENT = 64
_MARK = b"sparksketch: shared"
_PICKLE_HEAD = 7  # bytes before the contents


def shared(spark: Any, value: Any) -> Callable[[], Any]:
    """Return a function that gives a task the value, with its arrays read-only and not copied."""
    buffers: list[pickle.PickleBuffer] = []
    outline = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    parts, spans, at = [_MARK], [], len(_MARK)
    for buffer in map(pickle.PickleBuffer.raw, buffers):
        gap = -(at + _PICKLE_HEAD) % _ALIGNMENT
        parts += [bytes(gap), buffer]  # type: ignore[list-item]
        spans.append(slice(at + gap, at := at + gap + len(buffer)))
    return partial(_loaded, spark.sparkContext.broadcast(b"".join(parts)), outline, spans)


def _loaded(broadcast: Any, outline: bytes, spans: list[slice]) -> Any:
    data = _mapped(getattr(broadcast, "_path", None)) or memoryview(broadcast.value)
    return pickle.loads(outline, buffers=[data[span] for span in spans])


def _mapped(path: str | None) -> memoryview | None:
    """Map the contents of a broadcast's file. There is none if Spark encrypts its files."""
    if not path or not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    start = data.find(_MARK, 0, _ALIGNMENT)
    return memoryview(data)[start:] if start == _PICKLE_HEAD else None
