"""A reader of Depot's format, written from `format-spec/` alone. It needs a storage root and no catalog.

python reader.py STORAGE_ROOT DATASET [VERSION]
"""

import json
import re
import struct
import sys
import zlib
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

Json = Any
Records = dict[str, dict[tuple[Json, ...], Json]]

FORMAT = 1
MAIN = 0
LAKE_SCOPE = 0
BLOCK = 65536
POSITION = {"id": 2147483545, "name": "position", "type": "int64", "nullable": False}
KEY = re.compile(r"(data|meta|log|lost|cache)/[a-z0-9][a-z0-9._-]*")
LOG_NAME = re.compile(r"[0-9]{20}\.json")
SPACE = re.compile(r"[ \t\n\r]*")

KEY_FIELDS = {
    "settings": (),
    "owner": ("name",),
    "namespace": ("name",),
    "binding": ("branch", "name", "from"),
    "producer": ("name",),
    "branch": ("id",),
    "member": ("branch", "dataset"),
    "erasure": ("commit",),
    "dataset": ("id",),
    "schema": ("dataset", "id"),
    "transformation": ("dataset", "id"),
    "version": ("dataset", "number"),
    "entry": ("dataset", "branch", "file", "from"),
    "pin": ("dataset", "holder", "label"),
}

PLAIN_TYPES = {
    "boolean": pa.bool_(),
    "int8": pa.int8(),
    "int16": pa.int16(),
    "int32": pa.int32(),
    "int64": pa.int64(),
    "uint8": pa.uint8(),
    "uint16": pa.uint16(),
    "uint32": pa.uint32(),
    "uint64": pa.uint64(),
    "float32": pa.float32(),
    "float64": pa.float64(),
    "text": pa.string(),
    "json": pa.string(),
    "binary": pa.binary(),
    "uuid": pa.binary(16),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamp_ns": pa.timestamp("ns"),
    "timestamp_tz": pa.timestamp("us", "UTC"),
    "timestamp_tz_ns": pa.timestamp("ns", "UTC"),
}


class Refused(Exception):
    """The lake is damaged, is beyond this reader, or does not have what was asked for."""


def choice(value: Json) -> tuple[str, Json]:
    """The case and the content of a choice."""
    if isinstance(value, str):
        return value, None
    if not isinstance(value, dict) or len(value) != 1:
        raise Refused(f"{value!r} is not a choice")
    [(case, content)] = value.items()
    return case, content


def raw_members(text: str) -> Iterator[tuple[str, str]]:
    """The keys of a valid JSON object, each with the text of its value as it stands."""

    def skip(at: int) -> int:
        match = SPACE.match(text, at)
        return match.end() if match else at

    decoder = json.JSONDecoder()
    at = skip(0)
    while text[at] != "}":
        key, at = decoder.raw_decode(text, skip(at + 1))
        start = skip(skip(at) + 1)
        _, end = decoder.raw_decode(text, start)
        yield key, text[start:end]
        at = skip(end)


def open_envelope(key: str, content: bytes) -> Json:
    """The body of a segment or a log entry, once its requirements and checksum have been checked."""
    try:
        text = content.decode()
        envelope = json.loads(text)
    except ValueError as error:
        raise Refused(f"{key} is not JSON: {error}") from error
    if not isinstance(envelope, dict):
        raise Refused(f"{key} is not a JSON object")
    if envelope.get("format") != FORMAT:
        raise Refused(f"{key} has the unknown format {envelope.get('format')}")
    if features := envelope.get("features", []):
        raise Refused(f"{key} requires the unknown features {features}")
    body = dict(raw_members(text)).get("body")
    if body is None or zlib.crc32(body.encode()) != envelope.get("crc32"):
        raise Refused(f"{key} does not match its checksum")
    return envelope["body"]


def verify(stored: Json, content: bytes) -> None:
    """Check a Parquet object's size, its tail, and then each block of its body."""
    key, tail = stored["key"], stored["tail"]
    if len(content) != stored["bytes"]:
        raise Refused(f"{key} has {len(content)} bytes, not {stored['bytes']}")
    blocks = range(0, tail, BLOCK)
    if tail + 4 * len(blocks) > len(content) or zlib.crc32(content[tail:]) != stored["tail_crc32"]:
        raise Refused(f"the tail of {key} does not match its checksum")
    for start, crc in zip(blocks, struct.unpack_from(f"<{len(blocks)}I", content, tail), strict=True):
        if zlib.crc32(content[start : min(start + BLOCK, tail)]) != crc:
            raise Refused(f"the block at {start} of {key} does not match its checksum")


