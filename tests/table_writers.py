"""Delta and Iceberg tables on the local disk, with the deletes that their libraries cannot write.

Bitmaps come from CRoaring, through pyroaring.
"""

import base64
import json
import struct
import time
import uuid
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from pyiceberg import manifest
from pyiceberg.avro.file import AvroOutputFile
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.typedef import Record
from pyroaring import BitMap64

BASE85 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
needs_iceberg_writer = pytest.mark.skipif(
    not hasattr(pa, "uuid"), reason="pyiceberg writes only with pyarrow 18 or later"
)


def vector(positions):
    bitmap = BitMap64(list(map(int, positions)))
    bitmap.run_optimize()
    return struct.pack("<I", 1681511377) + bitmap.serialize()


def framed(data):
    return struct.pack(">I", len(data)) + data + struct.pack(">I", zlib.crc32(data))


def z85(data):
    return base64.b85encode(data, pad=True).decode().translate(str.maketrans(BASE85, Z85))


def delta_actions(root):
    files = sorted(Path(root, "_delta_log").glob("*.json"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def delta_commit(root, *actions):
    log = Path(root, "_delta_log")
    log.mkdir(parents=True, exist_ok=True)
    version = len(list(log.glob("*.json")))
    (log / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def delta_protocol(*features):
    lists = dict.fromkeys(("readerFeatures", "writerFeatures"), features)
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **lists}}


def delta_metadata(fields, partitions=(), **configuration):
    return {
        "metaData": {
            "id": str(uuid.uuid4()),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": fields}),
            "partitionColumns": partitions,
            "configuration": {f"delta.{key}": value for key, value in configuration.items()},
        }
    }


def delta_add(root, name, rows, partitions=None, **stats):
    Path(root).mkdir(exist_ok=True)
    pq.write_table(rows, Path(root, name))
    facts = {"size": Path(root, name).stat().st_size, "modificationTime": 0, "dataChange": True}
    stats = json.dumps({"numRecords": len(rows), **stats})
    return {"add": {"path": name, "partitionValues": partitions or {}, "stats": stats, **facts}}


def delta_delete(root, choose, inline=False):
    """Give each file a deletion vector of the positions `choose(its path)`."""
    live = set(pa.table(DeltaTable(root).get_add_actions())["path"].to_pylist())
    adds = {a["add"]["path"]: a["add"] for a in delta_actions(root) if "add" in a}
    actions, name, stored = [delta_protocol("deletionVectors")], uuid.uuid4(), b"\x01"
    for add in (adds[path] for path in sorted(live)):
        if not len(positions := choose(Path(root, add["path"]))):
            continue
        data = vector(positions)
        place = {"storageType": "i", "pathOrInlineDv": z85(data)}
        if not inline:
            place = {"storageType": "u", "pathOrInlineDv": z85(name.bytes), "offset": len(stored)}
            stored += framed(data)
        descriptor = {**place, "sizeInBytes": len(data), "cardinality": len(positions)}
        old = {key: add[key] for key in ("path", "deletionVector") if key in add}
        actions.append({"remove": {**old, "dataChange": True}})
        actions.append({"add": {**add, "deletionVector": descriptor}})
    Path(root, f"deletion_vector_{name}.bin").write_bytes(stored)
    delta_commit(root, {"commitInfo": {"operation": "DELETE"}}, *actions)


def iceberg_table(folder, schema, **options):
    Path(folder).mkdir(parents=True, exist_ok=True)
    catalog = SqlCatalog("test", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
    catalog.create_namespace("db")
    return catalog.create_table("db.t", schema, **options)


def iceberg_delete(table, choose, form="positions"):
    """Delete the positions `choose(path)` of each file: as "positions", "vectors" or "equality"."""
    tasks = sorted(table.scan().plan_files(), key=lambda task: task.file.file_path)
    chosen = {task.file: choose(task.file.file_path.removeprefix("file://")) for task in tasks}
    by_partition = {}
    for file, positions in chosen.items():
        by_partition.setdefault(file.partition, {})[file.file_path] = positions
    deletes = []
    for partition, files in by_partition.items():
        path = f"{table.location().removeprefix('file://')}/deletes-{uuid.uuid4()}"
        write = _vectors if form == "vectors" else _position_deletes
        for facts in write(path, files):
            content = manifest.DataFileContent(2 if form == "equality" else 1)
            facts |= {"file_path": path, "file_size_in_bytes": Path(path).stat().st_size}
            facts |= {"content": content, "partition": partition or Record()}
            deletes.append(manifest.DataFile.from_args(3, **facts))
    _commit_deletes(table, deletes)


def _vectors(path, files):
    stored, found = b"PFA1", []
    for data_file, positions in files.items():
        blob = framed(vector(positions))
        place = {"content_offset": len(stored), "content_size_in_bytes": len(blob)}
        facts = {"referenced_data_file": data_file, "record_count": len(positions), **place}
        found.append({"file_format": "PUFFIN", **facts})
        stored += blob
    Path(path).write_bytes(stored)
    return found


def _position_deletes(path, files):
    paths = [name for name, positions in files.items() for _ in positions]
    rows = pa.table({"file_path": paths, "pos": [int(p) for ps in files.values() for p in ps]})
    pq.write_table(rows, path)
    return [{"file_format": "PARQUET", "record_count": len(rows)}]


class _DeleteManifest(manifest.ManifestWriterV2):
    def content(self):
        return manifest.ManifestContent.DELETES

    def new_writer(self):
        schema, notes = self._with_partition(3), {**self._meta, "content": "deletes"}
        return AvroOutputFile(self._output_file, schema, "manifest_entry", schema, notes)


def _commit_deletes(table, deletes):
    number, parent = table.metadata.new_snapshot_id(), table.current_snapshot()
    sequence = table.metadata.next_sequence_number()
    names = [f"{table.location()}/metadata/{kind}-{number}.avro" for kind in ("deletes", "snap")]
    outputs = list(map(table.io.new_output, names))
    with _DeleteManifest(table.spec(), table.schema(), outputs[0], number, "null") as writer:
        for file in deletes:
            writer.add(manifest.ManifestEntry.from_args(status=1, data_file=file))
    with manifest.write_manifest_list(
        2, outputs[1], number, parent.snapshot_id, sequence, "null"
    ) as listing:
        listing.add_manifests([writer.to_manifest_file(), *parent.manifests(table.io)])
    totals = {k: v for k, v in parent.summary.additional_properties.items() if "total" in k}
    snapshot = Snapshot(
        snapshot_id=number,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=sequence,
        timestamp_ms=int(time.time() * 1000),
        manifest_list=names[1],
        summary=Summary(Operation.DELETE, **totals),
    )
    main = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=number)
    table._do_commit((AddSnapshotUpdate(snapshot=snapshot), main), ())
