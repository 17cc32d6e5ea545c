"""Every route of the service, as an owner, a collaborator, a stranger and someone with no token."""

import re
from datetime import datetime, timedelta
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from adbc_driver_manager import Error
from service import MARK, QUIET, assert_as_if_absent, eventually, new_lake, operator_token, serving, signed_with

OWNED = """
    CREATE TABLE ann.hush_table AS SELECT value AS id, 'hush_value' AS hush_column FROM range(1, 4);
    COMMENT ON TABLE ann.hush_table IS 'hush_comment';
    CREATE TABLE ann.open AS SELECT 1 AS id;
    CREATE MATERIALIZED VIEW ann.hush_stored AS SELECT id FROM ann.open; SELECT * FROM ann.hush_stored;
    CREATE MATERIALIZED VIEW ann.hush_view AS SELECT id, hush_column FROM ann.hush_table JOIN ann.open USING (id)
"""
READ, OWN, ANY, OPERATOR = (200, 200, 404), (200, 403, 404), (200, 200, 200), (403, 403, 403)
TABLE, VIEW = "/datasets/ann.hush_table", "/datasets/ann.hush_view"
STREAM = "/streams/ann.hush_stream"
BLUEPRINT = "[[step]]\nsource = 'ann.hush_table'\nfilter = 'id > 1'"
ICEBERG = "/iceberg/v1/namespaces/ann/tables"

