"""`depot import ducklake`, against what DuckDB reads, and `depot import parquet`."""

import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from clients import duck
from service import new_database


class DuckLake:
    def __init__(self, cli, connection, location):
        self.cli, self.connection, self.location = cli, connection, location

    def __call__(self, sql):
        return self.connection.execute(sql).fetchall()

    def copy(self, table, *options):
        """Imports a table, and gives the rows of Depot's files."""
        name = f"t{uuid.uuid4().hex}"
        self.cli("import", "ducklake", self.location, "--table", table, "--into", name, *options)
        return pa.concat_tables(pq.ParquetFile(row["path"]).read() for row in self.cli.json("files", name))

    def agrees(self, table="t"):
        self.connection.register("copied", self.copy(table))
        columns = [(name, kind) for name, kind, *_ in self(f"DESCRIBE {table}")]
        assert [row[0] for row in self("DESCRIBE copied")] == [name for name, _ in columns]
        # Python has no nanoseconds, and NaN is not equal to itself, so values are compared as DuckDB's text.
        texts = ", ".join(f'"{name}"::{kind}::VARCHAR' for name, kind in columns)
        assert self(f"SELECT {texts} FROM copied ORDER BY id") == self(f"SELECT {texts} FROM {table} ORDER BY id")


@pytest.fixture(params=["sqlite", "postgres"])
def ducklake(request, cli, tmp_path):
    """Writes of up to 10 rows are inlined."""
    with duck(f"{request.param}_scanner", "ducklake") as connection:
        location = tmp_path / "catalog.sqlite"
        if request.param == "postgres":
            location = new_database(request.getfixturevalue("postgres"))
        options = f"DATA_PATH '{tmp_path}/duck data/', DATA_INLINING_ROW_LIMIT 10"
        connection.execute(f"ATTACH 'ducklake:{request.param}:{location}' AS lake ({options}); USE lake")
        yield DuckLake(cli, connection, location)


def test_ducklake_deletes_flushes_and_merges(ducklake):
    ducklake("""
        CREATE TABLE t AS SELECT range AS id, 'a' AS v FROM range(100);
        DELETE FROM t WHERE id < 20; DELETE FROM t WHERE id BETWEEN 30 AND 50;
        INSERT INTO t SELECT range, 'b' FROM range(100, 150);
        DELETE FROM t WHERE id IN (60, 101); UPDATE t SET v = 'updated' WHERE id = 120;
        INSERT INTO t VALUES (200, 'inlined'), (201, 'deleted'), (202, 'old');
        DELETE FROM t WHERE id = 201; UPDATE t SET v = 'new' WHERE id = 202""")
    assert ducklake("SELECT count(*) FROM __ducklake_metadata_lake.ducklake_inlined_delete_1") == [(3,)]
    ducklake.agrees()
    ducklake("CALL ducklake_flush_inlined_data('lake')")
    ducklake.agrees()
    ducklake(
        "INSERT INTO t SELECT range, 'c' FROM range(300, 320); INSERT INTO t SELECT range, 'd' FROM range(400, 420)"
    )
    assert ducklake("CALL ducklake_merge_adjacent_files('lake')")
    ducklake("DELETE FROM t WHERE id = 405")
    ducklake.agrees()
    ducklake(
        "CALL ducklake_rewrite_data_files('lake', delete_threshold => 0); DELETE FROM t WHERE id IN (70, 130, 410)"
    )
    ducklake.agrees()


def test_ducklake_schema_changes(ducklake):
    ducklake("""
        CREATE TABLE t (id INT, a TEXT, b TEXT, gone INT, x FLOAT, s STRUCT(p INT, q TEXT), l STRUCT(k INT)[]);
        INSERT INTO t SELECT range, 'a', 'b', 1, 0.1, {p: range, q: 'q'}, [{k: range}] FROM range(20);
        INSERT INTO t VALUES (20, 'a', 'b', 1, 0.1, {p: 1, q: 'q'}, [{k: 1}]), (21, NULL, NULL, NULL, NULL, NULL, NULL);
        ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a; ALTER TABLE t DROP gone;
        ALTER TABLE t ADD gone INT; ALTER TABLE t ADD n INT DEFAULT 7; ALTER TABLE t ADD w TEXT DEFAULT 'it''s';
        INSERT INTO t (id, a, n) VALUES (22, 'between', NULL);
        ALTER TABLE t ALTER id TYPE BIGINT; ALTER TABLE t ALTER x TYPE DOUBLE; ALTER TABLE t ALTER n SET DEFAULT 8;
        ALTER TABLE t RENAME s.p TO r; ALTER TABLE t DROP s.q; ALTER TABLE t ADD s.q TEXT;
        ALTER TABLE t ADD day DATE DEFAULT '2024-02-29'; ALTER TABLE t ADD word TEXT DEFAULT 'NULL';
        ALTER TABLE t ADD nothing INT DEFAULT NULL;
        INSERT INTO t (id, s) VALUES (5000000000, {r: 2, q: 'new'}); ALTER TABLE t RENAME TO u""")
    ducklake.agrees("u")
    ducklake("CALL ducklake_expire_snapshots('lake', older_than => now())")
    ducklake.agrees("u")


