"""`lake.duckdb()`, on the installed DuckDB and on DuckDB 2."""

import os
import subprocess
import sys

import depot
import duckdb
import pandas as pd
import pytest
from clients import duck
from conftest import missing


@pytest.fixture
def lake(cli):
    with depot.open(cli.path) as lake:
        lake.write("t", {"id": [1, 2], "s": ["a", "b"]})
        lake.derive("d", sql="SELECT id, id * 10 AS x FROM t")
        lake.derive("idle", sql="SELECT id FROM t")
        yield lake


@pytest.fixture
def db(lake):
    return lake.duckdb(duck())


def rows(db, query):
    return sorted(db.sql(query).fetchall())


def test_only_the_named_datasets_are_materialized(db, cli):
    for query in [
        "WITH idle AS (SELECT id FROM d) SELECT id FROM idle",
        "SELECT idle.id FROM d AS idle",
        "SELECT idle FROM (SELECT id AS idle, 'FROM idle' FROM d) -- FROM idle",
        "WITH idle AS (SELECT id FROM t) SELECT id FROM idle JOIN d USING (id)",
        "SELECT idle FROM (SELECT id AS idle FROM t) a JOIN (SELECT id AS idle FROM d) b USING (idle)",
        "SELECT id FROM t JOIN d USING (id), (SELECT 1 AS idle) WHERE coalesce(id, idle) > 0 ORDER BY id, idle",
        "SELECT id FROM t JOIN d USING (id) JOIN (SELECT 1 AS idle) ON coalesce(idle, idle) = 1",
        "WITH a AS (FROM t), idle(id) AS MATERIALIZED (SELECT id FROM a) SELECT id FROM (idle JOIN d USING (id))",
        "WITH RECURSIVE idle AS (SELECT 1 AS id UNION SELECT 2 FROM idle) FROM idle",
        "SELECT id FROM (SELECT id, DATE '2020-01-01' AS idle FROM d) WHERE extract(year FROM idle) > 0",
        "SELECT id FROM (SELECT id, 0 AS idle FROM d) WHERE id IS DISTINCT FROM idle ORDER BY (id) DESC, idle",
        "SELECT id FROM (SELECT id, 0 AS idle FROM d) a JOIN t b USING (id), unnest([id + 0, idle][1:1])",
        "SELECT id FROM idle: d /* FROM idle */ WHERE $$ FROM idle; $$ <> E'\\' FROM idle'",
    ]:
        assert rows(db, query) == [(1,), (2,)]
        assert cli.states("idle") == ["announced"], query
    assert cli.states("d") != ["announced"]


def test_names(lake):
    lake.sql("CREATE SCHEMA shop; CREATE TABLE shop.t AS SELECT 2 AS id; INSERT INTO t VALUES (3, 'c')")
    lake.pin("t@1", "v1.0")
    for query, count in [
        ("FROM shop.t", 1),
        ("FROM memory.SHOP.T AS x", 1),
        ('FROM "t@1"', 2),
        ('FROM main."t@v1.0"', 2),
        ('FROM shop.t JOIN "t@1" USING (id) JOIN main.d USING (id)', 1),
        ("FROM t NATURAL JOIN d WHERE id IN (FROM shop.t)", 1),
        ("SELECT 'é', (SELECT max(x) FROM d) FROM t UNION ALL BY NAME FROM shop.t", 4),
        ("WITH t AS (FROM t WHERE id > 1) FROM t", 2),
        ("FROM (WITH t AS (SELECT 1) FROM t), t", 3),
        ("FROM shop.t AS a JOIN d ON a.id = d.id, LATERAL (FROM t), range(2)", 6),
        ("FROM query_table('d')", 3),
        ("TABLE d", 3),
        ("FROM /* é */ main . -- t\n d", 3),
        ("FROM (SUMMARIZE TABLE d)", 2),
        ("UNPIVOT d ON id, x", 6),
        ("FROM t PIVOT (count(*) FOR s IN ('a')), d", 9),
        ("CREATE TABLE d AS FROM t; PIVOT d ON s USING count(*); -- ;", 3),
        ("CREATE TABLE a (id INT); MERGE INTO a USING d USING (id) WHEN NOT MATCHED THEN INSERT VALUES (1); FROM a", 3),
        ("DESCRIBE d", 2),
        ("SUMMARIZE d", 2),
        ("PIVOT t ON s USING count(*)", 3),
    ]:
        assert len(lake.duckdb(duck()).sql(query).fetchall()) == count, query
    with pytest.raises(depot.NotFoundError):
        lake.duckdb(duck()).sql('FROM "t@9"')


