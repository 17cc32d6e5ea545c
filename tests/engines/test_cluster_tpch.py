"""A scheduler, two executors, PostgreSQL and MinIO, over TPC-H tables with deletes and renamed columns."""

import re
import sys

import pytest
from clients import duck
from cluster import PATIENCE, Client, recorded, running
from conftest import ROOT, Cli
from service import new_database

sys.path.insert(0, str(ROOT / "benches"))

from compare import data

SCALE = 0.02
KEYS = {
    "lineitem": "l_orderkey",
    "orders": "o_orderkey",
    "partsupp": "ps_partkey",
    "part": "p_partkey",
    "customer": "c_custkey",
    "supplier": "s_suppkey",
    "nation": "n_nationkey",
    "region": "r_regionkey",
}
PASSWORD = "test-only-password"


@pytest.fixture(scope="module")
def lake(tmp_path_factory, postgres, s3_server):
    folder = tmp_path_factory.mktemp("tpch")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in s3_server.items():
            patch.setenv(name, value)
        cli = Cli(new_database(postgres).replace("depot@", f"depot:{PASSWORD}@"))
        cli("init", "--storage", "s3://lakes/cluster")
        cli("config", "target_file_size", "256KB")
        for table, key in KEYS.items():
            source, path = data.tpch(folder, SCALE, table), folder / f"{table}.parquet"
            # In the files, the first two columns have each other's names.
            with duck() as connection:
                one, two = connection.read_parquet(str(source)).columns[:2]
                connection.execute(
                    f"COPY (SELECT * RENAME ({one} AS {two}, {two} AS {one}) FROM '{source}') TO '{path}'"
                )
            cli("ingest", path, "--into", table)
            renames = [(one, "other"), (two, one), ("other", two)]
            cli("sql", "; ".join(f"ALTER TABLE {table} RENAME COLUMN {old} TO {new}" for old, new in renames))
            cli(
                "sql", f"DELETE FROM {table} WHERE {key} % 47 = 11; DELETE FROM {table} WHERE {key} BETWEEN 900 AND 999"
            )
        yield cli


@pytest.fixture(scope="module")
def cluster(lake, tmp_path_factory):
    with running(tmp_path_factory.mktemp("nodes"), lake.path) as cluster:
        yield cluster


def test_the_22_queries_give_the_local_answers_and_both_executors_read(lake, cluster):
    assert len([it for it in lake.json("files", "lineitem") if it["delete_paths"]]) > 4
    queries, client, answered = data.tpch_queries(SCALE), Client(lake.path, cluster.url), 0
    assert len(queries) == 22
    with cluster.work() as logs:
        for name, query in queries.items():
            expected = lake.json("sql", query)
            with cluster.work() as own:
                assert client.json("sql", query) == expected, name
            assert "reading files" in "".join(own), name
            answered += any(value is not None for row in expected for value in row.values())
    assert answered >= 20
    assert all(re.search("finished .*reading files", log) for log in logs)


def test_no_credential_or_address_is_in_a_plan(lake, cluster, s3_server):
    with recorded(cluster.url) as (url, sent):
        Client(lake.path, url)("sql", "CREATE TABLE copied AS SELECT * FROM orders")
    assert b"data/" in sent and b"o_totalprice" in sent
    secrets = [s3_server[it] for it in ["AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "AWS_ENDPOINT"]]
    assert [it for it in [*secrets, PASSWORD, "postgres://", "s3://"] if it.encode() in sent] == []


WIDE = """SELECT l_orderkey, l_linenumber, o_comment, md5(repeat(l_comment, 20)) AS hash
          FROM lineitem RIGHT JOIN orders ON l_orderkey = o_orderkey"""
RANKED = f"SELECT DISTINCT * FROM (SELECT *, row_number() OVER (PARTITION BY hash) AS n FROM ({WIDE}))"


def test_both_executors_write_a_materialization(lake, cluster):
    lake("derive", "wide", "--sql", WIDE)
    with cluster.work() as logs:
        Client(lake.path, cluster.url)("materialize", "wide")
    assert all(re.search("finished .*writing files", log) for log in logs)
    assert len(lake.json("files", "wide")) >= 4
    lake("reproduce", "wide")
    lake("check", "--deep")


@pytest.mark.parametrize("moment", ["started .*reading files", "started .*writing files", "finished .*writing files"])
def test_an_executor_is_killed_during_a_materialization(lake, moment, tmp_path):
    name = re.sub(r"\W+", "_", moment)
    lake("derive", name, "--sql", RANKED)
    with running(tmp_path, lake.path) as cluster:
        client = Client(lake.path, cluster.url)
        process = client.start("materialize", name)
        cluster.executors[0].said(moment)
        cluster.executors[0].kill()
        assert process.poll() is None
        notes = process.communicate(timeout=PATIENCE)[1]
        assert process.returncode == 0, notes
        assert "runs here" not in notes
    assert lake.states(name) == ["materialized"]
    totals = "SELECT count(*) AS rows, count(DISTINCT l_orderkey * 8 + l_linenumber) AS keys, sum(n) AS n FROM"
    assert lake.rows(f"{totals} {name}") == lake.rows(f"{totals} ({RANKED})")
    lake("gc", "--grace", "0s")
    lake("check", "--deep")