PLAIN = {
    "BOOLEAN": ["true", "false"],
    "TINYINT": ["-128", "127"],
    "BIGINT": ["-9223372036854775808", "9223372036854775807"],
    "UTINYINT": ["255"],
    "UINTEGER": ["4294967295"],
    "UBIGINT": ["18446744073709551615"],
    "FLOAT": ["0.1", "3.4028235e38", "nan", "-inf"],
    "DOUBLE": ["0.30000000000000004", "5e-324", "nan", "inf"],
    "DECIMAL(4, 2)": ["-0.05", "99.99"],
    "DECIMAL(38, 10)": ["1234567890123456789012345678.0123456789"],
    "VARCHAR": ["", "NULL", "it's \\ é\n", "007"],
    "BLOB": ["", "\\x00\\xFF", "a\\x5Cx41"],
    "JSON": ['{"a": [1, "\\n"]}'],
    "UUID": ["f81d4fae-7dec-11d0-a765-00a0c91e6bf6"],
    "DATE": ["0001-01-01", "2024-02-29", "9999-12-31"],
    "TIME": ["00:00:00", "23:59:59.999999"],
    "TIMESTAMP": ["1969-12-31 23:59:59.999999"],
    "TIMESTAMP_S": ["2024-02-29 01:02:03"],
    "TIMESTAMP_MS": ["2024-02-29 01:02:03.456"],
    "TIMESTAMP_NS": ["2024-02-29 01:02:03.123456789"],
    "TIMESTAMPTZ": ["2024-02-29 01:02:03.5+05:30"],
}


def literal(text):
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"


def test_ducklake_types_inlined_and_in_files(ducklake):
    ducklake(f"CREATE TABLE t (id INT, {', '.join(f'c{at} {kind}' for at, kind in enumerate(PLAIN))})")
    rows = [", ".join(literal([*values, *[None] * 5][at]) for values in PLAIN.values()) for at in range(5)]
    ducklake(f"INSERT INTO t VALUES {', '.join(f'({at}, {row})' for at, row in enumerate(rows))}")
    assert ducklake("FROM ducklake_list_files('lake', 't')") == []
    ducklake.agrees()
    ducklake("CALL ducklake_flush_inlined_data('lake')")
    ducklake.agrees()


def test_ducklake_inlined_nested_values_are_right_or_refused(ducklake):
    def nested(texts):
        items = ", ".join(map(literal, texts))
        pairs = ", ".join(f"{literal(text)}: {literal(text)}" for text in texts if text is not None)
        return f'{{l: [{items}], m: MAP {{{pairs}}}, "a b": [{{x: {literal(texts[0])}}}, NULL]}}'

    easy = (
        "{d: [DATE '2024-02-29'], t: [TIMESTAMP '2024-02-29 01:02:03.5'], n: [[1.50, NULL], [], NULL], f: [0.1::FLOAT]}"
    )
    cases = [
        (easy, False),
        (nested(["a", "", " b ", "NULL", "null", None, "a, b", "[x]", "{k=v}", "k: v", '"', "é\n"]), False),
        (nested(["it's", "'", "''", "', '"]), True),
        (nested(["a\\b", "\\'"]), True),
        ("['ab'::BLOB, '\\x00'::BLOB]", True),
        ("'infinity'::DATE", True),
        ("'0044-03-15 (BC)'::DATE", True),
    ]
    for at, (value, may_refuse) in enumerate(cases):
        ducklake(f"CREATE TABLE t{at} AS SELECT 1 AS id, {value} AS v LIMIT 0; INSERT INTO t{at} SELECT 1, {value}")
        try:
            ducklake.agrees(f"t{at}")
        except RuntimeError as error:
            assert may_refuse and '"v"' in str(error) and "ducklake_flush_inlined_data" in str(error)
    ducklake("CALL ducklake_flush_inlined_data('lake', table_name => 't3')")
    ducklake.agrees("t3")


