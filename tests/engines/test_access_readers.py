"""Someone who may only read a dataset changes nothing of it, by any route or statement."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from service import QUIET, new_lake, operator_token, serving

OWNED = """
    CREATE TABLE ann.t AS SELECT value AS id, 'a' AS word FROM range(1, 4); INSERT INTO ann.t VALUES (4, 'b');
    CREATE TABLE ann.empty (id INT); CREATE VIEW ann.v AS SELECT id FROM ann.t;
    CREATE MATERIALIZED VIEW ann.d AS SELECT id FROM ann.t; SELECT * FROM ann.d
"""
BLUEPRINT = "[parameters]\nleast = 1\n[[step]]\nsource = 'ann.t'\nfilter = 'id > $least'"
DATASETS = [f"ann.{it}" for it in ["t", "empty", "v", "d", "raw", "stream", "stream_dead_letters", "product"]]
TABLE, CSV = "/datasets/ann.t", b"id,word\n1,x\n"

# For each operation that is no GET, the requests that a reader is refused: a path and a body.
REFUSED = {
    "sql": [("/sql", {"sql": "DELETE FROM ann.t"})],
    "derive": [
        ("/datasets/ann.d", {"sql": "SELECT 1 AS id", "replace": True, "cascade": True}),
        ("/datasets/ann.d", {"sql": "SELECT id FROM ann.t", "replace": True, "refs": "strong"}),
        ("/datasets/ann.d", {"sql": "SELECT id FROM ann.t", "replace": True, "max_staleness": "1h"}),
        ("/datasets/ann.d", {"sql": "SELECT id FROM ann.t", "replace": True, "virtual": True}),
        ("/datasets/ann.new", {"sql": "SELECT id FROM ann.t"}),
    ],
    "upload": [
        *((f"{TABLE}/files?file=a.csv&{it}", CSV) for it in ["mode=append", "mode=replace", "key=id&delete_missing"]),
        (f"{TABLE}/files?file=a.csv&mode=append&evolve", b"id,more\n1,x\n"),
        ("/datasets/ann.raw/files?file=b.csv&raw&mode=append", CSV),
        ("/datasets/ann.raw/files?file=b.csv&raw&mode=replace", CSV),
        ("/datasets/ann.new/files?file=a.csv", CSV),
    ],
    "evict": [("/datasets/ann.d/evict", {})],
    "storage": [
        ("/datasets/ann.d/storage", {"virtual": True}),
        ("/datasets/ann.v/storage", {"virtual": False}),
        ("/datasets/ann.v/storage", {"store_after_reads": 1}),
        ("/datasets/ann.v/storage", {"virtual": False, "max_staleness": "1h"}),
        ("/datasets/ann.d/storage", {"evict_after": "1h"}),
        ("/datasets/ann.t/storage", {"compaction": "manual"}),
    ],
    "create_stream": [("/streams/ann.empty", {}), ("/streams/ann.new", {"columns": "id INT"})],
    "alter_stream": [("/streams/ann.stream", {"settings": it}) for it in [{"paused": True}, {"expire_after": "1s"}]],
    "unbind_stream": [("/streams/ann.stream", None)],
    "push": [("/streams/ann.stream/messages?flush", it) for it in [b'{"id": 1}', b"a dead letter"]],
    "add_blueprint": [("/blueprints/ann.new", it) for it in [{"fork": "ann.product"}, {"text": BLUEPRINT}]],
    "edit_blueprint": [("/blueprints/ann.product", it) for it in [{"set": {"least": 2}}, {"store_steps": True}]],
    "retain": [
        *((f"{TABLE}/retention", it) for it in [{"last": 1}, {"for": "1s"}, {"all": True}]),
        ("/datasets/ann.d/retention", {"refs": "strong"}),
    ],
    "erase": [(f"{TABLE}/erase", {"where": "id = 1", "dry_run": it}) for it in (False, True)],
    "share": [
        (f"{TABLE}/shares", it)
        for it in [{"with": ["eve"]}, {"with": ["WHO"], "write": True}, {"public": True}, {"licence": "CC0-1.0"}]
    ],
    "unshare": [(f"{TABLE}/shares?with={it}", None) for it in ["bob", "lab"]],
    "transfer": [(f"{TABLE}/owner", {"to": it}) for it in ["WHO", "lab", "eve"]],
}
# A reader may do these, and each has a test below.
ALLOWED = {"materialize", "pin", "unpin", "run_blueprint", "discover"}
# These name no dataset.
ACCOUNTS = {"add_user", "add_organization", "set_member", "remove_member", "create_token", "revoke_token", "quota"}

ALTERATIONS = [
    *["ADD x INT", "DROP word", "RENAME word TO w", "ALTER word SET NOT NULL", "ALTER word SET DEFAULT 'x'"],
    *["ADD PRIMARY KEY (id)", "ADD CHECK (id > 0)", "RENAME TO ann.u", "RENAME TO WHO.taken"],
]
STATEMENTS = [
    "INSERT INTO ann.t VALUES (5, 'x')",
    "INSERT OVERWRITE ann.t SELECT * FROM ann.t WHERE id = 1",
    "UPDATE ann.t SET word = 'x'",
    "DELETE FROM ann.t WHERE false",
    "TRUNCATE ann.t",
    "MERGE INTO ann.t USING (SELECT 1 AS n) s ON id = n WHEN MATCHED THEN DELETE",
    "RESTORE TABLE ann.t TO VERSION 1",
    "CREATE OR REPLACE TABLE ann.t AS SELECT 1 AS id",
    "CREATE OR REPLACE VIEW ann.v AS SELECT 1 AS id",
    "CREATE OR REPLACE MATERIALIZED VIEW ann.d AS SELECT 1 AS id",
    "CREATE TABLE ann.new CLONE ann.t",
    *(f"ALTER TABLE ann.t {it}" for it in ALTERATIONS),
    "ALTER MATERIALIZED VIEW ann.d RENAME TO WHO.taken",
    *(f"COMMENT ON {it} IS 'x'" for it in ["TABLE ann.t", "COLUMN ann.t.id", "MATERIALIZED VIEW ann.d"]),
    *(f"DROP {it} CASCADE" for it in ["TABLE ann.t", "TABLE ann.raw", "VIEW ann.v", "MATERIALIZED VIEW ann.d"]),
    "DROP SCHEMA ann CASCADE",
    "BEGIN; DELETE FROM ann.t; COMMIT",
]


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """Bob reads by a share of his own, and Cat by her organization's."""
    cli = new_lake(tmp_path_factory.mktemp("readers"))
    with serving(cli, *QUIET) as server:
        operator = server.caller(operator_token(cli))
        ann, bob, cat, _ = map(operator.add_user, ["ann", "bob", "cat", "eve"])
        operator.api("POST", "/organizations", {"organization": "lab"}).ok()
        operator.api("PUT", "/organizations/lab/members/cat", {"admin": True}).ok()
        ann.sql(OWNED).ok()
        ann.api("POST", "/datasets/ann.raw/files?file=a.csv&raw", CSV).ok()
        ann.api("POST", "/streams/ann.stream", {"columns": "id INT"}).ok()
        ann.api("POST", "/blueprints/ann.product", {"text": BLUEPRINT}).ok()
        ann.api("POST", f"{TABLE}@1/pins", {"label": "first"}).ok()
        for name in DATASETS:
            ann.share(name, "bob", "lab")
        paths = operator.api("GET", "/openapi.json").ok()["paths"]
        routes = {it["operationId"]: (method.upper(), path) for path in paths for method, it in paths[path].items()}
        yield SimpleNamespace(ann=ann, bob=bob, cat=cat, operator=operator, routes=routes, cli=cli)


