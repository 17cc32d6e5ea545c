"""The `depot` command on a service, beside the same commands on a lake of one's own."""

import json
import os
import re
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest
from conftest import ROOT, free_port
from service import QUIET, certificate, new_lake, operator_token, serving

SESSION = """
    ingest --into ann.sales sales.csv -m first
    ingest --into ann.sales more/a.csv more/b.csv --append
    ingest --into ann.other sales.csv --dry-run
    ingest --into ann.sales sales.csv
    ingest --into ann.notes notes.txt --raw
    sql "SELECT * FROM ann.sales ORDER BY id"
    --format csv sql "SELECT id, [id] AS list, price::DECIMAL(9, 2) AS exact FROM ann.sales ORDER BY id"
    sql "SELECT * FROM ann.sales WHERE id < 0"
    sql "SELECT nothing FROM ann.sales"
    sql "BEGIN; DELETE FROM ann.sales; SELECT count(*) FROM ann.sales; ROLLBACK; SELECT count(*) FROM ann.sales"
    sql "BEGIN; DELETE FROM ann.sales WHERE id = 1; UPDATE ann.sales SET price = 0 WHERE id = 2; COMMIT"
    sql "BEGIN; DELETE FROM ann.sales"
    derive ann.total --sql "SELECT sum(price) AS total FROM ann.sales"
    derive ann.total --sql "SELECT 1"
    --format json materialize ann.total
    --format csv materialize ann.total
    --format json pin ann.total --label "the end"
    lineage ann.total
    --format json lineage ann.sales --downstream
    unpin ann.total --label "the end"
    --format csv evict ann.total
    retain ann.sales --last 5
    policy ann.sales --compaction manual
    --format json policy ann.total --evict-after 1h
    share ann.sales --with bob --licence CC0-1.0
    share ann.sales
    show ann.total
    show ann.absent
    ls
    versions ann.sales
    sources ann.sales
    export ann.total - --output-format csv
    export ann.total -
    export ann.notes -
    unshare ann.sales --with bob
    transfer ann.notes --to bob
    user me
    user add eve
"""


def depot(lake, *arguments, cwd=None, **environment):
    command, environment = ["depot", "--lake", lake, *arguments], {**os.environ, **environment}
    return subprocess.run(command, capture_output=True, text=True, check=False, cwd=cwd, env=environment, timeout=60)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    cli = new_lake(tmp_path_factory.mktemp("cli"))
    with serving(cli, *QUIET) as server:
        operator = server.caller(operator_token(cli))
        ann, bob = operator.add_user("ann"), operator.add_user("bob")
        yield SimpleNamespace(cli=cli, url=server.url, operator=operator, ann=ann, bob=bob)


def remote(who, *arguments, **options):
    return depot(who.url, *arguments, DEPOT_TOKEN=who.token, **options)