def test_ducklake_partitions_and_added_files(ducklake, tmp_path):
    ducklake(f"""
        CREATE TABLE t (id BIGINT, p TEXT, day DATE, s STRUCT(a INT, b INT), l INT[]);
        ALTER TABLE t SET PARTITIONED BY (p, year(day));
        INSERT INTO t SELECT range, ['a b', 'c/%=é', NULL][range % 3 + 1], '2024-01-01', NULL, [1] FROM range(30);
        ALTER TABLE t RESET PARTITIONED BY;
        COPY (SELECT [2] AS l, {{b: 2, a: 1}} AS s, 'plain' AS p, 100 AS id, 1 AS extra) TO '{tmp_path}/one.parquet';
        CALL ducklake_add_data_files('lake', 't', '{tmp_path}/one.parquet', allow_missing => true,
            ignore_extra_columns => true);
        COPY (SELECT 200 + range AS id, ['x y', '007', 'a/%', NULL][range % 4 + 1] AS p, DATE '2024-02-29' AS day
            FROM range(8)) TO '{tmp_path}/hive' (FORMAT parquet, PARTITION_BY (p, day));
        CALL ducklake_add_data_files('lake', 't', '{tmp_path}/hive/*/*/*.parquet', allow_missing => true,
            hive_partitioning => true);
        ALTER TABLE t RENAME p TO q; ALTER TABLE t RENAME s.a TO c; DELETE FROM t WHERE id IN (1, 200)""")
    ducklake.agrees()


@pytest.mark.parametrize("ducklake", ["sqlite"], indirect=True)
def test_ducklake_refusals_and_moved_files(ducklake, cli, tmp_path):
    ducklake("CREATE SCHEMA s; CREATE TABLE s.t AS SELECT range AS id FROM range(20); CREATE TABLE odd (span INTERVAL)")
    (tmp_path / "duck data").rename(tmp_path / "moved")
    for table, message in [("t", "among: s.t, main.odd"), ("odd", '"span"'), ("s.t", "duck data/s/t/")]:
        with pytest.raises(RuntimeError, match=message):
            ducklake.copy(table)
    with pytest.raises(RuntimeError, match="no DuckLake catalog"):
        cli("import", "ducklake", next(tmp_path.glob("moved/s/t/*")), "--into", "t")
    assert cli.json("ls") == []
    assert ducklake.copy("s.t", "--data-path", tmp_path / "moved")["id"].to_pylist() == list(range(20))


