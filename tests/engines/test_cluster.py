"""What a cluster gives equals what one process gives, on a lake in a folder."""

import re
import shutil
import signal

import pytest
from cluster import PATIENCE, Client, data_files, running, unordered
from conftest import Cli, free_port
from service import eventually


def appends(table, count, size):
    rows = "SELECT value, value % 7, 'a text that is long ' || (value % 50), value / 4.0, named_struct('x', value % 3)"
    spans = [(it * size, (it + 1) * size) for it in range(count)]
    return "; ".join(f"INSERT INTO {table} {rows} FROM range({start}, {end})" for start, end in spans)


def fill(cli, table, count=48, size=40):
    cli("sql", f"CREATE TABLE {table} (id BIGINT, k INT, s VARCHAR, f DOUBLE, p STRUCT<x BIGINT>)")
    cli("sql", appends(table, count, size))


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("cluster") / "lake")
    cli("init")
    cli("config", "inline_rows", "10")
    fill(cli, "t")
    cli(
        "sql",
        """DELETE FROM t WHERE id % 40 = 3; DELETE FROM t WHERE id BETWEEN 100 AND 135;
           ALTER TABLE t ADD COLUMN added INT DEFAULT 8; ALTER TABLE t ALTER COLUMN k TYPE BIGINT;
           ALTER TABLE t RENAME COLUMN s TO words; ALTER TABLE t ADD COLUMN p.y INT;
           INSERT INTO t (id, f, added) VALUES (5000, 'NaN', 1), (5001, NULL, NULL);
           CREATE TABLE few AS SELECT value AS k, CASE WHEN value < 9 THEN value * 300 END AS id FROM range(3, 10);
           CREATE TABLE nothing (k BIGINT);
           CREATE VIEW even AS SELECT id, k FROM t WHERE id % 2 = 0""",
    )
    return cli


@pytest.fixture(scope="module")
def cluster(lake, tmp_path_factory):
    with running(tmp_path_factory.mktemp("nodes"), lake.path) as cluster:
        yield cluster


@pytest.fixture
def client(lake, cluster):
    return Client(lake.path, cluster.url)


