"""`depot import delta` and `depot publish delta`, against deltalake, Polars and DuckDB."""

import json
import re
import shutil
import struct
import uuid
import zlib
from datetime import UTC, date, datetime
from pathlib import Path

import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from clients import duck
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from pyroaring import BitMap


def plain(table):
    """Rows as `depot --format json` prints them, in the order of `id`."""
    return sorted(json.loads(json.dumps(table.to_pylist(), default=str)), key=lambda row: row["id"])


def theirs(location, version=None, where="true"):
    query = QueryBuilder().register("t", DeltaTable(location, version=version))
    return plain(pa.table(query.execute(f"SELECT * FROM t WHERE {where}").read_all()))


def ours(cli, name="t"):
    return cli.json("sql", f'FROM "{name}" ORDER BY id')


def history(cli):
    """The rows of each imported version, by the Delta version that its message names."""
    return {
        int(re.match(r"Delta version (\d+)", row["message"])[1]): ours(cli, f"t@{row['version']}")
        for row in cli.json("versions", "t")
    }


def append(location, *ids):
    write_deltalake(location, pa.table({"id": ids}), mode="append")


def commit(folder, number, *actions):
    (folder / "_delta_log").mkdir(parents=True, exist_ok=True)
    (folder / f"_delta_log/{number:020}.json").write_text("".join(json.dumps(it) + "\n" for it in actions))


def metadata(fields, configuration, partitions=()):
    return {
        "metaData": {
            "id": str(uuid.UUID(int=1)),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": fields}),
            "partitionColumns": partitions,
            "configuration": configuration,
        }
    }


def features(*names):
    return {
        "protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": names, "writerFeatures": names}
    }


def column(name, kind, number=None):
    mapping = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{number}"}
    return {"name": name, "type": kind, "nullable": True, "metadata": mapping if number else {}}


def data_file(folder, name, table, int96=False, **partitions):
    folder.mkdir(exist_ok=True)
    pq.write_table(table, folder / name, row_group_size=1000, use_deprecated_int96_timestamps=int96)
    return {
        "path": name,
        "size": (folder / name).stat().st_size,
        "partitionValues": partitions,
        "modificationTime": 0,
        "dataChange": True,
        "stats": json.dumps({"numRecords": len(table)}),
    }


