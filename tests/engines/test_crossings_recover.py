"""What a recovered catalog still knows of owners, tokens, streams, schedules and branches, and how it goes on."""

import pytest
from service import QUIET, new_lake, operator_token, serving, signed_with


@pytest.fixture
def cli(tmp_path):
    return new_lake(tmp_path)


def recover(cli, *tables):
    """Loses the catalog and rebuilds it. These system tables must have rows, and keep them."""

    def listings():
        return {it: sorted(cli.json("sql", f"FROM system.{it}"), key=str) for it in ("datasets", "versions", *tables)}

    before = listings()
    assert all(before.values())
    for path in cli.path.glob("catalog.*"):
        path.unlink()
    assert cli.json("recover")[0]["datasets"] > 0
    assert listings() == before
    cli("check")


def refusal(cli, *arguments):
    with pytest.raises(RuntimeError) as caught:
        cli(*arguments)
    return str(caught.value)


def add_users(cli, *names):
    for name in names:
        cli("user", "add", name)


def jobs(cli):
    """The datasets that a pass of maintenance computes."""
    done = cli.json("maintain", "--once", "--no-discovery")
    return sorted(it["dataset"] for it in done if it["task"] == "materialize")


def test_rights_that_were_given_hold_and_those_that_were_taken_stay_so(cli):
    add_users(cli, "ann", "bob", "cy", "eve")
    cli("org", "add", "lab")
    for member in (["ann", "--admin"], ["bob"], ["eve"]):
        cli("org", "add-member", "lab", *member)
    cli("--as", "ann", "sql", ";".join(f"CREATE TABLE {it} AS SELECT 1 AS n" for it in ["ann.t", "ann.open", "lab.t"]))
    cli("--as", "ann", "share", "ann.t", "--with", "lab,cy,eve", "--write")
    cli("--as", "ann", "share", "ann.open", "--public", "--licence", "CC0-1.0")
    cli("--as", "eve", "sql", "CREATE MATERIALIZED VIEW eve.d AS FROM ann.t; FROM eve.d")
    cli("--as", "ann", "share", "ann.t", "--with", "cy")
    cli("--as", "ann", "unshare", "ann.t", "--with", "eve")
    cli("org", "remove-member", "lab", "eve")
    recover(cli, "users", "organizations", "namespaces", "shares", "details", "settings")
    cli("--as", "bob", "sql", "INSERT INTO ann.t FROM lab.t")
    assert cli.json("--as", "cy", "sql", "SELECT count(*) AS n FROM ann.t") == [{"n": 2}]
    assert "reading only" in refusal(cli, "--as", "cy", "sql", "DELETE FROM ann.t")
    seen = {it["dataset"]: it["state"] for it in cli.json("--as", "eve", "ls")}
    assert (sorted(seen), seen["eve.d"]) == (["ann.open", "eve.d"], "unreadable")
    assert "not shared" in refusal(cli, "--as", "eve", "sql", 'FROM "eve"."d@1"')
    assert "admin" in refusal(cli, "--as", "bob", "org", "add-member", "lab", "eve")
    cli("--as", "ann", "org", "add-member", "lab", "eve")
    assert cli.json("--as", "eve", "sql", "FROM eve.d") == [{"n": 1}] * 2


def test_charges_quotas_and_an_open_offer(cli):
    add_users(cli, "ann", "bob")
    cli("--as", "ann", "sql", "CREATE TABLE ann.t AS SELECT value AS n FROM range(2000); CREATE TABLE ann.gift (n INT)")
    cli("--as", "ann", "share", "ann.t", "--with", "bob")
    cli("--as", "bob", "pin", "ann.t", "--label", "mine")
    cli("--as", "bob", "derive", "bob.d", "--sql", "SELECT count(*) AS n FROM ann.t")
    cli("--as", "bob", "materialize", "bob.d")
    cli("--as", "ann", "sql", "INSERT OVERWRITE ann.t VALUES (1)")
    cli("--as", "ann", "retain", "ann.t", "--last", "1")
    cli("--as", "ann", "transfer", "ann.gift", "--to", "bob")
    cli("quota", "bob", "--storage", "1KB", "--compute", "2h")
    cli("quota", "ann", "--storage", "1B")
    cli("quota", "ann", "--storage", "none")
    cli("gc")
    usage = (
        "SELECT owner, storage_quota, compute_quota, compute_seconds > 0 FROM system.usage WHERE owner <> 'operator'"
    )
    assert sorted(cli.rows(usage)) == [("ann", None, None, False), ("bob", 1000, 7200, True)]
    recover(cli, "charges", "pins", "shares")
    cli("gc")
    assert sorted(cli.rows(usage)) == [("ann", None, None, False), ("bob", 1000, 7200, False)]
    # It is the pin on Ann's old version that fills Bob's quota.
    write = ["--as", "bob", "sql", "CREATE TABLE bob.t AS SELECT 1 AS n"]
    assert "quota" in refusal(cli, *write)
    cli("--as", "bob", "unpin", "ann.t", "--label", "mine")
    cli("gc")
    cli(*write)
    cli("--as", "bob", "transfer", "ann.gift", "--to", "bob")
    assert cli.json("show", "ann.gift")[0]["owner"] == "bob"


