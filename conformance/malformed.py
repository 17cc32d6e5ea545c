"""Named changes to a copy of a golden lake, and what a reader must then do.

Each one breaks a single rule. Where the catalog and storage both hold the thing that is changed, both are changed,
with valid checksums, so that the case applies to every kind of reader.
"""

import json
import sqlite3
import struct
import zlib
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from reader import BLOCK, Storage
from values import Json


class Copy:
    """A scratch copy of a lake, and the dataset whose newest version will be read from it."""

    def __init__(self, folder: Path, dataset: str) -> None:
        self.folder, self.root = folder, folder / "storage"
        self.storage = Storage(self.root)
        self.dataset = self.storage.dataset_id(dataset)
        records, files = self.storage.scope(self.dataset)
        self.version = max(records["version"].values(), key=lambda version: version["number"])
        used = [files[file] for file in sorted(Storage.row_limits(records, self.version))]
        self.data = [file for file in used if file.get("target") is None]
        self.deletes = [file for file in used if file.get("target") is not None]
        self.log = sorted((self.root / "log").iterdir())

    def path(self, file: Json) -> Path:
        return self.root / str(file["object"]["key"])

    def last_segment(self, scope: int) -> Path:
        return self.root / str(self.storage.chains[scope][-1]["key"])

    def sql(self, statement: str, *parameters: object) -> list[Json]:
        with closing(sqlite3.connect(self.folder / "catalog.sqlite")) as catalog, catalog:
            return catalog.execute(statement, parameters).fetchall()

    def edit_objects(self, edit: Callable[[Json], object], paths: Sequence[Path] = ()) -> None:
        """Change the envelopes at `paths`, or all of them, and give each the checksum of its new body."""
        for path in paths or [*self.log, *(self.root / "meta").iterdir()]:
            envelope = json.loads(path.read_bytes())
            edit(envelope)
            envelope["crc32"] = zlib.crc32(json.dumps(envelope["body"]).encode())
            path.write_bytes(json.dumps(envelope).encode())

    def edit_records(self, tag: str, edit: Callable[[Json], object]) -> None:
        """Change every record of one kind, or with the tag `file` every file record, in storage and the catalog."""

        def in_envelope(envelope: Json) -> None:
            body = envelope["body"]
            puts = [change["put"][tag] for change in body.get("changes", []) if tag in change.get("put", {})]
            for record in body.get("files", body.get("folded")) if tag == "file" else puts:
                edit(record)

        self.edit_objects(in_envelope)
        for (text,) in self.sql(f"SELECT record FROM depot_{tag}s"):
            record = json.loads(text)
            edit(record)
            if record != json.loads(text):
                self.sql(f"UPDATE depot_{tag}s SET record = ? WHERE record = ?", json.dumps(record), text)

    def put_file(self, file: Json) -> None:
        self.edit_records("file", lambda record: record["id"] == file["id"] and record.update(file))
        self.sql("UPDATE depot_files SET object_key = ? WHERE id = ?", file["object"]["key"], file["id"])

    def require(self, requirements: Json) -> None:
        self.edit_objects(lambda envelope: envelope.update(requirements))
        self.sql("UPDATE depot_lake SET requirements = ?", json.dumps(requirements))

    def move_data(self, key: str) -> None:
        """Give the data file another key, at which a reader that does not check keys will find it."""
        file = self.data[0]
        self.path(file).rename(self.root / key)
        file["object"]["key"] = key
        self.put_file(file)

    def set_last_delete(self, position: int) -> None:
        """Write the last delete file, which has one position, again with this one."""
        file = self.deletes[-1]
        field = pa.field("position", pa.int64(), False, {"PARQUET:field_id": "2147483545"})
        sink = pa.BufferOutputStream()
        pq.write_table(pa.table([[position]], pa.schema([field])), sink, store_schema=False)
        plain = sink.getvalue().to_pybytes()
        body = plain[: -8 - int.from_bytes(plain[-8:-4], "little")]
        tail = struct.pack("<I", zlib.crc32(body)) + plain[len(body) :]
        self.path(file).write_bytes(body + tail)
        file["object"].update(bytes=len(body + tail), tail=len(body), tail_crc32=zlib.crc32(tail))
        for column in file["stats"]["columns"].values():
            column["min"] = column["max"] = {"int": str(position)}
        self.put_file(file)


@dataclass(frozen=True)
class Mutation:
    """After `apply`, reading the newest version of `dataset` must fail, or if `harmless` give the usual rows."""

    apply: Callable[[Copy], None]
    needs: tuple[str, ...]
    lake: str
    dataset: str
    harmless: bool


MUTATIONS: dict[str, Mutation] = {}


def mutation(
    *needs: str, lake: str = "changes", dataset: str = "main.deletes", harmless: bool = False
) -> Callable[[Callable[[Copy], None]], None]:
    def register(apply: Callable[[Copy], None]) -> None:
        MUTATIONS[apply.__name__] = Mutation(apply, needs, lake, dataset, harmless)

    return register


def replace(path: Path, old: bytes, new: bytes, start: int = 0) -> None:
    content = path.read_bytes()
    at = content.index(old, start)
    path.write_bytes(content[:at] + new + content[at + len(old) :])


@mutation()
def unknown_format(lake: Copy) -> None:
    """The catalog and every metadata object have a format that does not exist."""
    lake.require({"format": 999, "features": []})


@mutation()
def unknown_feature(lake: Copy) -> None:
    """The catalog and every metadata object require a feature that does not exist."""
    lake.require({"format": 1, "features": ["no-such-feature"]})