TOP = "(SELECT id, k FROM t ORDER BY id DESC LIMIT 30 OFFSET 5)"
JOINS = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]
QUERIES = [
    "SELECT * FROM t",
    "SELECT * FROM t AT (VERSION => 20)",
    "SELECT count(*) FROM t WHERE f > 300 OR added = 1",
    "SELECT max(id) FROM t WHERE f > 1e300",
    "SELECT p.y, p.x, added, count(*) FROM t WHERE id IN (1, 3, 700, 5000, 1900) OR words LIKE '%9' GROUP BY ALL",
    "SELECT count(*), count(DISTINCT id) FROM (SELECT id FROM t WHERE k < 9 LIMIT 77)",
    "SELECT count(id) FROM (SELECT id FROM t LIMIT 500)",
    "SELECT count(*), count(DISTINCT a.id) FROM (SELECT id FROM t WHERE k < 9 LIMIT 9) a JOIN t b ON a.id = b.id",
    "SELECT count(DISTINCT a.id) FROM (SELECT id FROM t WHERE k < 9 LIMIT 9) a, t b",
    "SELECT count(DISTINCT r) FROM (SELECT random() AS r) a, t b",
    "SELECT count(*) FROM (SELECT * FROM (VALUES (1), (2), (3)) LIMIT 2) a, even",
    f"SELECT k, sum(id) FROM {TOP} GROUP BY k",
    f"SELECT t.k, count(*) FROM {TOP} a JOIN t ON a.id >= t.id GROUP BY t.k",
    f"SELECT a.id, row_number() OVER (PARTITION BY k ORDER BY id DESC) FROM {TOP} a",
    *(f"SELECT few.k, count(t.id), count(*) FROM few {it} t ON few.id = t.id GROUP BY few.k" for it in JOINS),
    *(f"SELECT few.k, t.id FROM t {it} few ON t.id BETWEEN few.id AND few.id + 2" for it in JOINS),
    *(f"SELECT few.k, t.id FROM few {it} t ON t.id BETWEEN few.id AND few.id + 2" for it in JOINS),
    "SELECT k FROM few WHERE EXISTS (SELECT 1 FROM t WHERE t.id > few.id)",
    "SELECT k FROM few WHERE NOT EXISTS (SELECT 1 FROM t WHERE t.k = few.k)",
    "SELECT k FROM few WHERE k NOT IN (SELECT k FROM t)",
    "SELECT k FROM few WHERE k NOT IN (SELECT k FROM t WHERE k IS NOT NULL)",
    "SELECT k FROM few WHERE k = 9 OR id IN (SELECT id FROM even)",
    "SELECT id FROM t WHERE id > (SELECT max(id) - 300 FROM few WHERE k < 7)",
    "SELECT k, (SELECT count(*) FROM t WHERE t.k = few.k) FROM few",
    "SELECT id, rank() OVER (PARTITION BY k ORDER BY words), sum(id) OVER (ORDER BY id) FROM t",
    "SELECT n % 5, max(id) FROM (SELECT id, row_number() OVER (ORDER BY id) AS n FROM t) GROUP BY 1",
    "SELECT k FROM t UNION ALL SELECT k FROM few UNION ALL SELECT 1 UNION ALL SELECT k FROM nothing",
    "SELECT k, count(*) FROM t GROUP BY k UNION SELECT k, count(*) FROM even GROUP BY k",
    "SELECT k FROM t EXCEPT SELECT k FROM few",
    "SELECT k, added, array_agg(id ORDER BY id DESC), median(id) FROM t GROUP BY ROLLUP (k, added)",
    "SELECT k, array_agg(id ORDER BY id DESC), array_agg(f ORDER BY id), string_agg(words, '' ORDER BY id) FROM t GROUP BY k",
    "SELECT first_value(f ORDER BY id DESC), last_value(f ORDER BY id), nth_value(f, 2 ORDER BY id) FROM t",
    "SELECT array_agg(id ORDER BY id DESC), first_value(f ORDER BY id DESC) FROM (FROM t ORDER BY id LIMIT 900)",
    "SELECT id, lag(id) OVER (ORDER BY id), lead(id, 2) OVER (ORDER BY f, id), max(f) OVER (PARTITION BY k) FROM t",
    "SELECT id, count(DISTINCT k) OVER (PARTITION BY words), sum(id) OVER (ORDER BY id ROWS 2 PRECEDING) FROM t",
    "SELECT k, sum(id::DECIMAL(38, 2)), avg(to_timestamp_micros(id) - to_timestamp_micros(k)) FROM t GROUP BY k",
    "SELECT [id, 1][1], cardinality([k]), 2 = ANY([k]), string_to_array(words, ' '), map([id], [k]) FROM t",
    "SELECT arrow_cast(words, 'Dictionary(Int32, Utf8)') FROM t",
    "SELECT k, sum(id) / (SELECT sum(id) FROM few), sum(id - (SELECT max(k) FROM t)) FROM t GROUP BY k",
    "SELECT id, (SELECT 1 FROM t WHERE k > id), (SELECT max(id) + (SELECT min(k) FROM few) FROM t) FROM even",
    "SELECT k FROM few WHERE EXISTS (SELECT 1 FROM t WHERE t.k = few.k AND id > (SELECT max(id) - 3085 FROM t))",
    "SELECT DISTINCT ON (k) k, id FROM t ORDER BY k, id DESC",
    "SELECT t.id, value FROM t JOIN range(0, 2000, 150) ON id = value",
    "SELECT unnest(range(k)), id * 2 + k - 1, -id, CAST(f AS DECIMAL(9, 1)) d, mask(words, 2) FROM t WHERE id < 900",
    "SELECT lpad(words, 30), regexp_replace(words, 't', 'T'), to_timestamp(id), concat(words, k) FROM t",
    "SET datafusion.optimizer.prefer_hash_join = false; SELECT a.id, b.k FROM t a FULL JOIN even b ON a.id = b.id + 2",
    "BEGIN; DELETE FROM t WHERE k = 2; INSERT INTO t (id) VALUES (-1); SELECT id, added FROM t",
]