# The statuses are for the owner, a collaborator who may write the table and read the view, and a stranger.
OPERATIONS = {
    "sql": ("POST /sql", {"sql": "SELECT * FROM ann.hush_table"}, READ),
    "failure": ("GET /failures/0", None, (404, 404, 404)),
    "datasets": ("GET /datasets", None, ANY),
    "show": (f"GET {VIEW}", None, READ),
    "derive": (f"PUT {VIEW}", {"sql": "SELECT * FROM ann.hush_table JOIN ann.open USING (id)", "replace": True}, OWN),
    "versions": (f"GET {TABLE}/versions", None, READ),
    "lineage": (f"GET {VIEW}/lineage?columns", None, READ),
    "graph": (f"GET {VIEW}/graph", None, READ),
    "sources": (f"GET {TABLE}/sources", None, READ),
    "upload": (f"POST {TABLE}/files?file=a.csv&mode=append", b"id,hush_column\n7,x\n", (200, 200, 403)),
    "download": (f"GET {VIEW}/files?as=parquet", None, READ),
    "materialize": (f"POST {VIEW}/materialize", {}, READ),
    "evict": ("POST /datasets/ann.hush_stored/evict", {}, OWN),
    "storage": (f"PUT {VIEW}/storage", {"virtual": False}, OWN),
    "follow": (f"GET {VIEW}/changes?once", None, READ),
    "discover": ("POST /discover/profile", {"arguments": {"dataset": "ann.hush_table"}}, READ),
    "streams": ("GET /streams", None, ANY),
    "stream_status": (f"GET {STREAM}", None, READ),
    "create_stream": ("POST /streams/ann.hush_new", {"columns": "id INT"}, (200, 403, 403)),
    "alter_stream": (f"PUT {STREAM}", {"settings": {"window_time": "1ms"}}, OWN),
    "unbind_stream": ("DELETE /streams/ann.hush_bound", None, OWN),
    "push": (f"POST {STREAM}/messages?flush", b'{"id": 1}\nbad', READ),
    "blueprints": ("GET /blueprints", None, ANY),
    "run_blueprint": ("POST /blueprints", {"name": "ann.hush_product"}, READ),
    "blueprint": ("GET /blueprints/ann.hush_product", None, READ),
    "add_blueprint": ("POST /blueprints/WHO.fork", {"fork": "ann.hush_product"}, READ),
    "edit_blueprint": ("PUT /blueprints/ann.hush_product", {"text": BLUEPRINT + "\n"}, OWN),
    "pins": ("GET /pins", None, ANY),
    "pin": (f"POST {TABLE}/pins", {"label": "of-WHO"}, READ),
    "unpin": (f"DELETE {TABLE}/pins?label=old-WHO", None, READ),
    "retain": (f"PUT {TABLE}/retention", {"all": True}, OWN),
    "erase": (f"POST {TABLE}/erase", {"where": "id = 3"}, OWN),
    "shares": (f"GET {TABLE}/shares", None, OWN),
    "share": (f"POST {TABLE}/shares", {"with": ["dan"]}, OWN),
    "unshare": (f"DELETE {TABLE}/shares?with=dan", None, OWN),
    "transfer": (f"PUT {TABLE}/owner", {"to": "WHO"}, OWN),
    "me": ("GET /me", None, ANY),
    "users": ("GET /users", None, ANY),
    "add_user": ("POST /users", {"user": "new"}, OPERATOR),
    "organizations": ("GET /organizations", None, ANY),
    "add_organization": ("POST /organizations", {"organization": "new"}, OPERATOR),
    "set_member": ("PUT /organizations/lab/members/dan", {}, (200, 403, 403)),
    "remove_member": ("DELETE /organizations/lab/members/dan", None, (200, 403, 403)),
    "tokens": ("GET /tokens", None, ANY),
    "create_token": ("POST /tokens", {"user": "ann"}, (200, 403, 403)),
    "revoke_token": ("DELETE /tokens/SPARE", None, (200, 404, 404)),
    "quota": ("PUT /quotas/ann", {"storage": "1GB"}, OPERATOR),
    "usage": ("GET /usage?explain", None, ANY),
    "audit": ("GET /audit?dataset=ann.hush_table", None, READ),
}
OTHERS = [
    ("GET /metrics", OPERATOR),
    ("GET /iceberg/v1/config", ANY),
    ("GET /iceberg/v1/namespaces", ANY),
    ("GET /iceberg/v1/namespaces/ann", ANY),
    ("HEAD /iceberg/v1/namespaces/ann", (204, 204, 204)),
    (f"GET {ICEBERG}", ANY),
    (f"GET {ICEBERG}/hush_view", READ),
    (f"HEAD {ICEBERG}/hush_table", (204, 204, 404)),
    (f"POST {ICEBERG}/hush_table/metrics", (204, 204, 204)),
    (f"DELETE {ICEBERG}/hush_table", (403, 403, 403)),
    ("GET /iceberg/v1/other", (404, 404, 404)),
]
STATEMENTS = [
    *(f"SELECT * FROM {it}('ann.hush_view')" for it in ["details", "versions", "files", "sources", "source_lineage"]),
    *(f"SELECT * FROM {it}('ann.hush_view@1')" for it in ["lineage", "downstream", "column_lineage"]),
    *(f"SELECT * FROM {it}('ann.hush_table@1', 'ann.open@1')" for it in ["diff", "diff_columns"]),
    "SELECT * FROM table_changes('ann.hush_table', 1)",
    "SELECT nothing FROM ann.hush_table",
    "SELECT * FROM depot.ann.hush_table VERSION AS OF 99",
    "EXPLAIN SELECT * FROM ann.hush_view",
    "DESCRIBE ann.hush_table",
    "SHOW COLUMNS FROM ann.hush_table",
    "SHOW CREATE TABLE ann.hush_table",
    "INSERT INTO ann.hush_table VALUES (1)",
    "UPDATE ann.hush_table SET id = 0",
    "DELETE FROM ann.hush_table",
    "TRUNCATE ann.hush_table",
    "DROP TABLE ann.hush_table",
    "DROP TABLE IF EXISTS ann.hush_table",
    "DROP MATERIALIZED VIEW ann.hush_view",
    "ALTER TABLE ann.hush_table ADD COLUMN x INT",
    "ALTER TABLE ann.hush_table RENAME TO eve.taken",
    "ALTER TABLE eve.own RENAME TO ann.hush_table",
    "COMMENT ON TABLE ann.hush_table IS 'x'",
    "CREATE TABLE ann.hush_table (n INT)",
    "CREATE TABLE IF NOT EXISTS ann.hush_table (n INT)",
    "CREATE OR REPLACE TABLE ann.hush_table (n INT)",
    "CREATE TABLE eve.copy CLONE ann.hush_table",
    "CREATE TABLE eve.copy AS SELECT * FROM ann.hush_table",
    "CREATE MATERIALIZED VIEW eve.copy AS SELECT * FROM ann.hush_table",
]
LISTINGS = [
    *["/datasets", "/datasets?search=hush", "/pins", "/usage", "/usage?explain", "/audit", "/audit?actor=ann"],
    *[
        "/streams",
        "/blueprints",
        "/tokens",
        "/users",
        "/organizations",
        "/me",
        "/datasets/ann.open",
        "/datasets/ann.open/graph",
    ],
    *(f"/datasets/ann.open/lineage?{it}" for it in ["downstream", "downstream&columns", "sources"]),
    *["/datasets/ann.open/versions", "/audit?dataset=ann.open", "/datasets/ann.hus", "/datasets/ann.open@99"],
]


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def lake(request, tmp_path_factory):
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    cli = new_lake(tmp_path_factory.mktemp("routes"), postgres)
    with serving(cli, *QUIET) as server:
        operator = server.caller(operator_token(cli))
        ann, bob, eve, dan = map(operator.add_user, ["ann", "bob", "eve", "dan"])
        operator.api("POST", "/organizations", {"organization": "lab"}).ok()
        operator.api("PUT", "/organizations/lab/members/ann", {"admin": True}).ok()
        ann.sql(OWNED).ok()
        ann.sql("INSERT INTO ann.hush_table VALUES (4, 'hush_value')", message="hush_message").ok()
        eve.sql("CREATE TABLE eve.own AS SELECT 1 AS n").ok()
        ann.share("ann.open", public=True)
        ann.share("ann.hush_table", "bob", write=True, licence="hush_licence")
        ann.share("ann.hush_view", "bob")
        ann.share("ann.hush_stored", "bob")
        for stream in ["ann.hush_stream", "ann.hush_bound"]:
            ann.api("POST", f"/streams/{stream}", {"columns": "id INT"}).ok()
            ann.share(stream, "bob", write=True)
        ann.api("POST", "/blueprints/ann.hush_product", {"text": BLUEPRINT}).ok()
        ann.share("ann.hush_product", "bob")
        ann.api("POST", f"{VIEW}/materialize", {"pin": "strong", "label": "hush_label"}).ok()
        ann.api("POST", f"{TABLE}/pins", {"label": "old-ann"}).ok()
        bob.api("POST", f"{TABLE}/pins", {"label": "old-bob"}).ok()
        ann.sql("INSERT INTO ann.hush_table VALUES (5, 'hush_value')").ok()
        people = {"ann": ann, "bob": bob, "eve": eve, "dan": dan, "operator": operator, "nobody": server.caller()}
        yield SimpleNamespace(**people, spare=ann.new_token(label="hush_token")[0])