def test_tokens_and_their_file_keys_end_and_the_service_stays_closed(cli):
    with serving(cli, *QUIET) as server:
        operator = server.caller(operator_token(cli))
        ann = operator.add_user("ann")
        ann.sql("CREATE TABLE ann.t AS SELECT 1 AS n").ok()
        table = ann.ask("GET", "/iceberg/v1/namespaces/ann/tables/t").ok()
        file = "GET", table["metadata-location"].removeprefix("s3:/"), None
        key = signed_with(table["config"]["s3.access-key-id"])
        assert server.caller().ask(*file, key).status == 200
    recover(cli, "users")
    assert cli.json("token", "ls") == cli.json("audit", "--actor", "ann") == []
    with serving(cli, *QUIET) as server:

        def assert_closed():
            for token in (None, operator.token, ann.token):
                assert server.caller(token).sql("FROM ann.t").error == (401, "Unauthenticated")
            assert server.caller().ask(*file, key).status == 403

        assert_closed()
        renewed = server.caller(operator_token(cli)).new_token(user="ann")[1]
        assert renewed.rows("FROM ann.t") == [(1,)]
        assert_closed()
    assert [(it["action"], it["dataset"]) for it in cli.json("audit", "--actor", "ann")] == [("read", "ann.t")]


def test_a_repeated_push_still_does_nothing(cli):
    add_users(cli, "ann", "bob")
    for name in ("ann.s", "ann.paused"):
        cli(
            "--as",
            "ann",
            "stream",
            "create",
            name,
            "--columns",
            "id INT",
            "--window-time",
            "1h",
            "--expire-after",
            "30d",
        )
    cli("--as", "ann", "share", "ann.s", "--with", "bob", "--write")
    cli("stream", "pause", "ann.paused")

    def push(server, user, key, id, stream="ann.s"):
        caller = server.caller(cli.json("token", "create", user)[0]["token"])
        body = b'{"id": %d}\nbad' % id
        return caller.api("POST", f"/streams/{stream}/messages", body, flush="true", idempotency_key=key)

    with serving(cli, *QUIET) as server:
        push(server, "ann", "first", 1).ok()
    recover(cli, "streams")
    with serving(cli, *QUIET) as server:
        push(server, "ann", "first", 1).ok()
        assert len(cli.states("ann.s")) == 2
        push(server, "ann", "second", 2).ok()
        push(server, "bob", "first", 3).ok()
        assert "paused" in push(server, "ann", "third", 4, "ann.paused").json["error"]["message"]
    assert cli.rows("SELECT id FROM ann.s ORDER BY id") == [(1,), (2,), (3,)]
    assert cli.rows("SELECT count(*) FROM ann.s_dead_letters") == [(3,)]


def test_schedules_keep_their_clocks_and_hold_their_bases(cli):
    cli("config", "grace", "0s")
    cli("sql", "CREATE TABLE t AS SELECT value AS n FROM range(4)")
    cli("retain", "t", "--last", "1")
    for name, staleness in [("eager", "0s"), ("daily", "1d"), ("ended", "0s")]:
        cli("derive", name, "--sql", "SELECT sum(n) AS n FROM t", "--max-staleness", staleness)
    assert jobs(cli) == ["main.daily", "main.eager", "main.ended"]
    cli("policy", "ended", "--max-staleness", "none")
    cli("sql", "INSERT INTO t VALUES (10)")
    recover(cli, "details")
    assert cli.rows("FROM system.jobs") == []
    cli("gc")
    assert jobs(cli) == ["main.eager"]
    assert cli.json("show", "eager")[0]["base"] == 1
    assert [it["mode"] for it in cli.json("materialize", "daily")] == ["incremental"]
    assert cli.rows("FROM eager UNION ALL FROM daily") == [(16,), (16,)]


def test_branches_keep_their_definitions_keys_bases_and_conflicts(cli):
    cli("config", "grace", "0s")
    cli("sql", "CREATE TABLE t AS SELECT value AS id, 1 AS n FROM range(4); CREATE TABLE old (n INT)")
    for name in ("side", "rival", "dropped"):
        cli("branch", "create", name)
    side = ["--branch", "side"]
    insert = ["sql", "--idempotency-key", "load", "INSERT INTO t VALUES (4, 10)"]
    cli(*side, *insert)
    cli(*side, "sql", "UPDATE t SET n = 2 WHERE id = 0; ALTER TABLE old RENAME TO renamed")
    cli(*side, "sql", "CREATE MATERIALIZED VIEW d AS SELECT sum(n) AS n FROM t; FROM d")
    cli("--branch", "rival", "sql", "DELETE FROM t WHERE id = 0")
    cli("--branch", "dropped", "sql", "DELETE FROM t")
    cli("branch", "drop", "dropped")
    cli("retain", "t", "--last", "1")
    cli("gc")
    recover(cli, "branches")
    cli("gc")
    cli(*side, *insert)
    # A new row must not get the row id, nor its version the number, that a branch has used.
    dropped = cli.json("--branch", "rival", "show", "t")[0]["version"] + 1
    cli(*insert)
    assert cli.json("show", "t")[0]["version"] > dropped
    cli(*side, "sql", "UPDATE t SET n = 100 WHERE id = 4")
    assert [it["mode"] for it in cli.json(*side, "materialize", "d")] == ["incremental"]
    cli("branch", "merge", "side")
    assert cli.rows("FROM t ORDER BY id, n") == [(0, 2), (1, 1), (2, 1), (3, 1), (4, 10), (4, 100)]
    recover(cli, "branches")
    assert [it["dataset"] for it in cli.json("ls")] == ["main.d", "main.renamed", "main.t"]
    assert cli.rows("FROM d") == [(115,)]
    assert "row" in refusal(cli, "branch", "merge", "rival")
    assert [it["branch"] for it in cli.json("branch", "ls")] == ["rival"]
