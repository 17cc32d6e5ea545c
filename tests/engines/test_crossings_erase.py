"""What an erasure leaves of a value in clones, branches, discovery, streams and the Iceberg catalog: nothing."""

import io
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyiceberg.avro.file import AvroFile
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.io.pyarrow import PyArrowFileIO
from service import QUIET, eventually, new_lake, operator_token, serving, signed_with

# It sorts last, so it is the upper bound of each file that has it.
SECRET = "zzmallory"
PEOPLE = f"(id BIGINT, who TEXT) AS VALUES (1, 'ann'), (2, '{SECRET}'), (3, 'bob')"
OTHERS = [(1, "ann"), (3, "bob")]


@pytest.fixture
def cli(tmp_path):
    lake = new_lake(tmp_path)
    lake("config", "grace", "0s")
    return lake


def decoded(path):
    try:
        raw = path.read_bytes()
    except FileNotFoundError:
        # A running service has renamed a file that it was writing.
        return b""
    if raw.startswith(b"PAR1") and raw[4:].endswith(b"PAR1"):
        return raw + repr(pq.ParquetFile(io.BytesIO(raw)).read().to_pylist()).encode()
    if raw.startswith(b"Obj\x01"):
        with AvroFile(PyArrowFileIO().new_input(str(path))) as records:
            return raw + repr(list(records)).encode()
    return raw


def traces(cli):
    """The files of the lake that have the value, as it is or in hexadecimal."""
    forms = [SECRET.encode(), SECRET.encode().hex().encode()]
    contents = {path: decoded(path) for path in cli.path.rglob("*") if path.is_file()}
    return [str(path.relative_to(cli.path)) for path, found in contents.items() if any(it in found for it in forms)]


def erase(cli, name, *flags):
    assert traces(cli)
    [report] = cli.json(*flags, "erase", name, "--where", f"who = '{SECRET}'")
    return report


def assert_gone(cli):
    """A running service gives up its old view of the lake a moment later."""
    eventually(lambda: cli("gc") and cli.rows("SELECT bool_and(finished) FROM system.erasures") == [(True,)])
    assert traces(cli) == []
    cli("check")


def people(cli, table, *flags):
    return [(it["id"], it["who"]) for it in cli.json(*flags, "sql", f"SELECT id, who FROM {table} ORDER BY id")]


def test_clones_of_clones_that_were_rewritten_dropped_or_made_on_a_branch(cli):
    cli("sql", f"CREATE TABLE t {PEOPLE}; CREATE TABLE middle CLONE t; CREATE TABLE far CLONE middle")
    cli("sql", "CREATE TABLE pinned CLONE t; UPDATE far SET id = id + 10; INSERT INTO far VALUES (14, 'cy')")
    cli("compact", "far")
    cli("sql", "CREATE MATERIALIZED VIEW last AS SELECT max(who) AS who FROM far; FROM last")
    cli("pin", "pinned", "--label", "kept")
    cli("sql", "DROP TABLE middle; DROP TABLE pinned")
    cli("gc")
    cli("branch", "create", "side")
    cli("--branch", "side", "sql", "CREATE TABLE fresh CLONE t; UPDATE fresh SET id = -id")
    assert erase(cli, "far")["rows"] == 1
    assert_gone(cli)
    assert people(cli, "t") == people(cli, '"pinned@kept"') == people(cli, '"far@1"') == OTHERS
    assert people(cli, "far") == [(11, "ann"), (13, "bob"), (14, "cy")]
    cli("branch", "merge", "side")
    assert people(cli, "fresh") == [(-3, "bob"), (-1, "ann")]
    assert cli.rows("FROM last") == [("cy",)]
    assert traces(cli) == []


def test_a_clone_of_a_derived_dataset_is_named_and_takes_an_erasure_of_its_own(cli):
    cli("sql", f"CREATE TABLE t {PEOPLE}; CREATE MATERIALIZED VIEW d AS FROM t; FROM d; CREATE TABLE copy CLONE d")
    assert "main.copy" in str(erase(cli, "t")["out_of_reach"])
    assert (people(cli, "d"), len(people(cli, "copy"))) == (OTHERS, 3)
    assert erase(cli, "copy")["rows"] == 1
    assert_gone(cli)
    assert people(cli, "copy") == people(cli, "d") == OTHERS