def replaced(value, old, new):
    if isinstance(value, dict):
        return {key: replaced(item, old, new) for key, item in value.items()}
    return value.replace(old, new) if isinstance(value, str) else value


def test_the_table_has_every_operation(lake):
    paths = lake.nobody.api("GET", "/openapi.json").ok()["paths"]
    described = {it["operationId"]: (method, path) for path in paths for method, it in paths[path].items()}
    assert described.keys() == OPERATIONS.keys()
    for name, (method, path) in described.items():
        assert re.fullmatch(method.upper() + " " + re.sub("{.*?}", "[^/]+", path), OPERATIONS[name][0].split("?")[0])


@pytest.mark.parametrize("operation", OPERATIONS)
def test_operation(lake, operation):
    route, body, statuses = OPERATIONS[operation]
    method, path = route.replace("SPARE", lake.spare).split()

    def ask(who, start="ann.hush"):
        own_path, own_body = (replaced(replaced(it, "WHO", who), "ann.hush", start) for it in (path, body))
        return getattr(lake, who).api(method, own_path, own_body)

    assert ask("nobody").error == (401, "Unauthenticated")
    assert_as_if_absent(lambda start: ask("eve", start))
    # The owner comes last, so that the others try what has not been done yet.
    for who, status in zip(["eve", "bob", "ann"], reversed(statuses), strict=True):
        answer = ask(who)
        assert answer.status == status, (who, answer.text)