def arrow_field(field: Json) -> pa.Field:
    """The Arrow field in which this reader presents a field of a schema."""
    case, content = choice(field["type"])
    if case in PLAIN_TYPES:
        kind = PLAIN_TYPES[case]
    elif case == "decimal":
        kind = pa.decimal128(content["precision"], content["scale"])
    elif case == "struct":
        kind = pa.struct([arrow_field(child) for child in content])
    elif case == "list":
        kind = pa.list_(arrow_field(content))
    elif case == "map":
        kind = pa.map_(arrow_field(content["key"]), arrow_field(content["value"]))
    else:
        raise Refused(f"the field {field['name']!r} has the unknown type {case!r}")
    return pa.field(field["name"], kind, field["nullable"])


def initial_default(field: Json, rows: int) -> pa.Array:
    """The values of a field in a file that lacks it."""
    kind = arrow_field(field).type
    if field.get("initial_default") is None:
        return pa.nulls(rows, kind)
    case, content = choice(field["initial_default"])
    value: object
    if case == "int":
        value = Decimal(f"{content}E-{kind.scale}") if pa.types.is_decimal(kind) else int(content)
    elif case == "float":
        value = float(content)
    elif case == "bytes":
        value = bytes.fromhex(content)
    elif case in ("bool", "text"):
        value = content
    else:
        raise Refused(f"the default of {field['name']!r} has the unknown class {case!r}")
    return pa.repeat(pa.scalar(value, kind), rows)


def fit_fields(wanted: list[Json], stored: list[pa.Field], arrays: list[pa.Array], rows: int) -> list[pa.Array]:
    """One level of a file, matched by field id to the same level of a schema."""
    by_id = {}
    for field, array in zip(stored, arrays, strict=True):
        field_id = (field.metadata or {}).get(b"PARQUET:field_id")
        if field_id is None:
            raise Refused(f"the stored field {field.name!r} has no id")
        by_id[int(field_id)] = array
    return [
        fit(field, by_id[field["id"]]) if field["id"] in by_id else initial_default(field, rows) for field in wanted
    ]


def fit(field: Json, array: pa.Array) -> pa.Array:
    """The stored values of a field, in the type that a schema gives it."""
    case, content = choice(field["type"])
    kind = arrow_field(field).type
    if case == "struct":
        stored = [array.field(index) for index in range(array.type.num_fields)]
        children = fit_fields(content, list(array.type), stored, len(array))
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())
    if case == "list":
        [values] = fit_fields([content], [array.type.value_field], [array.values], len(array.values))
        return pa.ListArray.from_arrays(array.offsets, values, type=kind, mask=array.is_null())
    if case == "map":
        parts = [array.type.key_field, array.type.item_field]
        keys, items = fit_fields([content["key"], content["value"]], parts, [array.keys, array.items], len(array.keys))
        return pa.MapArray.from_arrays(array.offsets, keys, items, type=kind, mask=array.is_null())
    return array.cast(kind)