@mutation("metadata")
def unknown_feature_in_segment(lake: Copy) -> None:
    """Only one segment of the dataset requires a feature that does not exist."""
    lake.edit_objects(lambda envelope: envelope.update(features=["no-such-feature"]), [lake.last_segment(lake.dataset)])


@mutation()
def unknown_type(lake: Copy) -> None:
    """A column has a type that does not exist."""
    lake.edit_records(
        "schema", lambda record: record["dataset"] == lake.dataset and record["schema"]["fields"][1].update(type="rope")
    )


@mutation("metadata")
def bad_log_checksum(lake: Copy) -> None:
    """A key is added to the body of the last log entry, which keeps its old checksum."""
    replace(lake.log[-1], b'"body":{', b'"body":{"added":1,')


@mutation("metadata")
def bad_segment_checksum(lake: Copy) -> None:
    """One letter of a segment is changed. It is still valid JSON."""
    replace(lake.last_segment(lake.dataset), b'"operator"', b'"operatos"')


@mutation("metadata")
def gap_in_log(lake: Copy) -> None:
    """The last log entry but one, which is not before the checkpoint, is missing."""
    lake.log[-2].unlink()


@mutation("metadata")
def foreign_log_entry(lake: Copy) -> None:
    """The last log entry but one is of another lake."""
    lake.edit_objects(lambda envelope: envelope["body"].update(lake="0123456789abcdef"), [lake.log[-2]])


@mutation("metadata")
def missing_segment(lake: Copy) -> None:
    """The last segment of the dataset is missing. The others describe an older version."""
    lake.last_segment(lake.dataset).unlink()


@mutation()
def hostile_path(lake: Copy) -> None:
    """The key of the data file leads out of the storage root, to a sound file."""
    lake.move_data("data/../../outside.parquet")


@mutation()
def absolute_path(lake: Copy) -> None:
    """The key of the data file is the absolute path of a sound file."""
    lake.move_data(str(lake.folder.resolve() / "outside.parquet"))


@mutation()
def missing_data_file(lake: Copy) -> None:
    """The data file is missing."""
    lake.path(lake.data[0]).unlink()


@mutation()
def missing_delete_file(lake: Copy) -> None:
    """One of three delete files is missing."""
    lake.path(lake.deletes[-1]).unlink()


@mutation()
def truncated_data_file(lake: Copy) -> None:
    """The data file lacks its last 20 bytes."""
    path = lake.path(lake.data[0])
    path.write_bytes(path.read_bytes()[:-20])


@mutation("checksums", dataset="main.blocks")
def flipped_data_byte(lake: Copy) -> None:
    """One bit of a value is flipped, in an uncompressed page. The file is still valid Parquet."""
    replace(lake.path(lake.data[0]), struct.pack("<dd", 2498, 2499), struct.pack("<dd", 2498, 2498))


@mutation("checksums", dataset="main.blocks")
def flipped_byte_in_last_block(lake: Copy) -> None:
    """One bit is flipped in the second and last block of the body."""
    path, at = lake.path(lake.data[0]), BLOCK + 1000
    assert at < lake.data[0]["object"]["tail"]
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


@mutation("checksums")
def flipped_footer_byte(lake: Copy) -> None:
    """One bit of a column's name is flipped in the footer. The file is still valid Parquet."""
    replace(lake.path(lake.data[0]), b"note", b"nove", lake.data[0]["object"]["tail"])


@mutation("catalog", lake="unpublished", dataset="main.events")
def flipped_chunk_byte(lake: Copy) -> None:
    """One bit of a value is flipped in an inlined chunk. It is still a valid Arrow stream."""
    [(content,)] = lake.sql("SELECT content FROM depot_chunks WHERE instr(content, ?)", b"wide")
    lake.sql("UPDATE depot_chunks SET content = ? WHERE content = ?", content.replace(b"wide", b"wade"), content)


@mutation("positions")
def delete_past_the_end(lake: Copy) -> None:
    """A delete file lists the position just past the end of its target."""
    lake.set_last_delete(lake.data[0]["stats"]["rows"])


@mutation("positions")
def deleted_twice(lake: Copy) -> None:
    """Two delete files list the same position."""
    lake.set_last_delete(0)


@mutation("counts")
def wrong_row_count(lake: Copy) -> None:
    """The version records one row more than its row limits add up to."""

    def edit(version: Json) -> None:
        if (version["dataset"], version["number"]) == (lake.dataset, lake.version["number"]):
            version["content"]["stored"]["rows"] += 1

    lake.edit_records("version", edit)


@mutation(harmless=True)
def unknown_keys(lake: Copy) -> None:
    """Envelopes and records have keys that mean nothing, and white space. They must be ignored."""
    lake.edit_objects(lambda envelope: envelope.update(later={"body": {}}))
    for tag in ("dataset", "schema", "version", "file"):
        lake.edit_records(tag, lambda record: record.update(later=[1]))


@mutation(harmless=True)
def stray_objects(lake: Copy) -> None:
    """Storage has objects that nothing names. They must be ignored."""
    (lake.root / "data" / "stray.parquet").write_bytes(lake.path(lake.data[0]).read_bytes())
    for key in ("meta/stray.json", "log/99.json", "log/99999999999999999999.json.tmp"):
        (lake.root / key).write_text("not JSON")


@mutation(harmless=True)
def foreign_delete_file(lake: Copy) -> None:
    """A delete file is written again by pyarrow, with the same position. It must be read as before."""
    lake.set_last_delete(5)