@pytest.mark.parametrize(("route", "statuses"), OTHERS)
def test_other_route(lake, route, statuses):
    method, path = route.split()
    assert tuple(it.ask(method, path).status for it in (lake.ann, lake.bob, lake.eve, lake.nobody)) == (*statuses, 401)
    assert_as_if_absent(lambda start: lake.eve.ask(method, path.replace(MARK, start.removeprefix("ann."))))


def test_what_needs_no_token_has_no_data(lake):
    page = lake.nobody.ask("GET", "/")
    assert "default-src 'self'" in page.headers["Content-Security-Policy"]
    for path in ["/", "/health", "/api/v1/openapi.json", "/web/app.js", "/web/style.css", "/web/icon.svg"]:
        answers = [it.ask("GET", path) for it in (lake.ann, lake.bob, lake.eve, lake.nobody)]
        assert {(it.status, it.body) for it in answers} == {(200, answers[0].body)}
        assert MARK not in answers[0].text
    for path in ["/web/../Cargo.toml", "/web/", "/api/v1/other", "/api/v2/me"]:
        assert lake.ann.ask("GET", path).error == (404, "NotFound")


def test_the_file_proxy_takes_a_tables_key_and_no_token(lake):
    def loaded(who, name):
        table = who.ask("GET", f"{ICEBERG}/{name}").ok()
        return table["metadata-location"].removeprefix("s3:/"), signed_with(table["config"]["s3.access-key-id"])

    for who in (lake.ann, lake.bob):
        path, key = loaded(who, "hush_table")
        assert "hush_column" in lake.nobody.ask("GET", path, headers=key).text
    assert lake.eve.ask("GET", path, headers=loaded(lake.eve, "open")[1]).status == 403
    assert [it.ask("GET", path).status for it in (lake.ann, lake.bob, lake.eve, lake.nobody)] == [403] * 4


def test_flight(lake):
    def attempt(who, name):
        try:
            with who.flight() as connection, connection.cursor() as cursor:
                cursor.execute(f"SELECT hush_column FROM {name} WHERE id = 1")
                return cursor.fetchall()
        except Error as error:
            return error.status_code.name, str(error).replace(name, "")

    assert attempt(lake.ann, "ann.hush_table") == attempt(lake.bob, "ann.hush_table") == [("hush_value",)]
    assert attempt(lake.eve, "ann.hush_table") == attempt(lake.eve, "ann.void_table")
    assert [attempt(it, "ann.hush_table")[0] for it in (lake.eve, lake.nobody)] == ["NOT_FOUND", "UNAUTHENTICATED"]
    for who, sees in [(lake.bob, True), (lake.eve, False)]:
        with who.flight() as connection:
            assert (MARK in str(connection.adbc_get_objects().read_all().to_pylist())) == sees


@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_strangers_statement_finds_nothing(lake, statement):
    assert_as_if_absent(lambda start: lake.eve.sql(statement.replace("ann.hush", start)))


def test_listings_leak_nothing(lake):
    assert "ann.hush_view" in lake.bob.api("GET", "/datasets/ann.open/graph").text
    assert [it["dataset"] for it in lake.bob.api("GET", "/datasets", search="hush_comment").ok()] == ["ann.hush_table"]
    for path in LISTINGS:
        answer = lake.eve.api("GET", path)
        assert answer.status == (404 if path.endswith(("hus", "@99")) else 200), path
        assert MARK not in answer.text, path


def test_system_tables_leak_nothing(lake):
    names = lake.eve.sql("SELECT * FROM system.other").json["error"]["message"].split("tables are ")[1]
    tables = [f"system.{name}" for name in re.split(", | and ", names) if name != "jobs"]
    tables += [f"information_schema.{name}" for name in ["tables", "columns", "views", "schemata"]]
    tables += [f"{name}('ann.open')" for name in ["downstream", "column_lineage", "details", "files"]]
    assert len(tables) > 20 and lake.eve.sql("SELECT * FROM system.jobs").status == 403
    for query in ["SHOW TABLES", *(f"SELECT * FROM {table}" for table in tables)]:
        assert MARK not in str(lake.eve.rows(query)), query
    assert MARK in str(lake.bob.rows("SELECT * FROM information_schema.columns"))
    assert MARK not in lake.eve.sql("DROP SCHEMA ann").text