def test_the_state_of_a_refreshed_aggregate_goes_and_refreshing_resumes(cli):
    cli("sql", f"CREATE TABLE t {PEOPLE}; CREATE MATERIALIZED VIEW d AS SELECT sum(id) AS n FROM t GROUP BY who")
    cli("materialize", "d")

    def modes_after(change):
        cli("sql", change)
        return [it["mode"] for it in cli.json("materialize", "d")]

    assert modes_after("UPDATE t SET id = 20 WHERE id = 2") == ["incremental"]
    assert any(SECRET.encode() in decoded(Path(it["path"])) for it in cli.json("files", "d"))
    erase(cli, "t")
    assert_gone(cli)
    assert modes_after("INSERT INTO t VALUES (4, 'ann')") == ["full"]
    assert modes_after("INSERT INTO t VALUES (5, 'bob')") == ["incremental"]
    assert [cli.rows(f'FROM "{it}" ORDER BY n') for it in ("d@2", "d")] == [[(1,), (3,)], [(5,), (8,)]]
    assert traces(cli) == []


def test_a_running_service_forgets_what_it_discovered_in_clones_and_old_versions(cli):
    cli("sql", f"CREATE TABLE t {PEOPLE}; CREATE TABLE twin CLONE t; CREATE TABLE guests AS SELECT 'ann' AS who")
    cli("maintain", "--once")
    cli("sql", "INSERT INTO t VALUES (4, 'cy')")
    calls = [
        "profile('t')",
        "profile('t@1')",
        "profile('twin')",
        "summary('twin')",
        "suggest('twin')",
        "related_graph()",
    ]
    joins = "SELECT joinability FROM related('guests') WHERE other_dataset = 'main.twin' AND other_column = 'who'"
    with serving(cli, *QUIET) as server:
        caller = server.caller()

        def telling():
            return [it for it in calls if SECRET in str(caller.rows(f"FROM {it}"))]

        def found(word):
            return caller.rows(f"SELECT dataset FROM search('{word}', tolerance => '100%') ORDER BY 1")

        assert telling()[:3] == calls[:3]
        assert found(SECRET) == found("bob") == [("main.t",), ("main.twin",)]
        assert caller.rows(joins) == [(pytest.approx(2 / 4),)]
        erase(cli, "t")
        assert (telling(), found(SECRET), found("bob")) == ([], [], [("main.t",), ("main.twin",)])
        assert caller.rows(joins) == [(pytest.approx(2 / 3, abs=0.001),)]
        assert caller.rows("""SELECT rows, max FROM profile('t') WHERE "column" = 'who'""") == [(3, "cy")]
        assert_gone(cli)


def test_a_stream_goes_on_and_a_repeated_push_does_not_bring_the_row_back(cli):
    cli("stream", "create", "s", "--columns", "id BIGINT, who TEXT")
    cli("derive", "d", "--sql", "SELECT id, who FROM s", "--max-staleness", "0s")
    with serving(cli, *QUIET) as server:
        caller = server.caller()

        def push(key, *rows):
            body = "\n".join(json.dumps({"id": id, "who": who}) for id, who in rows).encode()
            caller.api("POST", "/streams/s/messages", body, flush="true", idempotency_key=key).ok()

        first = [(1, "ann"), (2, SECRET), ("no number", SECRET), ("none either", "dan")]
        push("first", *first)
        push("second", (3, "bob"))
        assert len(caller.rows("FROM d")) == 3
        assert SECRET in caller.api("GET", "/datasets/s/changes", after="1", once="true").text
        assert erase(cli, "s")["rows"] == 1
        # Dead letters are a table of their own, which the stream's erasure does not reach.
        letters = f"CAST(_value AS VARCHAR) LIKE '%{SECRET}%'"
        assert cli.json("erase", "s_dead_letters", "--where", letters)[0]["rows"] == 1
        push("first", *first)
        push("third", (4, "cy"))
        assert people(cli, "s") == people(cli, "d") == [*OTHERS, (4, "cy")]
        assert caller.rows("SELECT CAST(_value AS VARCHAR) LIKE '%dan%' FROM s_dead_letters") == [(True,)]
        answers = [caller.api("GET", f"/datasets/{it}/changes", after="1", once="true").text for it in "sd"]
        answers.append(str(caller.rows("FROM table_changes('s', 1)")))
        assert [("ann" in it, SECRET in it) for it in answers] == [(True, False)] * 3
        assert_gone(cli)


