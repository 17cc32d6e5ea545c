"""A version that was refreshed shares files, has deletes, and keeps state in columns that no route may show."""

import pyarrow.parquet as pq
import pytest
from clients import attach_iceberg, duck, served

QUERY = "SELECT avg(n) AS mean, max(n) + 1 AS above FROM t GROUP BY secret"


@pytest.mark.parametrize("inline_rows", ["0", "1000"])
def test_every_route_gives_just_the_rows(cli, tmp_path, inline_rows):
    cli("config", "inline_rows", inline_rows)
    cli("sql", "CREATE TABLE t AS SELECT 's' || (value % 9) AS secret, value AS n FROM range(45)")
    cli("derive", "d", "--sql", QUERY)
    cli("materialize", "d")
    cli("sql", "DELETE FROM t WHERE n = 44; INSERT INTO t VALUES ('new', 7)")
    assert [row["mode"] for row in cli.json("materialize", "d")] == ["incremental"]
    cli("sql", "CREATE TABLE copy CLONE d")
    cli("compact", "copy")
    expected = sorted(cli.rows(QUERY))

    def rows(connection, table):
        return sorted(connection.sql(f"SELECT * FROM {table}").fetchall())

    cli("publish", "delta", "d", tmp_path / "out")
    connection = duck("delta")
    connection.execute(cli("duckdb-sql"))
    for table in ("d", "copy", f"delta_scan('{tmp_path}/out')"):
        assert rows(connection, table) == expected, table
    assert {tuple(pq.read_schema(path).names) for path in (tmp_path / "out").glob("*.parquet")} == {("mean", "above")}
    with served(cli.path) as url:
        assert rows(attach_iceberg(url), "lake.main.d") == expected