def test_an_owner_learns_nothing_of_what_others_derive(lake):
    lake.dan.sql("CREATE TABLE dan.base AS SELECT 1 AS n, 2 AS m").ok()
    lake.dan.share("dan.base", "bob")
    lake.bob.api("PUT", "/datasets/bob.hush_use", {"sql": "SELECT m AS hush_m FROM dan.base", "refs": "strong"}).ok()
    lake.bob.api("POST", "/datasets/bob.hush_use/materialize", {"pin": "strong", "label": "hush_pin"}).ok()
    answers = [lake.dan.api("GET", f"/datasets/dan.base{it}") for it in ["", "/graph", "/lineage?downstream"]]
    answers += [lake.dan.sql("INSERT INTO dan.base VALUES (3, 4)"), lake.dan.api("GET", "/pins")]
    answers += [lake.dan.api("POST", "/datasets/dan.base/erase", {"where": "n = 1"})]
    assert [it.status for it in answers] == [200] * 6
    answers += [lake.dan.sql(it) for it in ["SELECT * FROM system.erasures", "ALTER TABLE dan.base DROP COLUMN m"]]
    answers += [
        lake.dan.sql("DROP TABLE dan.base"),
        lake.dan.api("GET", "/audit"),
        lake.dan.api("GET", "/usage?explain"),
    ]
    assert [it.text for it in answers if MARK in it.text] == []


def test_a_derived_dataset_closes_with_its_input(lake):
    lake.bob.sql("CREATE TABLE bob.input AS SELECT 'hush_row' AS word").ok()
    lake.bob.share("bob.input", "dan")
    lake.dan.sql("CREATE MATERIALIZED VIEW dan.made AS SELECT word FROM bob.input").ok()
    lake.dan.share("dan.made", "eve")
    assert lake.dan.rows("SELECT * FROM dan.made") == [("hush_row",)]
    assert lake.eve.sql("SELECT * FROM dan.made").status == 404
    assert lake.dan.api("POST", "/datasets/dan.made/shares", {"public": True}).status == 400
    transaction = lake.dan.begin()
    lake.bob.unshare("bob.input", "dan")
    answers = [lake.dan.sql(f"SELECT * FROM {it}") for it in ["dan.made", "diff('dan.made@1', 'dan.made@1')"]]
    answers += [lake.dan.sql("SELECT * FROM dan.made", transaction=transaction)]
    answers += [lake.dan.sql("CREATE TABLE dan.copy CLONE dan.made"), lake.dan.api("GET", "/datasets/dan.made/files")]
    answers += [lake.dan.ask("GET", "/iceberg/v1/namespaces/dan/tables/made")]
    assert [it.status for it in answers] == [403] * 6
    assert lake.dan.sql("SELECT * FROM table_changes('dan.made', 1)").status in (403, 404)
    assert lake.dan.sql("SELECT * FROM bob.input", transaction=transaction).status in (403, 404)
    assert lake.dan.api("GET", "/datasets/dan.made").ok()["readable"] is False
    lake.bob.share("bob.input", "dan")
    assert lake.dan.rows("SELECT * FROM dan.made") == [("hush_row",)]