def last_rows(cli, query):
    if not query.startswith("BEGIN"):
        return cli("--format", "csv", "sql", query).splitlines()
    return cli("--format", "csv", "sql", f"{query}; ROLLBACK").splitlines()


@pytest.mark.parametrize("query", QUERIES)
def test_a_query_gives_the_local_rows(lake, cluster, client, query):
    with cluster.work() as logs:
        assert sorted(last_rows(client, query)) == sorted(last_rows(lake, query))
    assert "reading files" in "".join(logs)


def test_an_order_is_kept_in_answers_and_in_stored_rows(lake, client):
    query = "SELECT id, words FROM t ORDER BY words DESC, id"
    assert client.rows(query) == lake.rows(query)
    lake("derive", "sorted", "--sql", query)
    client("materialize", "sorted")
    assert lake.rows("SELECT * FROM sorted") == lake.rows(query)


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("WITH RECURSIVE r AS (SELECT k FROM few UNION ALL SELECT k + 5 FROM r WHERE k < 9) FROM r", "recursive"),
        ("SELECT id, lag(id) OVER (ORDER BY id), lead(id, 2) OVER (ORDER BY id DESC) FROM t", "opposite orders"),
        ("SELECT id, sum(id) FILTER (WHERE k = 1) OVER (ORDER BY id) FROM t", "FILTER"),
        ("SELECT id, count(*) FILTER (WHERE k = 1) OVER (ORDER BY id ROWS 9 PRECEDING) FROM t", "FILTER"),
        ("SELECT id, lag(nullif(k, 3)) IGNORE NULLS OVER (ORDER BY id) FROM t", "IGNORE NULLS"),
        ("SELECT DISTINCT input_file_name() IS NULL FROM t", "input_file_name"),
        ("SELECT count(*) FROM t JOIN table_changes('t', 2, 3) c ON t.id = c.id", "changes"),
        ("SET datafusion.execution.time_zone = 'Asia/Tokyo'; SELECT to_timestamp(id) FROM t", "to_timestamp"),
    ],
)
def test_what_cannot_be_sent_runs_here_with_a_note(lake, client, query, reason):
    output, notes = client.with_notes("--format", "csv", "sql", query)
    assert sorted(output.splitlines()) == sorted(last_rows(lake, query))
    assert re.fullmatch(f"Note: this query runs here, and not on the cluster: .*{reason}.*\n", notes)


def test_writes_keep_defaults_checks_keys_and_partitions(lake, cluster, client):
    rules = "id BIGINT PRIMARY KEY, k INT CHECK (k < 7), made TIMESTAMPTZ DEFAULT now()"
    lake("sql", f"CREATE TABLE kept ({rules}) PARTITIONED BY (k)")
    rows = "SELECT id * 100 + unnest(range(30)), k FROM t WHERE id < 5000"
    with cluster.work() as logs:
        client("sql", f"INSERT INTO kept (id, k) {rows}")
    assert "".join(logs).count("writing files") > 2
    assert unordered(lake.rows("SELECT id, k FROM kept")) == unordered(lake.rows(rows))
    assert lake.rows("SELECT count(DISTINCT made) FROM kept") == [(1,)]
    assert len(lake.json("versions", "kept")) == 2
    for wrong, cause in [("SELECT -id - 1, k + 1 FROM t", "k < 7"), ("SELECT -(id % 1000) - 1, 0 FROM t", "key")]:
        with pytest.raises(RuntimeError, match=cause):
            client("sql", f"INSERT INTO kept (id, k) {wrong}")
    assert len(lake.json("versions", "kept")) == 2