def z85(data):
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = struct.iter_unpack(">I", data + bytes(-len(data) % 4))
    return "".join(digits[word // 85**place % 85] for (word,) in words for place in range(4, -1, -1))


def vector(positions, folder=None):
    """A deletion vector: in a file if there is a folder for it, and else inline."""
    data = struct.pack("<IQI", 1681511377, 1, 0) + BitMap(positions).serialize()
    sizes = {"sizeInBytes": len(data), "cardinality": len(positions)}
    if not folder:
        return {"storageType": "i", "pathOrInlineDv": z85(data), **sizes}
    name = uuid.uuid4()
    framed = struct.pack(">BI", 1, len(data)) + data + struct.pack(">I", zlib.crc32(data))
    (folder / f"deletion_vector_{name}.bin").write_bytes(framed)
    return {"storageType": "u", "pathOrInlineDv": z85(name.bytes), "offset": 1, **sizes}


def test_import_brings_each_version_that_changes_something(cli, tmp_path):
    source = tmp_path / "a table é#1"
    write_deltalake(source, pa.table({"id": [1, 2, 3], "v": ["a", "b", None]}))
    write_deltalake(source, pa.table({"id": [4, 5], "v": ["d", "e"]}), mode="append")
    DeltaTable(source).delete("id = 2")
    DeltaTable(source).update({"v": "'new'"}, predicate="id = 4")
    DeltaTable(source).optimize.compact()
    DeltaTable(source).delete("id = 1")
    write_deltalake(source, pa.table({"id": [6], "v": ["f"], "n": [1.5]}), mode="append", schema_mode="merge")
    write_deltalake(source, pa.table({"id": [7], "v": ["g"], "n": [2.5]}), mode="overwrite")
    DeltaTable(source).restore(6)
    DeltaTable(source).delete()
    write_deltalake(source, pa.table({"id": ["x"]}), mode="overwrite", schema_mode="overwrite")

    (done,) = cli.json("import", "delta", source, "--into", "t")
    imported = history(cli)
    assert set(imported) | {4} == set(range(11))
    assert imported == {number: theirs(source, number) for number in imported}
    assert done == {"dataset": "main.t", "versions": len(imported), "rows": 1, "versions_missing": 0}
    assert cli.json("show", "t")[0]["compaction"] == "auto"

    cli("import", "delta", source, "--into", "newest", "--no-history")
    assert (len(cli.states("newest")), ours(cli, "newest")) == (1, [{"id": "x"}])
    with pytest.raises(RuntimeError, match="main.t exists already"):
        cli("import", "delta", source, "--into", "t")
    assert [row["dataset"] for row in cli.json("ls")] == ["main.newest", "main.t"]
    cli("check")


def test_import_keeps_partition_values_and_nested_types(cli, tmp_path):
    texts = ["a b", "a/b=c", "100%", "%2F", "é+#?'", "007", None, "NULL"]
    rows = [
        {"id": at, "p": text, "day": date(2024, 2, 29) if at % 2 else None, "s": {"l": [{"x": at}, None]}, "m": []}
        for at, text in enumerate(texts)
    ]
    rows[0].update(s=None, m=[("k", 1), ("none", None)])
    schema = pa.Table.from_pylist([{**row, "m": None} for row in rows]).schema
    table = pa.Table.from_pylist(rows, schema.set(4, pa.field("m", pa.map_(pa.string(), pa.int32()))))
    write_deltalake(tmp_path / "d", table, partition_by=["p", "day"])
    DeltaTable(tmp_path / "d").delete("id = 1")
    cli("import", "delta", tmp_path / "d", "--into", "t")
    expected = [{**row, "m": dict(row["m"])} for row in plain(table)]
    assert history(cli) == {0: expected, 1: expected[:1] + expected[2:]}
    assert cli.json("show", "t")[0]["partitioned_by"] == ["p", "day"]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_import_follows_column_mapping(cli, tmp_path, mode):
    def shape(value, inner, number=2):
        nested = {"type": "struct", "fields": [column(inner, "long", 4)]}
        fields = [column("id", "long", 1), column(value, "string", number), column("s", nested, 3)]
        settings = {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "6"}
        return metadata([*fields, column("p", "integer", 5)], settings, ["p"])

    def stored(number, kind):
        return pa.field(f"col-{number}", kind, metadata={"PARQUET:field_id": str(number)})

    folder = tmp_path / "d"
    schema = pa.schema([stored(1, pa.int64()), stored(2, pa.string()), stored(3, pa.struct([stored(4, pa.int64())]))])
    file = data_file(folder, "a.parquet", pa.table([[1], ["a"], [(7,)]], schema=schema), **{"col-5": "9"})
    commit(folder, 0, features("columnMapping"), shape("v", "x"), {"add": file})
    commit(folder, 1, shape("new name", "y"))
    commit(folder, 2, shape("new name", "y", number=6))
    cli("import", "delta", folder, "--into", "t")
    assert history(cli) == {
        0: [{"id": 1, "v": "a", "s": {"x": 7}, "p": 9}],
        1: [{"id": 1, "new name": "a", "s": {"y": 7}, "p": 9}],
        2: [{"id": 1, "new name": None, "s": {"y": 7}, "p": 9}],
    }


def test_import_applies_deletion_vectors(cli, tmp_path):
    folder, deletes = tmp_path / "d", [[], [0, 1500], [0, 3, 1500, 2499]]
    file = data_file(folder, "a.parquet", pa.table({"id": range(2500)}))
    inline, stored = (
        {**file, "deletionVector": vector(deletes[1])},
        {**file, "deletionVector": vector(deletes[2], folder)},
    )
    shape = metadata([column("id", "long")], {"delta.enableDeletionVectors": "true"})
    commit(folder, 0, features("deletionVectors"), shape, {"add": file})
    commit(folder, 1, {"remove": file}, {"add": inline})
    commit(folder, 2, {"remove": inline}, {"add": stored})
    cli("import", "delta", folder, "--into", "t")
    assert history(cli) == {
        number: [{"id": at} for at in range(2500) if at not in gone] for number, gone in enumerate(deletes)
    }

    next(folder.glob("deletion_vector_*")).unlink()
    with pytest.raises(RuntimeError, match="deletion_vector_"):
        cli("import", "delta", folder, "--into", "u")
    commit(folder, 3, {"remove": stored}, {"add": inline})
    assert cli.json("import", "delta", folder, "--into", "u")[0]["versions_missing"] == 1


def test_import_reads_the_timestamps_of_spark(cli, tmp_path):
    """As nanoseconds, INT96 values wrap around outside the years 1677 to 2262."""
    times = [datetime(year, 12, 31, 1, 2, 3, 456789, UTC) for year in (1600, 2024, 9999)]
    table = pa.table({"id": range(3), "v": times, "s": [{"v": time, "l": [time]} for time in times]})
    array = {"type": "array", "elementType": "timestamp", "containsNull": True}
    nested = {"type": "struct", "fields": [column("v", "timestamp"), column("l", array)]}
    shape = metadata([column("id", "long"), column("v", "timestamp"), column("s", nested)], {})
    commit(tmp_path / "d", 0, features(), shape, {"add": data_file(tmp_path / "d", "a.parquet", table, int96=True)})
    cli("import", "delta", tmp_path / "d", "--into", "t")
    texts = [time.isoformat().replace("+00:00", "Z") for time in times]
    assert ours(cli) == [{"id": at, "v": text, "s": {"v": text, "l": [text]}} for at, text in enumerate(texts)]


def test_import_leaves_out_what_was_vacuumed_or_cleaned_up(cli, tmp_path):
    source = tmp_path / "d"
    append(source, 1)
    append(source, 2)
    write_deltalake(source, pa.table({"id": [3]}), mode="overwrite")
    append(source, 4)
    DeltaTable(source).create_checkpoint()
    append(source, 5)
    DeltaTable(source).vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)
    assert cli.json("import", "delta", source, "--into", "t")[0]["versions_missing"] == 2
    assert history(cli) == {number: theirs(source, number) for number in (2, 3, 4)}

    for number in (0, 1):
        (source / f"_delta_log/{number:020}.json").unlink()
    (done,) = cli.json("import", "delta", source, "--into", "u")
    assert (done["versions"], done["versions_missing"]) == (2, 1)
    assert (ours(cli, "u@1"), ours(cli, "u")) == (theirs(source, 3), theirs(source))


def test_a_failed_import_leaves_no_table(cli, tmp_path):
    def refused(location, message):
        with pytest.raises(RuntimeError, match=message):
            cli("import", "delta", location, "--into", "t")
        assert cli.json("ls") == []

    source = tmp_path / "d"
    refused(source, "no Delta log")
    append(source, 1)
    old = set(source.glob("*.parquet"))
    append(source, 2)
    (file,) = set(source.glob("*.parquet")) - old
    file.write_bytes(bytes(file.stat().st_size))
    refused(source, file.name)
    file.unlink()
    refused(source, file.name)
    (source / f"_delta_log/{1:020}.json").write_text('{"add": {"pa')
    refused(source, "version 1")
    commit(tmp_path / "v", 0, features("variantType"), metadata([column("odd", "variant")], {}))
    refused(tmp_path / "v", '"odd"')
    commit(tmp_path / "f", 0, features("fromTheFuture"), metadata([column("id", "long")], {}))
    refused(tmp_path / "f", "fromTheFuture")


def publish(cli, name, location):
    (done,) = cli.json("publish", "delta", name, location)
    return done["delta_version"], done["files_added"], done["files_linked"], done["files_removed"]


def test_publish_adds_only_what_changed(cli, tmp_path):
    out = tmp_path / "out put é"
    cli("sql", "CREATE TABLE t AS SELECT value AS id, 'a' AS v FROM range(3)")
    assert publish(cli, "t", out) == (0, 1, 1, 0)
    assert next(out.glob("*.parquet")).samefile(cli.json("files", "t")[0]["path"])
    assert publish(cli, "t", out) == (0, 0, 0, 0)
    cli("sql", "INSERT INTO t VALUES (3, 'b')")
    assert publish(cli, "t", out) == (1, 1, 1, 0)
    cli("sql", "DELETE FROM t WHERE id = 1")
    assert publish(cli, "t", out) == (2, 1, 0, 1)
    assert publish(cli, "t", out) == (2, 0, 0, 0)
    assert theirs(out) == [{"id": 0, "v": "a"}, {"id": 2, "v": "a"}, {"id": 3, "v": "b"}]

    # A timestamp without a zone needs a newer protocol than the table has.
    cli("sql", "ALTER TABLE t RENAME v TO w, ADD n INT DEFAULT 7, ADD seen TIMESTAMP")
    assert publish(cli, "t", out) == (3, 2, 0, 2)
    assert publish(cli, "t", out) == (3, 0, 0, 0)
    assert theirs(out) == [{"id": at, "w": w, "n": 7, "seen": None} for at, w in [(0, "a"), (2, "a"), (3, "b")]]
    # DuckDB reads no Delta table, whoever wrote it, in a folder whose name is not ASCII.
    copy = shutil.copytree(out, tmp_path / "out put")
    assert duck("delta").execute("SELECT sum(n) FROM delta_scan(?)", [str(copy)]).fetchall() == [(21,)]
    assert publish(cli, "t@1", out)[0] == 4
    assert theirs(out) == theirs(out, 0) == [{"id": at, "v": "a"} for at in range(3)]
    cli("sql", "DELETE FROM t")
    publish(cli, "t", out)
    assert theirs(out) == []
    cli("check")


def test_publish_takes_a_relative_path(cli, tmp_path, monkeypatch):
    cli("sql", "CREATE TABLE t AS SELECT 1 AS id")
    monkeypatch.chdir(cli.path)
    publish(cli, "t", "../new/out/")
    assert theirs(tmp_path / "new/out") == [{"id": 1}]


def test_publish_computes_an_announced_version_and_outlives_it(cli, tmp_path):
    cli("sql", "CREATE TABLE t AS SELECT value AS id FROM range(3)")
    cli("derive", "d", "--sql", "SELECT id * 2 AS id FROM t")
    assert cli.states("d") == ["announced"]
    publish(cli, "d", tmp_path / "out")
    assert cli.states("d") == ["materialized"]
    Path(cli.json("files", "d")[0]["path"]).unlink()
    assert theirs(tmp_path / "out") == [{"id": 0}, {"id": 2}, {"id": 4}]


def test_publish_refuses_what_is_not_its_own(cli, tmp_path):
    cli("sql", "CREATE TABLE t AS SELECT 1 AS id; CREATE TABLE u AS SELECT 2 AS id; CREATE TABLE odd (noon TIME)")
    append(tmp_path / "delta", 1)
    publish(cli, "u", tmp_path / "other")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").write_text("mine")
    (tmp_path / "link").symlink_to(cli.path / "storage")
    for name, location, message in [
        ("t", tmp_path / "delta", "not published from this dataset"),
        ("t", tmp_path / "other", "not published from this dataset"),
        ("t", tmp_path / "notes", "has files"),
        ("odd", tmp_path / "new", '"noon"'),
        ("t", cli.path / "storage/data/new", "inside the lake"),
        ("t", tmp_path / "link/data/new", "inside the lake"),
    ]:
        before = set(location.rglob("*"))
        with pytest.raises(RuntimeError, match=message):
            publish(cli, name, location)
        assert set(location.rglob("*")) == before


def test_published_statistics_prune_no_row_that_matches(cli, tmp_path):
    out, long = str(tmp_path / "out"), "z" * 300
    cli(
        "sql",
        f"""CREATE TABLE t (id BIGINT, s TEXT, d DATE, x DOUBLE, u INT UNSIGNED) PARTITIONED BY (truncate(2, id));
        INSERT INTO t VALUES (0, 'a', '2020-01-01', 1, 1), (1, 'é', '2020-01-05', 2, 4000000000);
        INSERT INTO t VALUES (2, '{long}', '1969-12-31', -1, 2), (3, NULL, NULL, NULL, NULL);
        INSERT INTO t VALUES (4, NULL, NULL, NULL, NULL);
        INSERT INTO t VALUES (6, 'gone', NULL, 0, 0), (9007199254740993, 'kept', '2021-01-01', 9, 9)""",
    )
    cli("files", "t")
    cli("sql", "DELETE FROM t WHERE id = 6")
    publish(cli, "t", out)
    connection, big, wrong = duck("delta"), 9007199254740993, []
    for where, ids in [
        ("id = 1", [1]),
        (f"id >= {big}", [big]),
        ("s = 'é'", [1]),
        (f"s = '{long}'", [2]),
        ("s = 'kept'", [big]),
        ("s IS NULL", [3, 4]),
        ("d IS NOT NULL", [0, 1, 2, big]),
        ("d < DATE '1970-01-01'", [2]),
        ("d >= DATE '2020-01-05'", [1, big]),
        ("x > 1.5", [1, big]),
        ("u > 3000000000", [1]),
    ]:
        found = {
            "deltalake": [row["id"] for row in theirs(out, where=where)],
            "polars": polars.scan_delta(out).filter(polars.sql_expr(where)).collect()["id"],
            "duckdb": [
                it for (it,) in connection.execute(f"SELECT id FROM delta_scan(?) WHERE {where}", [out]).fetchall()
            ],
        }
        wrong += [(reader, where, sorted(it)) for reader, it in found.items() if sorted(it) != ids]
    for condition, ids in [(("x", ">", 1.5), [1, big]), (("s", "=", long), [2]), (("s", "=", "kept"), [big])]:
        if (found := sorted(DeltaTable(out).to_pyarrow_table(filters=[condition])["id"].to_pylist())) != ids:
            wrong.append(("pyarrow", condition, found))
    assert wrong == []
    assert connection.execute("SELECT count(*), max(id) FROM delta_scan(?)", [out]).fetchall() == [(6, big)]


def test_both_ways_on_s3(cli, s3):
    source, out = (f"s3://lakes/{uuid.uuid4().hex}" for _ in range(2))
    write_deltalake(source, pa.table({"id": [1, 2], "p": ["a b", "c%/"]}), partition_by=["p"])
    DeltaTable(source).delete("id = 1")
    cli("import", "delta", source, "--into", "t")
    assert history(cli) == {0: [{"id": 1, "p": "a b"}, {"id": 2, "p": "c%/"}], 1: [{"id": 2, "p": "c%/"}]}
    assert publish(cli, "t", out) == (0, 1, 0, 0)
    cli("sql", "INSERT INTO t VALUES (3, NULL)")
    assert publish(cli, "t", out) == (1, 1, 0, 0)
    assert publish(cli, "t", out) == (1, 0, 0, 0)
    assert theirs(out) == [{"id": 2, "p": "c%/"}, {"id": 3, "p": None}]