def test_a_new_definition_does_not_open_the_versions_before_it(lake):
    lake.ann.sql("CREATE MATERIALIZED VIEW ann.later AS SELECT * FROM ann.hush_table; SELECT * FROM ann.later").ok()
    lake.ann.api("PUT", "/datasets/ann.later", {"sql": "SELECT 1 AS id", "replace": True}).ok()
    lake.ann.share("ann.later", "dan")
    now = [lake.dan.api("GET", f"/datasets/ann.later{it}") for it in ["", "/versions", "/graph", "/files"]]
    now.append(lake.dan.ask("GET", f"{ICEBERG}/later"))
    before = [lake.dan.api("GET", f"/datasets/ann.later@1{it}") for it in ["", "/lineage", "/files"]]
    tables = ["ann.later VERSION AS OF 1", "table_changes('ann.later', 2)", "diff_columns('ann.later@1', 'ann.later')"]
    before += [lake.dan.sql(f"SELECT * FROM {it}") for it in tables]
    assert [it.status for it in now + before] == [200] * 5 + [403] * 6
    assert [it.text for it in now + before if MARK in it.text] == []


def test_a_right_to_write_is_looked_at_again_at_the_commit(lake):
    lake.bob.sql("CREATE TABLE bob.inbox (n INT)").ok()
    lake.bob.share("bob.inbox", "dan", write=True)
    transaction = lake.dan.begin()
    lake.dan.sql("INSERT INTO bob.inbox VALUES (1)", transaction=transaction).ok()
    lake.bob.share("bob.inbox", "dan")
    assert lake.dan.sql("COMMIT", transaction=transaction).status in (403, 409)
    assert lake.dan.sql("INSERT INTO bob.inbox VALUES (2)").error == (403, "Forbidden")
    assert lake.bob.rows("SELECT * FROM bob.inbox") == []


def test_tokens_end(lake):
    (revoked_id, revoked), (_, brief) = lake.dan.new_token(), lake.dan.new_token(expires="1s")
    assert revoked.api("GET", "/me").ok()["message"] == "dan"
    assert revoked.token not in lake.dan.api("GET", "/tokens").text + lake.operator.api("GET", "/audit").text
    forged = type(revoked)(revoked.url, revoked.token[:-4] + "zzzz").api("GET", "/me")
    lake.dan.api("DELETE", f"/tokens/{revoked_id}").ok()
    eventually(lambda: brief.api("GET", "/me").status != 200)
    assert {(it.status, it.text) for it in (revoked.api("GET", "/me"), brief.api("GET", "/me"))} == {(401, forged.text)}


def test_a_token_makes_none_that_outlasts_it(lake):
    token, brief = lake.dan.new_token(expires="1h")
    assert brief.api("POST", "/tokens", {"expires": "2h"}).error == (403, "Forbidden")
    made = brief.new_token()[0]
    ends = {it["id"]: datetime.fromisoformat(it["expires"][:19]) for it in lake.dan.api("GET", "/tokens").ok()}
    assert ends[made] <= ends[token] + timedelta(seconds=1)


def test_only_the_operator_acts_as_another(lake):
    assert lake.operator.ask("GET", "/api/v1/me", headers={"Depot-As": "ann"}).ok()["message"] == "ann"
    assert lake.operator.ask("GET", "/metrics", headers={"Depot-As": "ann"}).status == 403
    for name in ["ann", "operator", "OPERATOR", quote("no one")]:
        assert lake.eve.ask("GET", "/api/v1/me", headers={"Depot-As": name}).error == (403, "Forbidden")


def test_a_transaction_and_a_key_are_their_users_alone(lake):
    transaction = lake.bob.begin()
    lake.bob.sql("CREATE TABLE bob.pending AS SELECT 1 AS n", transaction=transaction).ok()
    for statement in ["SELECT * FROM bob.pending", "COMMIT", "ROLLBACK"]:
        known, unknown = (lake.eve.sql(statement, transaction=it) for it in (transaction, "0" * 32))
        assert (known.status, known.text) == (unknown.status, unknown.text)
    assert lake.eve.api("PUT", "/datasets/bob.planted", {"sql": "SELECT 1", "transaction": transaction}).status != 200
    assert lake.bob.sql("SELECT * FROM bob.pending").status == 404
    lake.bob.sql("COMMIT", transaction=transaction).ok()
    for who, table in [(lake.bob, "bob.pending"), (lake.eve, "eve.own")] * 2:
        who.sql(f"INSERT INTO {table} VALUES (2)", idempotency_key="same").ok()
        assert who.rows(f"SELECT n FROM {table} ORDER BY n") == [(1,), (2,)]