def test_updates_deletes_and_merges_find_their_rows_there(lake, client):
    changes = """UPDATE {0} SET k = k + 10 WHERE id % 9 = 0; DELETE FROM {0} WHERE id IN (SELECT id FROM few);
                 MERGE INTO {0} USING (SELECT id + 1 AS id FROM even) s ON {0}.id = s.id
                 WHEN MATCHED THEN UPDATE SET words = 'odd' WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id)"""
    for cli, name in [(lake, "here"), (client, "there")]:
        cli("sql", f"CREATE TABLE {name} CLONE t; {changes.format(name)}")
    assert unordered(lake.rows("FROM there")) == unordered(lake.rows("FROM here"))


def test_a_small_result_is_one_file_and_is_refreshed_from(lake, client):
    lake("sql", "CREATE TABLE base CLONE t")
    thirds = "SELECT id % 100 AS g, sum(f / 3) AS f, avg(k) AS k FROM base GROUP BY 1"
    lake("derive", "sums", "--sql", f"SELECT g, count(*) AS n, max(f) AS f, max(k) AS k FROM ({thirds}) GROUP BY g")
    client("materialize", "sums")
    assert len(lake.json("files", "sums")) == 1
    lake("reproduce", "sums")
    lake("sql", "DELETE FROM base WHERE id = 8")
    assert [it["mode"] for it in client.json("materialize", "sums")] == ["incremental"]
    lake("reproduce", "sums")


@pytest.mark.parametrize("options", [[], ["--zorder", "k,id"]])
def test_compaction_keeps_every_version_and_row_id(lake, cluster, client, options):
    name = f"packed{len(options)}"
    fill(lake, name, count=20)
    lake("sql", f"DELETE FROM {name} WHERE id % 50 = 1 AND id < 200")
    queries = [f"FROM {name}", f"FROM {name} AT (VERSION => 7)", f"FROM table_changes('{name}', 2, 22)"]
    before = [unordered(lake.rows(it)) for it in queries]
    with cluster.work() as logs:
        client("compact", name, *options)
    assert "compacting files" in "".join(logs)
    assert len(lake.json("files", name)) == 1
    assert [unordered(client.rows(it)) for it in queries] == before
    lake("check", "--deep")


def test_errors_are_those_of_a_local_run(lake, client):
    for query in [
        "SELECT 1 / k FROM t",
        "SELECT id * 9223372036854775807 FROM t",
        "SELECT absent FROM t",
        "DELETE FROM few WHERE k = (SELECT id FROM t WHERE id < 7)",
        "SELECT id, (SELECT k FROM few) FROM t",
        "MERGE INTO few USING t ON few.k = t.k AND t.id % 900 < 7 WHEN MATCHED THEN UPDATE SET id = t.id",
    ]:
        with pytest.raises(RuntimeError) as here:
            lake("sql", query)
        with pytest.raises(RuntimeError) as there:
            client("sql", query)
        assert re.sub(r"\d+", "", str(there.value)) == re.sub(r"\d+", "", str(here.value))


def test_a_damaged_file_is_named(lake, client):
    fill(lake, "hurt", count=2)
    path = lake.json("files", "hurt")[1]["path"]
    with open(path, "r+b") as file:
        whole = file.read()
        file.seek(10)
        file.write(bytes([whole[10] ^ 1]))
        file.flush()
        try:
            with pytest.raises(RuntimeError, match=f"{re.escape(path)} is damaged"):
                client("sql", "SELECT sum(id) FROM hurt")
        finally:
            file.seek(0)
            file.write(whole)


def test_a_wrong_address_is_explained(lake, tmp_path):
    query = ["sql", "SELECT sum(id) FROM t"]
    for url, cause in [("scheduler:50050", "http://HOST:PORT"), (f"http://127.0.0.1:{free_port()}", "cannot reach")]:
        with pytest.raises(RuntimeError, match=cause):
            Client(lake.path, url)(*query)
    with running(tmp_path, lake.path, executors=0) as empty, pytest.raises(RuntimeError, match="has no executor"):
        Client(lake.path, empty.url)(*query)