def test_every_query_is_fresh(lake, db):
    db.execute("CREATE VIEW mine AS SELECT x FROM d")
    assert rows(db, "FROM mine") == [(10,), (20,)]
    lake.sql("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3, 'c'); ALTER TABLE t RENAME COLUMN s TO r")
    assert rows(db, "FROM mine") == [(20,), (30,)]
    assert db.execute("SELECT r FROM t WHERE id = ?", [3]).fetchall() == [("c",)]
    lake.sql("DROP VIEW d")
    for query in ("FROM mine", "FROM d", "FROM absent"):
        with pytest.raises(duckdb.CatalogException):
            db.sql(query)
    lake.write("d", {"x": [7]})
    assert rows(db, "FROM mine") == [(7,)]


def test_fresh_after_a_rollback_and_in_a_database_file(lake, db, tmp_path):
    assert len(rows(db, "FROM t")) == 2
    lake.sql("DELETE FROM t WHERE id = 1")
    db.execute("BEGIN; FROM t; ROLLBACK")
    with pytest.raises(duckdb.Error):
        db.execute("BEGIN; SELECT error('no')")
    db.execute("ROLLBACK")
    assert rows(db, "FROM t") == [(2, "b")]
    for count in (2, 3):
        lake.write("t", {"id": [9]})
        with duck() as connection:
            connection.execute(f"ATTACH '{tmp_path}/own.duckdb'; USE own")
            assert len(rows(lake.duckdb(connection), "FROM t")) == count


def test_the_callers_own_things(db, cli):
    frame = pd.DataFrame({"id": [2]})
    name = query = text = frame  # noqa: F841 (The package has variables of these names too.)
    for own in ("frame", "name", "query", "text"):
        assert db.sql(f"SELECT s FROM t JOIN {own} USING (id)").fetchall() == [("b",)]
    db.execute("CREATE TABLE idle AS SELECT 5")
    db.connection.register("d", frame)
    assert rows(db, "FROM idle, d") == [(5, 2)]
    assert cli.states("idle") == cli.states("d") == ["announced"]
    db.connection.execute("CREATE OR REPLACE VIEW t AS SELECT 6")
    cli("sql", "INSERT INTO t VALUES (3, 'c')")
    assert rows(db, "FROM t") == [(6,)]


def test_scripts_and_copy(lake, tmp_path):
    script = "CREATE TABLE own AS FROM t; INSERT INTO own SELECT x, ';' FROM d; SELECT count(*) FROM own;"
    assert rows(lake.duckdb(duck()), script) == [(4,)]
    script = "CREATE TABLE own AS SELECT 1 AS id; DELETE FROM own USING d WHERE own.id = d.id; FROM own"
    assert rows(lake.duckdb(duck()), script) == []
    for place, source in enumerate(["d", "(SELECT id, x FROM t JOIN d USING (id))"]):
        lake.duckdb(duck()).execute(f"COPY {source} TO '{tmp_path}/{place}.csv'")
        assert sorted((tmp_path / f"{place}.csv").read_text().split()) == ["1,10", "2,20", "id,x"]


def test_filters_reach_the_parquet_scan(lake, db):
    lake.write("big", {"n": range(3000)})
    lake.sql("DELETE FROM big WHERE n = 2999")
    plan = db.sql("EXPLAIN (FORMAT json) SELECT n FROM big WHERE n > 2997").fetchall()[0][1]
    assert "PARQUET" in plan.upper()
    assert '"Filters"' in plan and '"FILTER"' not in plan, plan
    assert rows(db, "SELECT n FROM big WHERE n > 2997") == [(2998,)]


def test_on_duckdb_2():
    folder = os.environ.get("DEPOT_TEST_DUCKDB_2") or missing("DuckDB 2 is not installed")
    script = "import duckdb, pytest, sys; assert duckdb.__version__[0] == '2'; sys.exit(pytest.main(sys.argv[1:]))"
    done = subprocess.run(
        [sys.executable, "-c", script, "-q", "--tb=short", "-pno:cacheprovider", __file__, "-k", "not on_duckdb_2"],
        env={**os.environ, "PYTHONPATH": os.pathsep.join([folder, os.environ.get("PYTHONPATH", "")])},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("setup", "name"),
    [("CREATE SCHEMA z; SET search_path = 'z,main'", "t"), ("ATTACH ':memory:' AS other; USE other", "memory.main.t")],
)
def test_a_dataset_is_fresh_from_another_schema(lake, db, setup, name):
    assert rows(db, "SELECT count(*) FROM t") == [(2,)]
    db.execute(setup)
    lake.sql("DELETE FROM t WHERE id = 1")
    assert rows(db, f"SELECT count(*) FROM {name}") == [(1,)]