def head(lake):
    return re.search(r"^depot_head_commit (\d+)", lake.operator.ask("GET", "/metrics").text, re.MULTILINE).group(1)


def assert_refused(lake, method, path, body):
    before = head(lake)
    for who in ("bob", "cat"):
        own = json.dumps(body).replace("WHO", who).encode() if isinstance(body, dict) else body
        answer = getattr(lake, who).api(method, path, own)
        assert answer.error == (403, "Forbidden"), (who, path, body, answer.text)
    assert head(lake) == before


def test_every_operation_that_may_write_has_a_rule(lake):
    writing = [name for name, (method, _) in lake.routes.items() if method != "GET"]
    assert sorted(writing) == sorted([*REFUSED, *ALLOWED, *ACCOUNTS])
    assert [name for name in ACCOUNTS if "{name}" in lake.routes[name][1]] == []


@pytest.mark.parametrize("operation", REFUSED)
def test_a_reader_is_refused(lake, operation):
    method, pattern = lake.routes[operation]
    for path, body in REFUSED[operation]:
        assert re.fullmatch(re.sub("{.*?}", "[^/]+", pattern), path.split("?")[0])
        assert_refused(lake, method, path, body)


@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_readers_statement_is_refused(lake, statement):
    assert_refused(lake, "POST", "/sql", {"sql": statement})