def test_the_cluster_of_another_lake_or_of_a_copy_changes_nothing(lake, cluster, cli, tmp_path):
    fill(cli, "t", count=1, size=2000)
    with pytest.raises(RuntimeError, match="serves another lake"):
        Client(cli.path, cluster.url)("sql", "SELECT sum(id) FROM t")
    copy = Cli(shutil.copytree(lake.path, tmp_path / "copy"))
    with pytest.raises(RuntimeError, match="do not write to this lake's storage"):
        Client(copy.path, cluster.url)("sql", "CREATE TABLE stray AS SELECT id, value FROM t, range(40)")
    assert "main.stray" not in [it["dataset"] for it in copy.json("ls")]


SLOW = "SELECT id, value, md5(repeat(words, 50) || value) AS hash FROM t, range(200)"


@pytest.fixture
def own(cli):
    cli("config", "inline_rows", "0")
    cli("config", "target_file_size", "64KB")
    fill(cli, "t", count=64, size=20)
    cli("sql", "ALTER TABLE t RENAME COLUMN s TO words")
    cli("derive", "slow", "--sql", SLOW)
    return cli


def test_a_lost_cluster_fails_cleanly_a_retry_mends_it_and_its_files_are_collected(own, tmp_path):
    before = data_files(own.path)
    with running(tmp_path, own.path, executors=1) as cluster:
        client = Client(own.path, cluster.url)
        process = client.start("materialize", "slow")
        eventually(lambda: len(data_files(own.path) - before) > 3)
        cluster.executors[0].kill()
        assert "has no executor" in process.communicate(timeout=PATIENCE)[1]
        assert (process.returncode, own.states("slow")) == (1, ["failed"])
        orphans = data_files(own.path) - before
        left = list(tmp_path.glob("depot-executor-*"))
        cluster.add(own.path)
        assert [it.exists() for it in left] == [False]
        client("materialize", "slow")
    assert own.rows("SELECT count(*), count(DISTINCT id * 200 + value) FROM slow") == [(256_000, 256_000)]
    assert orphans and orphans <= data_files(own.path)
    own("gc", "--grace", "0s")
    assert not orphans & data_files(own.path)
    own("check", "--deep")


def test_collection_spares_files_that_are_being_written(own, tmp_path):
    before = data_files(own.path)
    with running(tmp_path, own.path, executors=1) as cluster:
        process = Client(own.path, cluster.url).start("materialize", "slow")
        eventually(lambda: len(data_files(own.path) - before) > 3)
        cluster.executors[0].process.send_signal(signal.SIGSTOP)
        written = data_files(own.path)
        own("gc", "--grace", "0s")
        assert written <= data_files(own.path)
        cluster.executors[0].process.send_signal(signal.SIGCONT)
        assert (process.communicate(timeout=PATIENCE)[0] != "", process.returncode) == (True, 0)
    own("check", "--deep")


def test_an_interrupted_query_frees_its_executor(own, tmp_path):
    with running(tmp_path, own.path, executors=1) as cluster:
        client = Client(own.path, cluster.url)
        process = client.start("sql", "SELECT max(m + value) FROM (SELECT sum(id) m FROM t), range(1000000000000)")
        cluster.executors[0].said("started task 0 of stage 3")
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=PATIENCE)
        cluster.executors[0].said("its job has ended")
        assert client.rows("SELECT sum(id) FROM t") == own.rows("SELECT sum(id) FROM t")


def test_a_join_that_passes_an_executors_memory_sorts_instead(own, tmp_path):
    own("sql", "CREATE TABLE big AS SELECT value AS id, repeat(md5(CAST(value AS TEXT)), 8) AS s FROM range(400000)")
    query = """SET datafusion.execution.batch_size = 256; SET datafusion.execution.sort_spill_reservation_bytes = 500000;
               SELECT count(*), max(a.s || b.s) FROM big a FULL JOIN big b ON a.id = b.id"""
    with running(tmp_path, own.path, executors=1, options=["--memory-limit", "7MB"]) as cluster:
        assert Client(own.path, cluster.url, partitions=16).rows(query) == own.rows(query)
        assert "memory limit" in cluster.executors[0].log()
