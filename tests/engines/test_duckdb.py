"""DuckDB through `depot duckdb-sql` and through the extension."""

import os

import duckdb
import pytest
from clients import duck


def attached(cli, **options):
    connection = duck(unsigned=True)
    connection.load_extension(os.environ["DEPOT_EXTENSION"])
    named = "".join(f", {name} = '{value}'" for name, value in options.items())
    connection.execute(f"CALL depot_attach(?{named})", [str(cli.path)])
    return connection


def with_views(cli):
    connection = duck()
    connection.execute(cli("duckdb-sql"))
    return connection


@pytest.mark.parametrize("connect", [attached, with_views])
def test_filters_reach_the_parquet_scan(cli, connect):
    cli("sql", "CREATE TABLE t AS SELECT value AS n FROM range(5000); DELETE FROM t WHERE n = 7")
    connection, query = connect(cli), "SELECT * FROM t WHERE n = 4242"
    # DuckDB 1.5 does not print the filters of a scan that gives row numbers. With no other operator for it, it is there.
    plan = connection.sql(f"EXPLAIN (FORMAT json) {query}").fetchall()[0][1]
    assert '"Filters"' in plan and '"FILTER"' not in plan and connection.sql(query).fetchall() == [(4242,)], plan


@pytest.mark.parametrize("connect", [attached, with_views])
def test_names_and_defaults_stay_text(cli, connect):
    odd = """x"'); DROP TABLE mine; --"""
    name, text = '"' + odd.replace('"', '""') + '"', odd.replace("'", "''")
    cli("sql", f"CREATE TABLE {name} AS SELECT 1 AS file_row_number")
    cli("sql", f"ALTER TABLE {name} ADD COLUMN {name} VARCHAR DEFAULT '{text}'")
    result = connect(cli).sql(f"FROM {name}")
    assert (result.columns, result.fetchall()) == (["file_row_number", odd], [(1, odd)])


@pytest.mark.parametrize("connect", [attached, with_views])
def test_nan_is_not_pruned(cli, connect):
    cli("sql", "CREATE TABLE t AS VALUES (1.0::DOUBLE), ('NaN'::DOUBLE)")
    assert connect(cli).sql("SELECT count(*) FROM t WHERE column1 > 5").fetchall() == [(1,)]


def test_the_extension_is_fresh_and_computes_only_what_is_named(cli):
    cli(
        "sql",
        "CREATE TABLE t AS SELECT 1 AS n; CREATE MATERIALIZED VIEW a AS FROM t; CREATE MATERIALIZED VIEW b AS FROM t",
    )
    connection = attached(cli)
    assert connection.sql("SELECT sum(n) FROM a").fetchall() == [(1,)]
    cli("sql", "INSERT INTO t VALUES (2)")
    assert connection.sql('SELECT sum(n), (SELECT count(*) FROM "a@1") FROM a').fetchall() == [(3, 1)]
    assert cli.states("b") == ["announced", "announced"]
    cli("branch", "create", "trial")
    cli("--branch", "trial", "sql", "INSERT INTO t VALUES (4)")
    assert attached(cli, branch="trial").sql("SELECT sum(n) FROM b").fetchall() == [(7,)]


def test_the_extension_tells_namespaces_apart(cli):
    cli("sql", "CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 1; CREATE TABLE t AS SELECT 2; CREATE TABLE u AS SELECT 3")
    connection = attached(cli)
    assert connection.sql('FROM "s.t", "main.t", u').fetchall() == [(1, 2, 3)]
    with pytest.raises(duckdb.Error, match='may be "main.t" or "s.t"'):
        connection.sql("FROM s.t").fetchall()
    with pytest.raises(duckdb.CatalogException):
        connection.sql("FROM absent")


def test_the_extension_says_what_it_lacks(cli, tmp_path, monkeypatch):
    cli("sql", "CREATE TABLE t AS SELECT 1 AS n; CREATE MATERIALIZED VIEW d AS FROM t")
    connection = attached(cli)
    monkeypatch.setenv("DEPOT_BIN", str(tmp_path / "absent"))
    with pytest.raises(duckdb.Error, match="DEPOT_BIN"):
        connection.sql("FROM d")
    with pytest.raises(duckdb.Error, match="no lake"):
        connection.execute("CALL depot_attach(?)", [str(tmp_path / "nowhere")])
    assert connection.sql("FROM t").fetchall() == [(1,)]