def test_a_reader_removes_only_their_own_pins(lake):
    def pins():
        return {(it["holder"], it["label"], it["version"]) for it in lake.ann.api("GET", "/pins").ok()}

    lake.bob.api("POST", f"{TABLE}/pins", {"label": "mine"}).ok()
    for who, label in [(lake.bob, "first"), (lake.cat, "mine"), (lake.ann, "mine")]:
        assert who.api("DELETE", f"{TABLE}/pins", label=label).status in (403, 404)
    assert pins() == {("ann", "first", 1), ("bob", "mine", 2)}
    lake.bob.api("DELETE", f"{TABLE}/pins", label="mine").ok()
    assert pins() == {("ann", "first", 1)}


def test_a_readers_pin_does_not_move_a_label_for_others(lake):
    lake.bob.api("POST", f"{TABLE}@2/pins", {"label": "first"}).ok()
    try:
        for who in (lake.ann, lake.cat):
            assert who.rows("SELECT count(*) FROM ann.t AT (PIN => 'first')") == [(3,)]
    finally:
        lake.bob.api("DELETE", f"{TABLE}/pins", label="first").ok()


def test_a_reader_evicts_only_a_result_that_they_asked_for_and_nobody_holds(lake):
    lake.ann.sql("CREATE MATERIALIZED VIEW ann.asked AS SELECT id + 1 AS id FROM ann.t").ok()
    lake.ann.share("ann.asked", "bob", "lab")
    path = "/datasets/ann.asked"
    lake.bob.api("POST", f"{path}/materialize", {}).ok()
    lake.cat.api("POST", f"{path}/materialize", {"full": True}).ok()
    assert lake.cat.api("POST", f"{path}/evict", {}).error == (403, "Forbidden")
    lake.ann.api("POST", f"{path}/pins", {"label": "held"}).ok()
    assert lake.bob.api("POST", f"{path}/evict", {}).error == (403, "Forbidden")
    lake.ann.api("DELETE", f"{path}/pins", label="held").ok()
    lake.bob.api("POST", f"{path}/evict", {}).ok()
    assert [it["state"] for it in lake.ann.api("GET", f"{path}/versions").ok()] == ["announced"]


def test_running_a_blueprint_and_discovery_commit_nothing(lake):
    before = head(lake)
    assert lake.bob.api("POST", "/blueprints", {"name": "ann.product", "set": {"least": 3}}).ok() == [
        {"id": 4, "word": "b"}
    ]
    assert len(lake.bob.api("POST", "/discover/profile", {"arguments": {"dataset": "ann.t"}}).ok()) == 2
    assert head(lake) == before


def test_a_readers_clone_is_no_way_to_erase_from_its_source(lake):
    lake.bob.sql("CREATE TABLE bob.twin CLONE ann.t").ok()
    assert lake.bob.api("POST", "/datasets/bob.twin/erase", {"where": "id = 1"}).error == (403, "Forbidden")
    assert lake.ann.rows("SELECT count(*) FROM ann.t") == [(4,)]


def test_only_the_operators_grace_deletes_files(lake):
    def erase(who, row, **more):
        return who.api("POST", "/datasets/ann.big/erase", {"where": f"id = {row}", **more})

    lake.ann.sql("CREATE TABLE ann.big AS SELECT value AS id FROM range(5000)").ok()
    [old] = [Path(it["path"]) for it in lake.cli.json("files", "ann.big")]
    assert erase(lake.ann, 1, grace="0s").error == (403, "Forbidden")
    [erased] = erase(lake.ann, 1).ok()["rows"]
    assert (erased["rows"], erased["finished"], old.exists()) == (1, False, True)
    assert erase(lake.operator, 2, grace="0s").ok()["rows"][0]["finished"] and not old.exists()