def test_iceberg_manifests_and_copies_of_every_snapshot(cli):
    # A file with unsigned integers is copied for Iceberg clients.
    cli("sql", f"CREATE TABLE t {PEOPLE}; CREATE TABLE twin CLONE t; CREATE MATERIALIZED VIEW d AS FROM t")
    cli("sql", "ALTER TABLE t ADD COLUMN n SMALLINT UNSIGNED; UPDATE t SET n = 1; DELETE FROM twin WHERE id = 2")
    cli("pin", "t@1", "--label", "launch")
    names = ["main.t", "main.t@1", "main.twin", "main.d"]
    with serving(cli, *QUIET) as server:
        catalog = RestCatalog("depot", uri=f"{server.url}/iceberg")

        def snapshots():
            tables = [catalog.load_table(name) for name in names]
            scans = [table.scan(snapshot_id=it.snapshot_id) for table in tables for it in table.snapshots()]
            return [sorted(it.to_arrow()["who"].to_pylist()) for it in scans]

        before = snapshots()
        assert {Path(it).suffix for it in traces(cli) if "cache/" in it} >= {".avro", ".parquet"}
        erase(cli, "t")
        assert snapshots() == [["ann", "bob"]] * len(before)
        assert_gone(cli)
        assert snapshots() == [["ann", "bob"]] * len(before)
        assert catalog.load_table("main.t").refs()["launch"].snapshot_id == 1
        assert traces(cli) == []


def owner_and_cloner(cli, server):
    """Ann has shared `ann.t` with Bob, who has cloned it as `bob.twin`."""
    operator = server.caller(operator_token(cli))
    ann, bob = operator.add_user("ann"), operator.add_user("bob")
    ann.sql(f"CREATE TABLE ann.t {PEOPLE}").ok()
    ann.share("ann.t", "bob")
    bob.sql("CREATE TABLE bob.twin CLONE ann.t").ok()
    return ann, bob


def test_collection_finishes_a_users_erasure_in_another_users_clone_and_its_served_files(cli):
    with serving(cli, *QUIET) as server:
        ann, bob = owner_and_cloner(cli, server)
        ann.unshare("ann.t", "bob")
        loaded = bob.ask("GET", "/iceberg/v1/namespaces/bob/tables/twin").ok()
        root, key = loaded["metadata-location"].split("/")[3], signed_with(loaded["config"]["s3.access-key-id"])
        old = [it.removeprefix("storage/") for it in traces(cli) if it.startswith("storage/")]

        def served():
            answers = {it: server.caller().ask("GET", f"/depot-files/{root}/{it}", headers=key) for it in old}
            return {Path(path).suffix for path, answer in answers.items() if answer.status != 404}

        assert served() == {".avro", ".parquet"}
        ann.api("POST", "/datasets/ann.t/erase", {"where": f"who = '{SECRET}'"}).ok()
        assert bob.rows("FROM bob.twin ORDER BY id") == OTHERS
        assert_gone(cli)
        assert served() == set()


@pytest.mark.parametrize("table", ["ann/tables/t", "bob/tables/twin"])
def test_a_users_erasure_closes_the_old_files_to_an_iceberg_key_before_they_are_deleted(cli, table):
    cli("config", "grace", "1h")
    with serving(cli, *QUIET) as server:
        ann, bob = owner_and_cloner(cli, server)
        loaded = bob.ask("GET", f"/iceberg/v1/namespaces/{table}").ok()
        root, key = loaded["metadata-location"].split("/")[3], signed_with(loaded["config"]["s3.access-key-id"])

        def served():
            paths = [it.removeprefix("storage/") for it in traces(cli) if it.startswith("storage/")]
            assert paths
            return [
                it for it in paths if server.caller().ask("GET", f"/depot-files/{root}/{it}", None, key).status == 200
            ]

        assert {Path(it).suffix for it in served()} >= {".avro", ".parquet"}
        ann.api("POST", "/datasets/ann.t/erase", {"where": f"who = '{SECRET}'"}).ok()
        assert served() == []
        assert bob.rows("FROM bob.twin ORDER BY id") == OTHERS
        cli("config", "grace", "0s")
        assert_gone(cli)