def put(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def test_parquet_folders_become_columns(cli, tmp_path):
    root, null = tmp_path / "above=1" / "sales [é]#", "__HIVE_DEFAULT_PARTITION__"
    put(root / "n=-1/day=2024-02-29/code=007/my%20city=a%2Fb%3D%25 é/a.parquet", id=[1])
    put(root / f"n=10/day={null}/code=12/my%20city={null}/000000_0", id=[2])
    put(root / f"n={null}/day=1999-01-01/code=3/my%20city=/a.parquet", id=[3])
    put(root / "n=1/day=1999-01-01/code=3/my%20city=100%/a.parquet", id=[4])
    put(root / "_temporary/0/n=1/day=1999-01-01/code=3/my%20city=x/a.parquet", id=[99])
    for hidden in ["_SUCCESS", ".DS_Store", "n=10/.a.parquet.crc"]:
        (root / hidden).write_text("no Parquet")
    assert cli.json("import", "parquet", root, "--into", "t")[0]["rows"] == 4
    assert cli.rows("FROM t ORDER BY id") == [
        (1, -1, "2024-02-29", "007", "a/b=% é"),
        (2, 10, None, "12", None),
        (3, None, "1999-01-01", "3", ""),
        (4, 1, "1999-01-01", "3", "100%"),
    ]
    (shown,) = cli.json("show", "t")
    assert [it.split()[-1] for it in shown["columns"]] == ["BIGINT", "BIGINT", "DATE", "VARCHAR", "VARCHAR"]
    assert len(shown["partitioned_by"]) == 4


def test_parquet_from_duckdb_keeps_its_partition_values(cli, tmp_path):
    connection = duck()
    rows = "FROM (VALUES (1, 'a b+c'), (2, NULL), (3, 'NULL'), (4, 'é/%')) t(id, p)"
    connection.execute(f"COPY ({rows}) TO '{tmp_path}/p' (FORMAT parquet, PARTITION_BY p)")
    cli("import", "parquet", tmp_path / "p", "--into", "t")
    assert cli.rows("FROM t ORDER BY id") == connection.execute(rows).fetchall()


def test_parquet_files_with_different_columns_are_united(cli, tmp_path):
    put(tmp_path / "p/a.parquet", id=pa.array([1], pa.int32()), late=[None], s=[{"x": 1}])
    put(tmp_path / "p/b.parquet", s=[{"y": "b", "x": 2}], ID=[5_000_000_000], late=[1.5], more=[True])
    put(tmp_path / "p/c.parquet", id=pa.array([], pa.int8()))
    cli("import", "parquet", tmp_path / "p", "--into", "t")
    assert cli.json("sql", "FROM t ORDER BY id") == [
        {"id": 1, "s": {"x": 1, "y": None}, "late": None, "more": None},
        {"id": 5_000_000_000, "s": {"x": 2, "y": "b"}, "late": 1.5, "more": True},
    ]


def test_parquet_empty_lists_and_integers_take_the_type_of_other_files(cli, tmp_path):
    put(tmp_path / "p/a.parquet", id=[1], l=[[]], n=[1])
    put(tmp_path / "p/b.parquet", id=[2], l=[[7]], n=[1.5])
    cli("import", "parquet", tmp_path / "p", "--into", "t")
    assert cli.rows("FROM t ORDER BY id") == [(1, [], 1), (2, [7], 1.5)]


@pytest.mark.parametrize("command", [["import", "parquet"], ["ingest"]], ids=" ".join)
def test_parquet_timestamps_of_spark(cli, tmp_path, command):
    """As nanoseconds, INT96 values wrap around outside the years 1677 to 2262."""
    texts = [f"{year}-12-31T01:02:03.456789" for year in (1600, 2024, 9999)]
    times = [datetime.fromisoformat(text) for text in texts]
    table, file = pa.table({"l": [[time] for time in times], "id": range(3), "v": times}), tmp_path / "p/a.parquet"
    file.parent.mkdir()
    pq.write_table(table, file, use_deprecated_int96_timestamps=True, store_schema=False)
    cli(*command, file if command == ["ingest"] else file.parent, "--into", "t")
    assert cli.rows("SELECT v, l FROM t ORDER BY id") == [(text, [text]) for text in texts]


@pytest.mark.parametrize(
    "first, second",
    [
        (1, "007"),
        ("007", 1),
        (True, 2),
        (True, "yes"),
        (0.5, 2**53 + 1),
        (0.5, Decimal("1234567890123456789.01")),
        ([1], ["007"]),
        (datetime.fromisoformat("2024-01-01"), datetime(2024, 1, 1, tzinfo=UTC)),
    ],
)
def test_parquet_files_with_clashing_types_are_refused(cli, tmp_path, first, second):
    put(tmp_path / "p/a.parquet", id=[1], v=[first])
    put(tmp_path / "p/b.parquet", id=[2], v=[second])
    with pytest.raises(RuntimeError, match='(?s)b.parquet.*"v"'):
        cli("import", "parquet", tmp_path / "p", "--into", "t")


def test_bad_parquet_folders_leave_no_table(cli, tmp_path):
    def refused(message, location=tmp_path / "p"):
        with pytest.raises(RuntimeError, match=message):
            cli("import", "parquet", location, "--into", "t")
        assert cli.json("ls") == []

    refused("no folder with files")
    put(tmp_path / "p/k=1/a.parquet", id=range(100))
    good, bad = (tmp_path / "p/k=1/a.parquet").read_bytes(), tmp_path / "p/k=1/b.parquet"
    for content in [b"id\n1\n", good[:-20], good[:4] + bytes(200) + good[204:]]:
        bad.write_bytes(content)
        refused("b.parquet")
    bad.unlink()
    put(tmp_path / "p/other=1/a.parquet", id=[1])
    refused("other columns")
    put(tmp_path / "p/_delta_log/0.checkpoint.parquet", id=[1])
    refused("import delta")