class Storage:
    """A lake's storage root, as of the last commit that had been published when it was opened."""

    def __init__(self, root: Path) -> None:
        self.root = root
        names = [path.name for path in (root / "log").glob("*") if LOG_NAME.fullmatch(path.name)]
        if not names:
            raise Refused("the storage root has no log")
        last = self._log_entry(int(max(names).removesuffix(".json")))
        if not 1 <= last["checkpoint"] <= last["sequence"]:
            raise Refused(f"log entry {last['sequence']} names the checkpoint {last['checkpoint']}")
        self.head: int = last["head"]["commit"]
        self.chains: dict[int, list[Json]] = {}
        for sequence in range(last["checkpoint"], last["sequence"] + 1):
            entry = self._log_entry(sequence)
            if (entry["lake"], entry["epoch"]) != (last["lake"], last["epoch"]):
                raise Refused(f"log entry {sequence} is of another lake or epoch")
            self.chains.update((chain["scope"], chain["segments"]) for chain in entry["chains"])

    def read(self, name: str, number: int | None = None) -> pa.Table:
        """The rows of a version of `namespace.dataset`; with no number, of the newest on main."""
        records, files = self.scope(self.dataset_id(name))
        version = self._version(name, records, number)
        state, stored = choice(version["content"])
        if state != "stored":
            raise Refused(f"{name}@{version['number']} is {state}, so storage has no rows for it")
        record = records["schema"][version["dataset"], version["schema"]]["schema"]
        if record.get("raw") is not None:
            raise Refused(f"{name} is a raw dataset, and this reader parses no files")
        fields = record["fields"]
        schema = pa.schema([arrow_field(field) for field in fields])

        limits = self.row_limits(records, version)
        if unknown := limits.keys() - files.keys():
            raise Refused(f"no segment has the records of the files {sorted(unknown)}")
        deleted = self.deleted_positions(files, limits)
        rows = sum(limits[file] - len(positions) for file, positions in deleted.items())
        if rows != stored["rows"]:
            raise Refused(f"the files of {name}@{version['number']} have {rows} rows, not {stored['rows']}")

        batches = []
        for file, positions in deleted.items():
            batch = pa.record_batch(self._columns(files[file], limits[file], fields), schema=schema)
            batches.append(batch.filter(pa.array([at not in positions for at in range(len(batch))], pa.bool_())))
        return pa.Table.from_batches(batches, schema)

    def dataset_id(self, name: str) -> int:
        """The dataset that a full name means on main."""
        records, _ = self.scope(LAKE_SCOPE)
        for binding in records["binding"].values():
            if binding["branch"] == MAIN and binding["name"] == name and binding.get("to") is None:
                return int(binding["dataset"])
        raise Refused(f"there is no dataset {name!r}")

    def scope(self, scope: int) -> tuple[Records, dict[int, Json]]:
        """The records of a scope by tag and key, and the file records of its segments by id."""
        records: Records = {tag: {} for tag in KEY_FIELDS}
        files = {}
        for link in self.chains.get(scope, []):
            segment = open_envelope(link["key"], self._object(link["key"]))
            if segment["scope"] != scope:
                raise Refused(f"{link['key']} is of scope {segment['scope']}, not {scope}")
            files.update({file["id"]: file for file in segment["files"]})
            for change in segment["changes"]:
                action, content = choice(change)
                tag, record = choice(content)
                if action not in ("put", "remove") or tag not in KEY_FIELDS:
                    raise Refused(f"{link['key']} has the unknown change {action!r} of {tag!r}")
                source = record["stamp"] if (action, tag) == ("put", "erasure") else record
                key = tuple(source[part] for part in KEY_FIELDS[tag])
                if action == "put":
                    records[tag][key] = record
                else:
                    records[tag].pop(key, None)
        return records, files

    @staticmethod
    def row_limits(records: Records, version: Json) -> dict[int, int]:
        """The row limit of each file of a version, by the file's id."""
        limits = {}
        for entry in records["entry"].values():
            ended = entry.get("to") is not None and entry["to"] <= version["number"]
            if entry["branch"] == version["branch"] and entry["from"] <= version["number"] and not ended:
                if entry["file"] in limits:
                    raise Refused(f"two entries of file {entry['file']} cover version {version['number']}")
                limits[entry["file"]] = entry["rows"]
        return limits

    def deleted_positions(self, files: dict[int, Json], limits: dict[int, int]) -> dict[int, set[int]]:
        """For each data file among `limits`, the positions that the delete files among them list."""
        deleted: dict[int, set[int]] = {file: set() for file in limits if files[file].get("target") is None}
        for file, limit in limits.items():
            target = files[file].get("target")
            if target is None:
                continue
            if target not in deleted:
                raise Refused(f"delete file {file} targets file {target}, which is not a data file of the version")
            [positions] = self._columns(files[file], limit, [POSITION])
            for position in positions.to_pylist():
                if position is None or not 0 <= position < limits[target]:
                    raise Refused(f"delete file {file} has the position {position}, outside file {target}")
                if position in deleted[target]:
                    raise Refused(f"position {position} of file {target} is deleted twice")
                deleted[target].add(position)
        return deleted

    def _version(self, name: str, records: Records, number: int | None) -> Json:
        for version in records["version"].values():
            retired, superseded = version.get("retired"), version.get("superseded")
            if version["created"]["commit"] > self.head or (retired is not None and retired <= self.head):
                continue
            newest = version["branch"] == MAIN and (superseded is None or self.head < superseded["commit"])
            if version["number"] == number or (number is None and newest):
                return version
        wanted = "the newest version" if number is None else f"version {number}"
        raise Refused(f"{wanted} of {name} has been collected, or never existed")

    def _columns(self, file: Json, limit: int, fields: list[Json]) -> list[pa.Array]:
        """The first `limit` rows of a file, fitted to `fields`."""
        stored = file.get("object")
        if stored is None:
            raise Refused(f"file {file['id']} has no object")
        content = self._object(stored["key"])
        verify(stored, content)
        table = pq.ParquetFile(pa.BufferReader(content), arrow_extensions_enabled=False).read(use_threads=False)
        if table.num_rows != file["stats"]["rows"] or table.num_rows < limit:
            raise Refused(f"{stored['key']} has {table.num_rows} rows, which its record or row limit contradicts")
        arrays = [column.combine_chunks() for column in table.columns]
        return [array.slice(0, limit) for array in fit_fields(fields, list(table.schema), arrays, table.num_rows)]

    def _log_entry(self, sequence: int) -> Json:
        key = f"log/{sequence:020}.json"
        entry = open_envelope(key, self._object(key))
        if entry["sequence"] != sequence:
            raise Refused(f"{key} holds log entry {entry['sequence']}")
        return entry

    def _object(self, key: str) -> bytes:
        if not KEY.fullmatch(key):
            raise Refused(f"{key!r} is not a valid key")
        try:
            return (self.root / key).read_bytes()
        except FileNotFoundError:
            raise Refused(f"{key} is missing") from None


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    try:
        print(Storage(Path(sys.argv[1])).read(sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else None))
    except Refused as refusal:
        sys.exit(f"Error: {refusal}")
