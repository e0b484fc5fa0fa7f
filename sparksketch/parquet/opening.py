"""Opening a task's pieces of files in turn, and naming the file in any failure."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparksketch.arrow.buffers import Columns, from_numpy
from sparksketch.arrow.spare_memory import keep_freed_memory
from sparksketch.errors import SketchError, Unscannable
from sparksketch.parquet.deletions import DeletionReader
from sparksketch.parquet.pages import DamagedPage
from sparksketch.parquet.reader import Chunk, ParquetPiece
from sparksketch.parquet.scan import File, Piece, ReadSpec
from sparksketch.storage.interface import FileReplaced, OpenFile, Storages
from sparksketch.storage.locations import split_uri
from sparksketch.storage.read_ahead import FILES_AHEAD, ReadAhead

DELETED_ROWS = pa.schema({"file": pa.int64(), "row": pa.int64()})
_MODIFIED = "a file has been modified since it was listed"


def read_chunks(spec: ReadSpec, pieces: Iterable[Piece]) -> Iterator[Chunk]:
    """Read pieces of files, apply the steps, and yield the outputs in bounded chunks."""
    for file in opened_in_turn(spec, pieces):
        with naming_the_file(spec, file.piece):
            for group in metered_row_groups(file):
                yield from file.chunks(group, file.read.outputs)


def metered_row_groups(file: ParquetPiece) -> Iterator[int]:
    """Yield a piece's row groups, and count each one's share of the bytes once it has been read."""
    meter, left = file.spec.meter, file.piece.end - file.piece.start
    groups = list(file.row_groups())
    for done, group in enumerate(groups):
        yield group
        if meter:
            meter.add(share := left // (len(groups) - done))
            left -= share
    if meter and left:  # it has no row group to read
        meter.add(left)


def opened_in_turn(
    spec: ReadSpec, pieces: Iterable[Piece], *, expects_all: bool = True
) -> Iterator[ParquetPiece]:
    """Yield each piece, open until the next is asked for. Read it within `naming_the_file`.

    Remote files' footers are fetched ahead, and with `expects_all`, so are their outputs' columns.
    """
    keep_freed_memory()
    ahead, unopened = ReadAhead(), iter(pieces)
    most = FILES_AHEAD if any(storage.is_remote for storage in spec.storages.values()) else 1
    opened: deque[tuple[Piece, OpenFile]] = deque()
    parsed: deque[ParquetPiece] = deque()  # of the first of those
    try:
        while True:
            for piece in islice(unopened, most - len(opened)):
                opened.append((piece, _open(spec, piece, ahead)))
            while len(parsed) < len(opened) and (not parsed or ahead.has_room):
                piece, source = opened[len(parsed)]
                with naming_the_file(spec, piece):
                    parsed.append(file := _parsed(spec, piece, source))
                    if expects_all:
                        file.expect_all()
            if not parsed:
                return
            yield parsed.popleft()
            opened.popleft()[1].close()
    finally:
        for _, source in opened:
            source.close()


@contextmanager
def open_piece(spec: ReadSpec, piece: Piece) -> Iterator[ParquetPiece]:
    """Open one piece, to look at a part of it."""
    with _open(spec, piece, ReadAhead()) as source, naming_the_file(spec, piece):
        yield _parsed(spec, piece, source)


def _open(spec: ReadSpec, piece: Piece, ahead: ReadAhead) -> OpenFile:
    with naming_the_file(spec, piece):
        try:
            return spec.storages.open(piece.file.uri, piece.file.size, ahead)
        except SketchError as error:  # this machine cannot sign in as Hadoop would
            raise Unscannable(str(error)) from None


def _parsed(spec: ReadSpec, piece: Piece, source: OpenFile) -> ParquetPiece:
    file = piece.file
    if not file.is_immutable:  # a table's log may misstate a size
        size, modified = source.info
        if size != file.size:
            raise SketchError(f"{file.uri} has changed size since it was listed")
        if spec.storages[split_uri(file.uri).root].has_changed(file.modified, modified // 10**6):
            raise Unscannable(_MODIFIED)
    return ParquetPiece(spec, piece, source)


@contextmanager
def naming_the_file(spec: ReadSpec, piece: Piece) -> Iterator[None]:
    """Turn a failure to read a piece into a SketchError or Unscannable that names its file."""
    uri = piece.file.uri
    try:
        yield
    except FileNotFoundError:
        raise SketchError(f"{uri} was listed but is gone, or an executor cannot see it") from None
    except FileReplaced:
        raise spec.reported(Unscannable(f"{_MODIFIED} ({uri})")) from None
    except Unscannable as reason:
        raise spec.reported(Unscannable(f"{reason} ({uri})")) from None
    except (OSError, UnicodeDecodeError, pa.ArrowException) as error:
        if isinstance(error, DamagedPage) or "CRC checksum" in str(error):
            raise SketchError(f"{uri} is damaged: a page fails its checksum") from None
        # Spark reads some files that pyarrow refuses, and names those that nothing can read.
        raise spec.reported(Unscannable(f"the scan cannot read {uri}: {error}")) from None


def deleted_positions(storages: Storages, files: Iterable[tuple[int, File]]) -> Iterator[Columns]:
    """Yield the deleted rows of some numbered files, as columns of DELETED_ROWS."""
    reader = DeletionReader()
    for number, file in files:
        with storages.open(file.uri, file.size) as source:
            count = pq.read_metadata(source.handle).num_rows
        for rows in reader.read(file.deletions, count, storages).positions():
            yield {"file": from_numpy(np.full(len(rows), number)), "row": from_numpy(rows)}