def printed(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_session_prints_what_it_does_locally(lake, cli, tmp_path):
    files = {"sales.csv": "id,price\n1,2.5\n2,\n", "more/a.csv": "id,price\n3,1\n", "more/b.csv": "id,price\n4,8\n"}
    (tmp_path / "more").mkdir()
    for name, text in {**files, "notes.txt": "as it came\n"}.items():
        (tmp_path / name).write_text(text)
    for name in ("ann", "bob"):
        cli("user", "add", name)

    def timeless(done):
        return done.returncode, re.sub(r"\d{4}-\d\d-\d\d[T ][\d:.]+Z?", "TIME", done.stdout), done.stderr

    here, there = {}, {}
    for line in SESSION.strip().splitlines():
        here[line] = timeless(depot(cli.path, "--as", "ann", *shlex.split(line), cwd=tmp_path))
        there[line] = timeless(remote(lake.ann, *shlex.split(line), cwd=tmp_path))
    assert sum(status != 0 for status, _, _ in here.values()) == 6, here
    assert {line: (here[line], there[line]) for line in here if here[line] != there[line]} == {}


def test_a_key_covers_every_statement(lake):
    printed(remote(lake.bob, "sql", "CREATE TABLE bob.keyed (n INT)"))
    script = "INSERT INTO bob.keyed VALUES (1); SELECT 1; BEGIN; INSERT INTO bob.keyed VALUES (2); COMMIT;"
    script += "INSERT INTO bob.keyed SELECT n FROM bob.later"
    assert remote(lake.bob, "sql", script, "--idempotency-key", "k").returncode == 1
    lake.bob.sql("CREATE TABLE bob.later AS SELECT 3 AS n").ok()
    for repeated in (2, 3):
        assert printed(remote(lake.bob, "sql", script, "--idempotency-key", "k")).count("Nothing to do") == repeated
        assert lake.bob.rows("SELECT n FROM bob.keyed ORDER BY n") == [(1,), (2,), (3,)]


def test_a_scheme_may_be_in_capitals(lake, tmp_path):
    assert printed(depot(lake.url.upper(), "user", "me", cwd=tmp_path, DEPOT_TOKEN=lake.ann.token)) == "ann\n"


def test_an_ended_transaction_takes_any_spelling_of_rollback(lake):
    for text in ["rollback ;", "ROLLBACK TRANSACTION", "-- give up\nROLLBACK"]:
        answer = lake.ann.sql(text, transaction="0" * 32)
        assert (answer.status, answer.headers["Depot-Transaction"]) == (200, "none"), text


def test_the_audit_takes_a_date(lake):
    def events(*flags):
        return json.loads(printed(remote(lake.operator, "--format", "json", "audit", *flags)))

    assert events("--since", "2020-01-01") == events() != []
    assert events("--before", "2020-01-01 09:00:00") == []


def test_the_graph_shows_what_a_schedule_holds(lake):
    lake.bob.sql("CREATE TABLE bob.base AS SELECT 1 AS n").ok()
    for name, more in [("bob.scheduled", {"max_staleness": "1h"}), ("bob.loose", {})]:
        lake.bob.api("PUT", f"/datasets/{name}", {"sql": "SELECT n FROM bob.base", **more}).ok()
        lake.bob.api("POST", f"/datasets/{name}/materialize").ok()
    nodes = lake.bob.api("GET", "/datasets/bob.base/graph").ok()["nodes"]
    assert {it["dataset"]: it["held"] for it in nodes} == {"bob.base": True, "bob.scheduled": True, "bob.loose": False}


def test_a_streams_settings_come_back_as_they_are_given(lake):
    given = {"message_format": "json", "window_time": "2s", "expire_after": "1d", "unknown_keys": "ignore"}
    [row] = lake.bob.api("POST", "/streams/bob.fed", {"columns": "n INT", "settings": given}).ok()["rows"]
    assert {key: row[key] for key in given} == given
    shown = lake.bob.api("GET", "/datasets/bob.fed").ok()["stream"]
    assert shown == {key: row[key] for key in ("message_format", "window_messages", "window_size", "window_time")}
    assert lake.bob.api("PUT", "/streams/bob.fed", {"settings": {"unknown_keys": "keep"}}).error == (400, "Invalid")


def test_a_failure_leaves_no_transaction_open(lake):
    assert remote(lake.bob, "sql", "BEGIN; CREATE TABLE bob.undone (n INT); SELECT nothing").returncode == 1
    assert "depot_transactions_open 0\n" in lake.operator.ask("GET", "/metrics").text


def test_a_late_failure_is_told(lake):
    query = "SELECT repeat('x', 100) AS pad, 1 / (value - 50000) AS n FROM range(60000)"
    done = remote(lake.bob, "--format", "csv", "sql", query)
    assert done.returncode == 1 and "zero" in done.stderr, done.stderr


@pytest.mark.parametrize("name", ["out.parquet", "out.v2.jsonl.gz", "out.xlsx"])
def test_an_export_can_be_loaded_again(lake, tmp_path, name):
    lake.bob.sql("CREATE OR REPLACE TABLE bob.\"a/b ?%\" AS SELECT value AS n, 'é' AS word FROM range(300)").ok()
    printed(remote(lake.bob, "export", "bob.a/b ?%", name, cwd=tmp_path))
    assert remote(lake.bob, "export", "bob.absent", name, cwd=tmp_path).returncode == 1
    assert [it.name for it in tmp_path.iterdir()] == [name]
    printed(remote(lake.bob, "ingest", name, "--into", "bob.back", "--replace", cwd=tmp_path))
    assert lake.bob.rows("SELECT * FROM bob.back ORDER BY n") == [(n, "é") for n in range(300)]


def test_accounts(lake):
    # A command publishes before it exits, so no inlined rows change their size between two listings.
    lake.cli("--as", "bob", "sql", "CREATE TABLE bob.stored AS SELECT value AS n FROM range(5000)")
    for line in ["usage", "usage --explain", "--format json audit bob.stored", "token ls", "user ls", "org ls", "pins"]:
        assert printed(remote(lake.bob, *line.split())) == lake.cli("--as", "bob", *line.split()), line
    printed(remote(lake.operator, "user", "add", "cy"))
    printed(remote(lake.operator, "quota", "cy", "--storage", "1kB"))
    [made] = json.loads(printed(remote(lake.operator, "--format", "json", "token", "create", "cy")))
    cy = SimpleNamespace(url=lake.url, token=made["token"])
    assert printed(remote(cy, "user", "me")) == printed(remote(lake.operator, "--as", "cy", "user", "me")) == "cy\n"
    assert "quota" in remote(cy, "sql", "CREATE TABLE cy.t AS SELECT md5(value::TEXT) FROM range(5000)").stderr
    printed(remote(cy, "token", "revoke", made["id"]))
    assert "token" in remote(cy, "ls").stderr


@pytest.mark.parametrize(
    "line", ["init", "demo", "gc", "check", "compact", "recover", "migrate", "worker", "maintain", "config", "serve"]
)
def test_a_local_command_is_refused(lake, tmp_path, line):
    done = remote(lake.operator, line, cwd=tmp_path)
    assert (done.returncode, "a service does not offer this" in done.stderr) == (1, True), done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_service_that_cannot_be_used_says_why(lake):
    for url, words in [
        (lake.url, "DEPOT_TOKEN"),
        (lake.url.replace("//", "//ann:sesame@"), "no credentials"),
        (f"http://127.0.0.1:{free_port()}", "cannot reach"),
    ]:
        done = depot(url, "ls", DEPOT_TOKEN="")
        assert done.returncode == 1 and words in done.stderr and "sesame" not in done.stderr, done.stderr


def test_https(cli, tmp_path):
    (authority, chain, key), token = certificate(tmp_path), operator_token(cli)
    with serving(cli, *QUIET, "--tls-cert", chain, "--tls-key", key) as server:
        query = ["--format", "csv", "sql", "SELECT 1 AS n"]
        assert "certificate" in depot(server.url, *query, DEPOT_TOKEN=token).stderr
        assert printed(depot(server.url, *query, DEPOT_TOKEN=token, SSL_CERT_FILE=str(authority))) == "n\n1\n"


def test_a_small_load_loses_no_write():
    command = [sys.executable, ROOT / "benches/load.py", "--clients", "8", "--seconds", "2"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^[1-9][\d,]* acknowledged rows: 0 lost, 0 repeated", done.stdout, re.MULTILINE), done.stdout


def test_a_user_named_in_a_command_is_not_who_acts(cli):
    for command in ["user add ann", "user add bob", "org add acme", "org add-member acme ann --admin"]:
        cli(*command.split())
    cli("--as", "ann", "org", "add-member", "acme", "bob")
    assert [(it["admins"], it["members"]) for it in cli.json("org", "ls")] == [(["ann"], ["bob"])]
    with pytest.raises(RuntimeError, match="only the operator"):
        cli("--as", "bob", "token", "create", "ann")
